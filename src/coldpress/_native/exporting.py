"""`export`."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._base.files import write_atomically
from .._capture.probing import FreeSize
from .._capture.program import SizeError
from .._formats.errors import InputError
from .._formats.extras import required
from .._writers.arguments import Arguments, Dim
from .._writers.subjects import capture_module, left_as_it_was
from . import replaying
from .building import UNSTATED_MOST, Options, Subject, build
from .calling import structure_of
from .checking import check_ends, with_steps
from .exploring import Range
from .platforms import platform_for
from .weights import PRECISIONS

SUFFIXES = (".so", ".a", ".wasm", ".onnx")
_GENERATED = b"/*\n * A model for the target "


class Exported(NamedTuple):
    files: list[Path]  # the library comes last
    description: dict[str, Any]


def options_for(path: Path, target: str | None, weights: Any, side_file: bool, prefix: str) -> Options:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} must end in {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}, which says what to write")
    precision = str(weights).rpartition(".")[2].lower()
    if precision not in PRECISIONS:
        raise InputError(f"weights can be stored as {', '.join(PRECISIONS)}, but not as {weights!r}")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", prefix):
        raise InputError(f"the prefix {prefix!r} is not a name that C allows")
    platform, header = platform_for(target, path.suffix.lower()), path.with_suffix(".h")
    if not path.absolute().parent.is_dir() or path.is_dir():
        raise InputError(f"{path} is a folder" if path.is_dir() else f"the folder {path.parent} does not exist")
    if platform.system != "wasm" and header.is_file() and not header.read_bytes().startswith(_GENERATED):
        raise InputError(
            f"the library's header would replace {header}, which Coldpress did not write; choose another name"
        )
    required("ziglang", "export")
    return Options(platform, precision, side_file, prefix)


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
    ranges = [_range(each, inputs[each.places[0][0]].shape[each.places[0][1]]) for each in free]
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


def export(
    module: Any,
    args: Any,
    path: str | os.PathLike[str],
    target: str | None = None,
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    weights: Any = "float32",
    side_file: bool = False,
    prefix: str = "coldpress",
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> Exported:
    """Write what `module(*args, **kwargs)` computes in evaluation mode, as a file that runs without Python.

    The suffix picks a shared library (`.so`) or a static one (`.a`), each with a C header beside it; `.wasm`; or
    `.onnx`. `target` is this machine by default, or "x86-64", "aarch64", "android", "ios" or "ios-simulator".

    Sizes are those of the example, but for the axes in `dynamic_shapes`, which has an entry for each argument, in order
    or by name: `({0: "batch", 1: export.Dim("length", max=512)},)`.

    `weights` are stored as "float32", "float16" or "int8", and are widened when they are loaded. They are embedded,
    unless they go in a `side_file`. The C functions' names start with `prefix`.
    """
    path = Path(path)
    if path.suffix.lower() == ".onnx":
        if (target, str(weights).rpartition(".")[2], prefix) != (None, "float32", "coldpress"):
            raise InputError("an ONNX file has no target, prefix or narrower weights")
        from ..onnx import export as export_onnx

        names = {"input_names": input_names, "output_names": output_names}
        export_onnx(module, args, path, kwargs=kwargs, dynamic_shapes=dynamic_shapes, external_data=side_file, **names)  # type: ignore[arg-type]
        return Exported([*[Path(f"{path}.data")] * side_file, path], {})
    options = options_for(path, target, weights, side_file, prefix)
    arguments = Arguments(module, args, kwargs, input_names, output_names, dynamic_shapes)
    files, description = library_files(module, arguments, path, options, {})
    return Exported(write(files), description)


vars(export)["Dim"] = Dim  # where PyTorch has it
