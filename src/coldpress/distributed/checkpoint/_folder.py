"""A checkpoint on disk: a safetensors file for each rank, and `index.json`, which says where every piece is.

Each save gives its files new names, and replacing the index is the moment of change. So whenever a rank dies, the
folder holds the old checkpoint or the new one.
"""

from __future__ import annotations

import contextlib
import io
import json
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ... import serialization
from ..._base.files import write_atomically
from ..._base.layout import Layout
from ..._core.interop import copy_of_array, peek
from ..._core.tensor import Tensor, uninitialised
from ..._formats.plain_values import counts
from ..._formats.safetensors import contents_of, safetensors_bytes
from ..._formats.streams import bytes_of, read_into

INDEX, _FORMAT, _VERSION = "index.json", "coldpress-sharded-checkpoint", 1
_PART = re.compile(r"part-[0-9a-f]{16}-\d+\.safetensors")
_VALUES = "values"  # the bytes of all that is not a tensor, as `coldpress.save` writes them


class CheckpointException(RuntimeError):
    """A checkpoint could not be saved or loaded. If it is raised on one rank, it is raised on all."""

    __module__ = "coldpress.distributed.checkpoint"


class Piece(NamedTuple):
    """Rows `start` to `stop` of a tensor."""

    file: str
    start: int
    stop: int
    checksum: int


class Entry(NamedTuple):
    shape: tuple[int, ...] | None  # None for what is not a tensor
    pieces: list[Piece]


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(np.ascontiguousarray(peek(tensor)).reshape(-1).view(np.uint8).data)


def _as_bytes(values: Mapping[str, Any]) -> bytes:
    serialization.save(dict(values), file := io.BytesIO())
    return file.getvalue()


def _require_loadable(values: Mapping[str, Any]) -> None:
    """Better now than when the checkpoint is needed."""
    try:
        serialization.load(io.BytesIO(_as_bytes(values)), weights_only=True)
    except Exception as error:
        if len(values) == 1:
            raise ValueError(f"{next(iter(values))} is not plain data, so it could not be loaded: {error}") from None
        for key, value in values.items():
            _require_loadable({key: value})


def write_part(folder: Path, token: str, rank: int, items: Mapping[str, Any]) -> dict[str, Entry]:
    """Returns what the index must say of them."""
    name, entries = f"part-{token}-{rank}.safetensors", {}
    tensors = {key: item.cpu() for key, item in items.items() if isinstance(item, Tensor)}
    values = {key: item for key, item in items.items() if key not in tensors}
    for key, tensor in tensors.items():
        shard = items[key]._shard
        rows = shard.rows() if shard else range((*tensor.shape, 1)[0])
        entries[key] = Entry(tuple((shard or tensor).shape), [Piece(name, rows.start, rows.stop, _checksum(tensor))])
    if values:
        _require_loadable(values)
        tensors[_VALUES] = copy_of_array(np.frombuffer(_as_bytes(values), np.uint8))
        entries |= dict.fromkeys(values, Entry(None, [Piece(name, 0, 0, _checksum(tensors[_VALUES]))]))
    if tensors:
        write_atomically(folder / name, safetensors_bytes(tensors))
    return entries


def commit(folder: Path, parts: list[dict[str, Entry]]) -> None:
    entries: dict[str, Entry] = {}
    for key, entry in (item for part in parts for item in part.items()):
        entries.setdefault(key, Entry(entry.shape, [])).pieces.extend(entry.pieces)
    files = {piece.file for entry in entries.values() for piece in entry.pieces}
    if unseen := [name for name in files if not (folder / name).is_file()]:
        raise ValueError(f"rank 0 cannot see {min(unseen)}; the folder must be on a file system that all ranks share")
    index = {"format": _FORMAT, "version": _VERSION, "entries": entries}
    write_atomically(folder / INDEX, json.dumps(index).encode())
    for path in folder.iterdir():
        is_half_written = re.fullmatch(r"\.[0-9a-f]{16}\.tmp", path.name)
        if is_half_written or (_PART.fullmatch(path.name) and path.name not in files):
            path.unlink(missing_ok=True)


def read_index(folder: Path) -> dict[str, Entry]:
    if not (folder / INDEX).is_file():
        is_pytorchs = (folder / ".metadata").exists()
        raise ValueError("it is PyTorch's; convert it with dcp_to_torch_save" if is_pytorchs else f"it has no {INDEX}")
    try:
        index = json.loads((folder / INDEX).read_bytes())
        if index["format"] == _FORMAT and index["version"] > _VERSION:
            raise NotImplementedError(f"it is of version {index['version']}, which needs a newer Coldpress")
        entries = {
            key: Entry(None if shape is None else counts(shape), [Piece(file, *counts(rest)) for file, *rest in pieces])
            for key, (shape, pieces) in index["entries"].items()
        }
        files = [piece.file for entry in entries.values() for piece in entry.pieces]
        if (
            index["format"] != _FORMAT
            or not all(map(_PART.fullmatch, files))
            or not all(x[1] for x in entries.values())
        ):
            raise ValueError
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise ValueError(f"its {INDEX} is damaged") from None
    return entries


class Reader(contextlib.ExitStack):
    """Reads only the pieces that are asked for."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.entries = folder, read_index(folder)
        self._files: dict[str, tuple[IO[bytes], dict[str, tuple[int, Layout]]]] = {}
        self._values: dict[str, dict[str, Any]] = {}

    @contextlib.contextmanager
    def _reading(self, piece: Piece) -> Iterator[None]:
        try:
            yield
        except (EOFError, KeyError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{piece.file} is damaged: {cause}") from None

    def _tensor(self, name: str, piece: Piece) -> Tensor:
        if piece.file not in self._files:
            opened = self.enter_context(open(self.folder / piece.file, "rb"))  # noqa: SIM115
            self._files[piece.file] = opened, contents_of(opened)
        file, contents = self._files[piece.file]
        position, layout = contents[name]
        file.seek(position)
        read_into(file, bytes_of((tensor := uninitialised(layout))._storage))
        if _checksum(tensor) != piece.checksum:
            raise ValueError(f"the checksum of {name} is wrong")
        return tensor

    def value(self, key: str) -> Any:
        piece = self.entries[key].pieces[0]
        with self._reading(piece):
            if piece.file not in self._values:
                data = io.BytesIO(peek(self._tensor(_VALUES, piece)).tobytes())
                self._values[piece.file] = serialization.load(data, weights_only=True)
            return self._values[piece.file][key]

    def rows(self, key: str, wanted: range) -> list[Tensor]:
        """Tensors that hold those rows, in order. There is always one, to tell the dtype."""
        shape, pieces = self.entries[key]
        found, reached = list[Tensor](), wanted.start
        for piece in sorted(pieces, key=lambda piece: piece.start):
            if piece.start <= reached < min(piece.stop, wanted.stop) or not (wanted or found):
                with self._reading(piece):
                    tensor = self._tensor(key, piece)
                    if tensor.numel() != (piece.stop - piece.start) * math.prod((shape or ())[1:]):
                        raise ValueError(f"{key} has not the shape that {INDEX} gives")
                stop = max(min(piece.stop, wanted.stop), reached)
                tensor = tensor.view(piece.stop - piece.start, *(shape or ())[1:])
                found.append(tensor[reached - piece.start : stop - piece.start])
                reached = stop
        if reached < wanted.stop or not found:
            raise ValueError(f"row {reached} of {key} is missing")
        return found
