"""`coldpress export`: a run or a model file, with an example made up for it, as a library."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._capture.probing import FreeSize, resized
from .._capture.program import CaptureError
from .._conversion.converting import convert, with_most_freedom
from .._conversion.examples import declared_shapes, example_inputs, free_sizes, input_shapes
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .._native.building import Options
from .._native.exporting import Exported, library_files, options_for, write
from .._writers.arguments import Arguments
from .exporting import export, is_for_web
from .opening import load_model
from .runs import is_run


@dataclasses.dataclass(frozen=True)
class Order:
    """The command's options."""

    model: Path
    out: Path
    target: str | None = None
    weights: Path | None = None
    outputs: Sequence[str] = ()
    shapes: Mapping[Any, Sequence[int]] = dataclasses.field(default_factory=dict)
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    precision: str = "float32"
    side_file: bool = False
    maxima: Mapping[str, int] = dataclasses.field(default_factory=dict)
    fixed: bool = False
    prefix: str = "coldpress"
    classes: Path | None = None
    preprocessing: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Example(NamedTuple):
    model: Any
    inputs: Sequence[Tensor]
    names: Sequence[str]
    free: Sequence[FreeSize]
    about: dict[str, Any]  # for the library's description


def example_of_run(model: Any, shapes: Mapping[Any, Sequence[int]]) -> Example:
    """Its batch is 1, as in most deployments, unless a shape is given."""
    inputs, axes = model.run._task.example_inputs()
    names, free = list(axes), Arguments(model, inputs, dynamic_shapes=list(axes.values())).free
    if unknown := [key for key in shapes if key not in (*names, *range(len(names)))]:
        raise InputError(f"a shape is given for {unknown[0]!r}, but the inputs are {', '.join(names)}")
    given = {n: shapes[key] for n, name in enumerate(names) for key in (name, n) if key in shapes}
    sizes = []
    for each in free:
        stated = [given[n][axis] for n, axis in each.places if axis < len(given.get(n, ()))]
        sizes.append([*stated, 1 if each.name == "batch" else each.among(inputs)][0])
    inputs = resized(inputs, free, sizes)
    for number, shape in given.items():
        if tuple(shape) != inputs[number].shape:
            taken = (axes[names[number]].get(axis, size) for axis, size in enumerate(inputs[number].shape))
            raise InputError(f"the input {names[number]!r} has the shape ({', '.join(map(str, taken))}), not {shape}")
    config = {name: value for name, value in model.run.config.items() if name != "training"}
    return Example(model, inputs, names, free, {"run": config})


def example_for(order: Order) -> Example:
    model = load_model(order.model, order.weights, order.outputs or None, **order.options)
    if is_run(order.model):
        example = example_of_run(model, order.shapes)
    else:
        shapes = input_shapes(model, order.shapes)
        free = [] if order.fixed else free_sizes(model, shapes, declared_shapes(model, order.shapes))
        example = Example(model, example_inputs(model, shapes), model.input_names, free, {})
    names = [each.name for each in example.free]
    if unknown := order.maxima.keys() - set(names):
        raise InputError(f"--max names {min(unknown)!r}, but the free sizes are: {', '.join(names) or 'none'}")
    free = [each._replace(most=order.maxima.get(each.name, each.most)) for each in example.free]
    sizes = [min(each.among(example.inputs), each.most) for each in free]
    kept = [] if order.fixed else [each for each in free if each.most > 1]
    return example._replace(inputs=resized(example.inputs, free, sizes), free=kept)


def built(example: Example, path: Path, options: Options) -> tuple[tuple[dict[Path, bytes], dict[str, Any]], list[str]]:
    """The files' contents and the description; and notes on sizes that could not be free."""

    def attempt(free: Sequence[FreeSize]) -> Any:
        arguments = Arguments(example.model, tuple(example.inputs), input_names=example.names)
        arguments.free = list(free)
        return library_files(example.model, arguments, path, options, example.about)

    return with_most_freedom(example.free, attempt)


def _as_onnx(order: Order) -> tuple[Exported, list[str]]:
    if order.target or order.precision != "float32" or order.prefix != "coldpress":
        raise InputError("an ONNX file has no --target, --precision or --prefix")
    if not (is_run(order.model) or order.fixed or order.maxima or order.side_file):
        conversion = convert(order.model, order.weights, order.out, order.outputs, order.shapes, **order.options)
        return Exported(conversion.files, {}), conversion.notes
    example = example_for(order)

    def attempt(free: Sequence[FreeSize]) -> Exported:
        axes = [
            {a: each.name for each in free for n, a in each.places if n == number}
            for number in range(len(example.names))
        ]
        arguments = example.model, tuple(example.inputs), order.out, None, axes
        return export(*arguments, side_file=order.side_file, input_names=example.names)

    return with_most_freedom(example.free, attempt)


def _as_page(order: Order) -> tuple[Exported, list[str]]:
    from .web.exporting import file_as_page
    from .web.writing import page_file, page_options

    place = page_file(order.out), page_options(order.precision, order.side_file, order.prefix)
    example = example_for(dataclasses.replace(order, fixed=False))
    arguments = Arguments(example.model, tuple(example.inputs), input_names=example.names)
    arguments.free = list(example.free)
    return file_as_page(example.model, arguments, order, *place)


def ship(order: Order) -> tuple[Exported, list[str]]:
    if order.out.exists() and any(
        each and each.exists() and order.out.samefile(each) for each in (order.model, order.weights)
    ):
        raise InputError(f"{order.out} is the model that is being exported; choose another name")
    try:
        if is_for_web(order.target, order.out, order.classes, order.preprocessing):
            return _as_page(order)
        if order.out.suffix.lower() == ".onnx":
            return _as_onnx(order)
        options = options_for(order.out, order.target, order.precision, order.side_file, order.prefix)
        (files, description), notes = built(example_for(order), order.out, options)
    except CaptureError as error:
        raise CaptureError(f"{order.model} cannot be exported: {error}") from None
    return Exported(write(files), description), notes
