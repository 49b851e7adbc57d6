"""`export`."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._base import trees
from .._capture.probing import FreeSize
from .._capture.program import CaptureError, Value, leaves
from .._core.tensor import Tensor
from .._formats.extras import required
from .._writers.onnx.model import DEFAULT_OPSET, LOWEST_OPSET, save, translate, vocabulary
from .._writers.subjects import capture_module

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


def _parameter_names(model: Any, count: int) -> list[str]:
    names = getattr(model, "input_names", None)
    if names is None:
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*names[:count], *(f"input_{number}" for number in range(len(names), count))]


def _tensors(tree: Any, name: str, spec: Any = None) -> Iterator[tuple[Tensor, str, Any]]:
    """Each tensor in an argument, with a name for it and its part of the argument's dynamic shapes."""
    if isinstance(tree, Tensor):
        yield tree, name, spec
    elif isinstance(tree, (dict, tuple, list)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            part = spec and (spec.get(key) if isinstance(spec, dict) else spec[key])
            yield from _tensors(item, f"{name}_{key}", part)


def _free_sizes(inputs: Sequence[tuple[Tensor, str, Any]]) -> list[FreeSize]:
    found: dict[str, FreeSize] = {}
    hinted: dict[tuple[int, int], str] = {}
    for number, (tensor, input_name, spec) in enumerate(inputs):
        for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()):
            if dim is None or isinstance(dim, int) or "STATIC" in str(dim):
                continue
            if not -tensor.ndim <= axis < tensor.ndim:
                raise CaptureError(
                    f"export: the input {input_name!r} of shape {tuple(tensor.shape)} has no axis {axis}"
                )
            # A `Dim` of PyTorch's has a name. Its hints have none, and those on equal sizes of one axis go together.
            unnamed = hinted.setdefault((axis, tensor.shape[axis]), f"{input_name}_{axis}")
            name = dim if isinstance(dim, str) else getattr(dim, "__name__", unnamed)
            bounds = [getattr(dim, word, None) for word in ("min", "max")]
            limits = {key: bound for key, bound in zip(("least", "most"), bounds) if isinstance(bound, int)}
            each = found.setdefault(name, FreeSize(name, [], **limits))
            found[name] = each._replace(places=[*each.places, (number, axis % tensor.ndim)])
    return list(found.values())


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
    positional = tuple(args) if isinstance(args, tuple) else (args,)
    given = dict(zip(_parameter_names(model, len(positional)), positional)) | dict(kwargs or {})
    if isinstance(dynamic_shapes, Mapping) and len(given) == 1 and all(type(key) is int for key in dynamic_shapes):
        dynamic_shapes = [dynamic_shapes]
    specs = dynamic_shapes if isinstance(dynamic_shapes, Mapping) else dict(zip(given, dynamic_shapes or ()))
    inputs = [each for name, tree in given.items() for each in _tensors(tree, name, specs.get(name))]
    names = [*(input_names or ())[: len(inputs)], *(name for _, name, _ in inputs[len(input_names or ()) :])]
    by_name = {name: _by_axis(name, axes) for name, axes in (dynamic_axes or {}).items()}
    by_name |= {name: spec for name, spec in specs.items() if name not in given}
    if unknown := by_name.keys() - {*names, *(output_names or ())}:
        raise CaptureError(f"export: a dynamic shape is given for {min(unknown)!r}, but the inputs are {names}")
    free = _free_sizes([(tensor, name, spec or by_name.get(name)) for (tensor, _, spec), name in zip(inputs, names)])

    def call(*tensors: Tensor) -> Any:
        supply = iter(tensors)
        values = list(trees.mapped(lambda item: next(supply) if isinstance(item, Tensor) else item, given).values())
        return model(*values[: len(positional)], **dict(zip(kwargs or (), values[len(positional) :])))

    mode = {"EVAL": False, "PRESERVE": None, "TRAINING": True}[training.name]
    program = capture_module(model, call, [tensor for tensor, _, _ in inputs], free, vocabulary, mode)
    count = len(list(leaves(program.outputs, Value)))
    if not count or len(output_names or ()) > count:
        raise CaptureError(f"export: the model returns {count} tensors, which is too few")
    own = getattr(model, "output_names", None) or (program.outputs if isinstance(program.outputs, dict) else ())
    defaults = (
        list(map(str, own))
        if len(own) == count
        else ["output"]
        if count == 1
        else [f"output_{n}" for n in range(count)]
    )
    size_names = {program.inputs[each.places[0][0]].shape[each.places[0][1]]: each.name for each in free}
    chosen = [*(output_names or ()), *defaults[len(output_names or ()) :]]
    proto, arrays = translate(program, max(opset, LOWEST_OPSET), names, chosen, size_names)
    if opset < LOWEST_OPSET:
        save(proto, arrays, None)
        proto, arrays = _lowered(proto, opset), {}
    save(proto, arrays, f, external_data and f is not None)
    return proto


def _by_axis(name: str, axes: Any) -> Mapping[int, str]:
    return axes if isinstance(axes, Mapping) else {axis: f"{name}_{axis}" for axis in axes}


def _lowered(proto: Any, opset: int) -> Any:
    onnx = required("onnx")
    try:
        lowered = onnx.version_converter.convert_version(proto, opset)
        onnx.checker.check_model(lowered)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.checker.ValidationError) as error:
        raise CaptureError(
            f"export: the model cannot be said in opset {opset}; use {LOWEST_OPSET} or more ({error})"
        ) from None
    return lowered
