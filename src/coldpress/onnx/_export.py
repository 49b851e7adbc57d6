"""`export`."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any

from .._capture.program import CaptureError
from .._formats.extras import required
from .._writers.arguments import Arguments
from .._writers.onnx.model import DEFAULT_OPSET, LOWEST_OPSET, save, translate, vocabulary
from .._writers.subjects import capture_module, from_any_device

# PyTorch's keywords that choose how an exporter works or what it reports, and not what the model computes.
_WITHOUT_EFFECT = frozenset((
    "artifacts_dir", "do_constant_folding", "dump_exported_program", "dynamo", "fallback", "optimize", "profile",
    "report", "verbose",
))  # fmt: skip
_ONLY_AS_DEFAULT = {
    "autograd_inlining": True, "custom_opsets": None, "custom_translation_table": None, "export_params": True,
    "export_modules_as_functions": False, "keep_initializers_as_inputs": False, "verify": False,
}  # fmt: skip


class TrainingMode(enum.Enum):
    """The mode in which a module is exported."""

    EVAL = 0
    PRESERVE = 1
    TRAINING = 2


@from_any_device
def export(
    model: Any,
    args: Any = (),
    f: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_shapes: Any = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    external_data: bool = False,
    training: TrainingMode = TrainingMode.EVAL,
    **options: Any,
) -> Any:
    """Write what `model(*args, **kwargs)` computes to `f` (or `path`), a path or a file; return the `ModelProto`.

    `dynamic_shapes` has an entry for each argument, in order or by name, which maps axes to names: `({0: "batch"},)`.
    Axes with one name have one size. `dynamic_axes` says the same by `input_names`. The model is run at several such
    sizes, and is refused if it takes other steps at some, or reads its data in Python.

    Weights go to `f` + ".data" if `external_data` is set, or if they pass 2 GB.
    """
    f = options.pop("path", f)
    for name, value in options.items():
        if name not in _WITHOUT_EFFECT and name not in _ONLY_AS_DEFAULT:
            raise TypeError(f"export() got an unexpected keyword argument {name!r}")
        if name in _ONLY_AS_DEFAULT and value not in (None, _ONLY_AS_DEFAULT[name]):
            raise NotImplementedError(f"export: {name}={value!r} is not supported")
    opset, highest = opset_version or DEFAULT_OPSET, required("onnx").defs.onnx_opset_version()
    if not 7 <= opset <= highest:
        raise ValueError(f"export: opset_version must be from 7 to {highest}, not {opset}")
    arguments = Arguments(model, args, kwargs, input_names, output_names, dynamic_shapes, dynamic_axes)
    free, mode = arguments.free, {"EVAL": False, "PRESERVE": None, "TRAINING": True}[training.name]
    program = capture_module(model, arguments.call, arguments.tensors, free, lambda s: vocabulary(s, opset), mode)
    size_names = {each.among(program.inputs): each.name for each in free}
    names = arguments.names, arguments.output_names(program)
    proto, arrays = translate(program, max(opset, LOWEST_OPSET), *names, size_names)
    if opset < LOWEST_OPSET:
        save(proto, arrays, None)
        proto, arrays = _lowered(proto, opset)
    save(proto, arrays, f, external_data and f is not None)
    return proto


def _lowered(proto: Any, opset: int) -> tuple[Any, dict[str, Any]]:
    """A whole model in an earlier opset, apart from its weights again."""
    onnx = required("onnx")
    try:
        lowered = onnx.version_converter.convert_version(proto, opset)
        onnx.checker.check_model(lowered)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.checker.ValidationError) as error:
        raise CaptureError(
            f"export: the model cannot be said in opset {opset}; use {LOWEST_OPSET} or more ({error})"
        ) from None
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in lowered.graph.initializer}
    del lowered.graph.initializer[:]
    return lowered, arrays
