"""The steps of `export`: checking its options, capturing the model, and writing the files."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._base.files import write_atomically
from .._capture.probing import FreeSize
from .._capture.program import SizeError
from .._formats.errors import InputError
from .._formats.extras import required
from .._writers.arguments import Arguments
from .._writers.subjects import capture_module, left_as_it_was
from . import replaying
from .building import UNSTATED_MOST, Options, Subject, build
from .calling import structure_of
from .checking import check_ends, with_steps
from .exploring import Range
from .platforms import Platform, platform_for
from .weights import PRECISIONS

SUFFIXES = (".so", ".a", ".wasm", ".onnx")
_GENERATED = b"/*\n * A model for the target "


class Exported(NamedTuple):
    files: list[Path]  # the library comes last
    description: dict[str, Any]


def checked_options(platform: Platform, weights: Any, side_file: bool, prefix: str) -> Options:
    precision = str(weights).rpartition(".")[2].lower()
    if precision not in PRECISIONS:
        raise InputError(f"weights can be stored as {', '.join(PRECISIONS)}, but not as {weights!r}")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", prefix):
        raise InputError(f"the prefix {prefix!r} is not a name that C allows")
    required("ziglang", "export")
    return Options(platform, precision, side_file, prefix)


def options_for(path: Path, target: str | None, weights: Any, side_file: bool, prefix: str) -> Options:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} must end in {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}, which says what to write")
    platform, header = platform_for(target, path.suffix.lower()), path.with_suffix(".h")
    if not path.absolute().parent.is_dir() or path.is_dir():
        raise InputError(f"{path} is a folder" if path.is_dir() else f"the folder {path.parent} does not exist")
    if platform.system != "wasm" and header.is_file() and not header.read_bytes().startswith(_GENERATED):
        raise InputError(
            f"the library's header would replace {header}, which Coldpress did not write; choose another name"
        )
    return checked_options(platform, weights, side_file, prefix)


def _range(size: FreeSize, usual: int) -> Range:
    most = min(size.most, max(UNSTATED_MOST, usual)) if size.most >= 1 << 62 else size.most
    if not size.least <= usual <= most:
        raise SizeError(f"export: {size.name} is {usual} in the example, but is to be from {size.least} to {most}")
    return Range(size.least, usual, most)


def library_files(
    module: Any, arguments: Arguments, path: Path, options: Options, about: Mapping[str, Any]
) -> tuple[dict[Path, bytes], dict[str, Any]]:
    """The content of each file, and the library's description, to which `about` is added."""
    free, inputs = arguments.free, [tensor.detach().contiguous() for tensor in arguments.tensors]
    ranges = [_range(each, each.among(inputs)) for each in free]
    vocabulary = functools.partial(replaying.vocabulary, has_free_sizes=bool(free))
    program = capture_module(module, arguments.call, inputs, free, vocabulary)
    with left_as_it_was(module):
        ranges = with_steps(arguments.call, inputs, program, free, ranges)
        check_ends(arguments.call, inputs, program, free, ranges)
    python = {"arguments": structure_of(arguments.given), "results": structure_of(program.outputs)}
    subject = Subject(
        program, free, ranges, arguments.names, arguments.output_names(program), {"python": python, **about}
    )
    return build(subject, path, options)


def write(files: Mapping[Path, bytes]) -> list[Path]:
    for path, content in files.items():
        write_atomically(path, content)
    return list(files)
