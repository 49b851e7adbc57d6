"""A model file or a run's network, opened: what it takes and gives, and whether it can be batched."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._capture.probing import FreeSize, resized
from .._capture.sketching import sketching
from .._conversion.examples import declared_shapes, example_inputs, free_sizes, input_shapes
from .._core.interop import peek
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .._formats.images import is_hidden
from .._readers import registry
from .._tasks.opening import load_model
from .._tasks.runs import CONFIG, METRICS, NETWORK, WEIGHTS, is_run, read_config
from .._tasks.shipping import Example, example_of_run
from .independence import why_unbatched
from .settings import Recipe
from .signatures import DEFAULT, FREE, TENSORS, Array, Signature, Spec

_UNSENDABLE = ("complex", "float8", "float4")


def named_outputs(model: Any, result: Any) -> dict[str, Tensor]:
    if isinstance(result, Mapping):
        named = {str(name): value for name, value in result.items() if value is not None}
    else:
        values = list(result) if isinstance(result, tuple) else [result]
        numbered = ["output"] if len(values) == 1 else [f"output_{n}" for n in range(len(values))]
        named = dict(zip(getattr(model, "output_names", numbered), values))
    if stray := [name for name, value in named.items() if not isinstance(value, Tensor)]:
        raise InputError(f"the output {stray[0]!r} is not a tensor of numbers; choose others with --layer")
    return named


@dataclasses.dataclass
class Subject:
    example: Example
    platform: str
    signature: Signature

    @property
    def arrays(self) -> list[Array]:
        return [peek(each).copy() for each in self.example.inputs]


def _model_path(path: Path) -> Path:
    """Triton keeps a SavedModel in a folder within the version's."""
    if not path.is_dir():
        return path
    if (path / NETWORK).exists() and any((path / name).exists() for name in (CONFIG, METRICS, WEIGHTS)):
        read_config(path)  # a run that lacks it would pass for a plain model, and take other inputs
    inside = [each for each in path.iterdir() if not is_hidden(each.name)]
    if len(inside) > 1:
        inside = [each for each in inside if (each / "saved_model.pb").is_file() or each.suffix == ".so"]
        with contextlib.suppress(InputError):
            registry.resolve(path, None)
            return path
    return inside[0] if len(inside) == 1 else path


def _within(folder: Path, option: Any) -> Any:
    """An option such as Caffe's `mean` may name one of the version's files."""
    return str(folder / option) if isinstance(option, str) and os.path.isfile(folder / option) else option


def _of_file(model: Any, recipe: Recipe) -> Example:
    """Sizes that the file declares are held to, but for the batch."""
    if stray := [slot.name for slot in model._graph.inputs if slot.dtype is not None and slot.dtype.kind in "OSU"]:
        raise InputError(f"the input {stray[0]!r} holds strings, which models here cannot compute with")
    shapes, declared = input_shapes(model, recipe.shapes), declared_shapes(model, recipe.shapes)

    def is_open(number: int, axis: int) -> bool:
        size = declared[number] and declared[number][axis]
        return not (isinstance(size, int) and size > 0)

    # A name of its own has an axis tried alone, before it is tied to others that happen to be as long.
    named = [
        shape and [size or (f"{name}_{axis}" if axis else None) for axis, size in enumerate(shape)]
        for name, shape in zip(model.input_names, declared)
    ]
    free = [
        each
        for each in free_sizes(model, shapes, named)
        if all(is_open(number, axis) or (axis == 0 and (0, 0) in each.places) for number, axis in each.places)
    ]
    return Example(model, example_inputs(model, shapes), model.input_names, free, {})


def batch_of(example: Example) -> FreeSize | None:
    """The size that is the first of every input, and of nothing else."""
    firsts = {(number, 0) for number in range(len(example.inputs))}
    return next((each for each in example.free if set(each.places) == firsts and each.most >= 1 << 31), None)


def _spec(name: str, tensor: Tensor, free_axes: Sequence[int]) -> Spec:
    dtype = peek(tensor).dtype.name
    if dtype.startswith(_UNSENDABLE):
        raise InputError(f"{name!r} is of {dtype}, which the protocols cannot carry")
    return Spec(name, dtype, tuple(FREE if axis in free_axes else size for axis, size in enumerate(tensor.shape)))


def _output_specs(example: Example) -> tuple[Spec, ...]:
    """A size is free if it differs for larger inputs whose work is only sketched, as a count of detections does."""
    model, inputs, _, free, _ = example
    outputs = named_outputs(model, model(*inputs))
    larger = [min(3 * each.among(inputs), each.most) for each in free]
    others: list[tuple[int, ...]]
    try:
        other_inputs = resized(inputs, free, larger)
        with sketching():
            others = [each.shape for each in named_outputs(model, model(*other_inputs)).values()]
    except (ValueError, IndexError, RuntimeError, TypeError):
        others = [() for _ in outputs]
    return tuple(
        _spec(name, tensor, [axis for axis, size in enumerate(tensor.shape) if other[axis : axis + 1] != (size,)])
        for (name, tensor), other in zip(outputs.items(), others)
    )


def opened(path: Path, recipe: Recipe) -> Subject:
    options = {name: _within(path, value) for name, value in recipe.options.items()}
    path = path if is_run(path) else _model_path(path)
    if path.is_file():
        with open(path, "rb") as file:
            if file.read(4) == b"\x7fELF":
                raise InputError(f"{path} is machine code, which is never run from here; serve the model it came from")
    model = load_model(path, recipe.weights, recipe.layers or None, **options)
    if spoiled := [name for name, weight in model.named_parameters() if weight.isnan().any()]:
        raise InputError(f"{path} holds NaN in the weight {spoiled[0]!r}")
    if is_run(path):
        example, platform, name = example_of_run(model, {}), "coldpress_run", TENSORS
    else:
        title = registry.formats()[model._format].title
        example, platform, name = _of_file(model, recipe), f"coldpress_{title.lower()}", DEFAULT
    inputs = tuple(
        _spec(input_name, tensor, [axis for each in example.free for n, axis in each.places if n == number])
        for number, (input_name, tensor) in enumerate(zip(example.names, example.inputs))
    )
    subject = Subject(example, platform, Signature(name, inputs, _output_specs(example)))
    if recipe.max_batch == 1:
        reason = "max_batch is 1"
    elif batch_of(example) is None:
        reason = "its inputs do not share a free first axis"
    else:
        reason = why_unbatched(lambda given: [*named_outputs(model, model(*given)).values()], subject.arrays)
    subject.signature = dataclasses.replace(subject.signature, unbatched=reason)
    return subject
