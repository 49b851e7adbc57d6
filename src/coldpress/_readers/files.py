"""Model files: their content, how a format knows them, and how their companions are found."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .._formats.errors import InputError
from .limits import MAX_TEXT_BYTES, within

Kind = Literal["model", "weights"]
VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_HEAD = 1 << 16


class Field(NamedTuple):
    """One field of a protobuf message. `value` is an integer for a VARINT, and otherwise its bytes."""

    number: int
    wire: int
    value: Any
    cut: bool = False  # the data ends within it


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[position : position + 10]):
        value |= (byte & 127) << 7 * shift
        if byte < 128:
            return value, position + shift + 1
    return -1, len(data)


def fields(data: Any, most: int = 64) -> list[Field]:
    """The first fields of what may be a protobuf message, for telling formats apart. It stops at any nonsense."""
    view, position = memoryview(data), 0
    found: list[Field] = []
    while position < len(view) and len(found) < most:
        tag, position = _varint(view, position)
        number, wire = tag >> 3, tag & 7
        if number <= 0 or wire not in (VARINT, FIXED64, BYTES, FIXED32):
            break
        size, position = _varint(view, position) if wire in (VARINT, BYTES) else (8 if wire == FIXED64 else 4, position)
        if size < 0:
            break
        if wire == VARINT:
            found.append(Field(number, wire, size))
        else:
            found.append(Field(number, wire, view[position : position + size], position + size > len(view)))
            position += size
    return found


class Source:
    """A file or a folder that may hold a model. A folder has no content."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.is_folder = self.path.is_dir()
        self.head = b""
        if self.is_folder:
            return
        if not self.path.is_file():
            raise InputError(f"{self} is not a regular file" if self.path.exists() else f"{self} does not exist")
        with self.path.open("rb") as file:
            self.head = file.read(_HEAD)
        if self.head.startswith(b"version https://git-lfs"):
            raise InputError(f"{self} is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")

    def __str__(self) -> str:
        return os.fspath(self.path)

    @functools.cached_property
    def data(self) -> bytes:
        return self.head if len(self.head) < _HEAD else self.path.read_bytes()

    @functools.cached_property
    def fields(self) -> list[Field]:
        """Its first fields, if it is read as binary protobuf."""
        return fields(self.data)

    @functools.cached_property
    def opening(self) -> str:
        """Its first 64 KB as text, or "" if it is binary."""
        text = _decoded(self.head)
        return "" if any(character < "\t" for character in text[:4096]) else text

    def text(self) -> str:
        within(self.path.stat().st_size, MAX_TEXT_BYTES, f"the size in bytes of {self}")
        return _decoded(self.data)

    def json(self) -> Any:
        return parse_json(self.text())

    def inside(self, name: str) -> Path:
        """A file that this one names, which must lie in its folder or below."""
        folder = (self.path if self.is_folder else self.path.parent).resolve()
        # A cache of downloads keeps every file as a link into one folder of blobs.
        homes = (folder, self.path.resolve().parent) if self.path.is_symlink() else (folder,)
        path = folder / name
        if "\0" in name or not all(
            any(place.is_relative_to(home) for home in allowed)
            for place, allowed in ((Path(os.path.normpath(path)), homes[:1]), (path.resolve(), homes))
        ):
            raise InputError(f"it refers to {name!r}, which is outside the model's folder")
        return path


def _decoded(data: bytes) -> str:
    """Editors on Windows add a byte order mark, and may save UTF-16."""
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")


def parse_json(text: str | bytes) -> Any:
    within(len(text), MAX_TEXT_BYTES, "the length of its JSON")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cut = error.pos >= len(error.doc.rstrip()) - 16 or error.msg.startswith("Unterminated")
        raise InputError(f"its JSON is {'truncated' if cut else 'damaged'}: {error}") from None
    except RecursionError:
        raise InputError("its JSON is nested too deeply") from None


def _nothing(path: Path) -> Sequence[str]:
    return ()


@dataclass(frozen=True)
class Format:
    """`recognise` says which of the format's files a source is, if any. It looks at content, and must know a truncated
    file too. Where several formats claim a source, one that lists its suffix wins.

    `weights_beside` and `model_beside` give the names that a file's companion may have, best first, as glob patterns.
    A format with no `weights_beside` takes no second file. With one, its reader gets None if nothing is found.
    """

    title: str
    recognise: Callable[[Source], Kind | None]
    suffixes: Sequence[str] = ()
    weights_beside: Callable[[Path], Sequence[str]] | None = None
    model_beside: Callable[[Path], Sequence[str]] = _nothing


def beside(path: Path, patterns: Iterable[str]) -> Iterator[list[Path]]:
    """For each pattern in turn, the other files in `path`'s folder that have it as their name or match it."""
    for pattern in patterns:
        exact = path.parent / pattern
        found = [exact] if exact.is_file() else sorted(path.parent.glob(pattern))
        yield [each for each in found if each.is_file() and each.name != path.name]


def other_network(model: Source, weights: Source, problems: Sequence[str]) -> InputError:
    """The error for weights that do not fit, such as ["conv1 is missing", "fc has the shape (3, 4), not (3, 5)"]."""
    if not weights.head and not weights.is_folder:
        return InputError(f"{weights} is empty")
    more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
    return InputError(f"{weights} holds the weights of another network than {model}: {'; '.join(problems[:3])}{more}")


def no_weights(model: Source, expected: str) -> InputError:
    """The error for a model whose weights, `expected` to be such as "a .params file", are needed and not found."""
    return InputError(f"{model} holds no weights, and {expected} was not found beside it; give its path as `weights`")
