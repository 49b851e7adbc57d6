"""`export`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._formats.errors import InputError
from .._native.exporting import Exported, library_files, options_for, write
from .._writers.arguments import Arguments, Dim
from .._writers.subjects import from_any_device


def is_for_web(target: str | None, path: Path, classes: Any, preprocessing: Any) -> bool:
    is_web = path.suffix.lower() in (".html", ".htm") if target is None else str(target).lower() == "web"
    if not is_web and (classes is not None or preprocessing):
        raise InputError("classes and preprocessing are only for the target web")
    return is_web


@from_any_device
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
    classes: Sequence[str] | str | os.PathLike[str] | None = None,
    preprocessing: Mapping[str, Any] | None = None,
) -> Exported:
    """Write what `module(*args, **kwargs)` computes in evaluation mode, as a file that runs without Python.

    The suffix picks a shared library (`.so`) or a static one (`.a`), each with a C header beside it; `.wasm`; or
    `.onnx`. `target` is this machine by default, or "x86-64", "aarch64", "android", "ios" or "ios-simulator".

    Sizes are those of the example, but for the axes in `dynamic_shapes`, which has an entry for each argument, in order
    or by name: `({0: "batch", 1: export.Dim("length", max=512)},)`.

    `weights` are stored as "float32", "float16" or "int8", and are widened when they are loaded. They are embedded,
    unless they go in a `side_file`. The C functions' names start with `prefix`.

    With the target "web", `path` is a folder, and gets an `index.html` that runs the model on pictures. `classes` are
    their names, or a file of them, and `preprocessing` may have "crop", "scale", "mean", "std" and "bgr".
    """
    path = Path(path)
    if is_for_web(target, path, classes, preprocessing):
        from .web.exporting import module_as_page
        from .web.writing import page_file, page_options

        place = page_file(path), page_options(weights, side_file, prefix)
        arguments = Arguments(module, args, kwargs, input_names, output_names, dynamic_shapes)
        return module_as_page(module, arguments, *place, classes, preprocessing or {})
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
