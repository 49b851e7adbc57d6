"""`coldpress convert`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .._base.files import write_atomically
from .._capture.probing import FreeSize
from .._capture.program import CaptureError, Program, SizeError, Varying
from .._formats.errors import InputError
from .._formats.extras import required
from .._readers import registry
from .._readers.files import Source
from .._readers.loading import blaming, load_model
from .._readers.module import LoadedModel
from .._readers.onnx.tensors import Store, decode
from .._readers.protobuf import parse_into
from .._writers import python
from .._writers.onnx import model as onnx_writer
from .._writers.subjects import capture_module
from ..safetensors import save_file
from .examples import Shapes, declared_shapes, example_inputs, free_sizes, input_shapes, with_size

Result = TypeVar("Result")


class Conversion(NamedTuple):
    files: list[Path]
    inputs: dict[str, Sequence[Any]]  # their shapes, with a name for each free size
    notes: list[str]


class _Subject(NamedTuple):
    model: LoadedModel
    shapes: Shapes
    free: list[FreeSize]


def with_most_freedom(
    every: Sequence[FreeSize], attempt: Callable[[Sequence[FreeSize]], Result]
) -> tuple[Result, list[str]]:
    """Sizes are left free where that works: all, or the first, or the others, or none. A note says which were not."""
    attempts, reason = [every, every[:1], every[1:]][: 3 if len(every) > 1 else len(every)] + [[]], None
    while True:
        free = attempts.pop(0)
        try:
            result = attempt(free)
        except SizeError as error:
            if not attempts:
                raise
            reason = reason or error
            continue
        fixed = ", ".join(each.name for each in every if each not in free)
        return result, [f"{fixed} had to be fixed: {reason}"] if fixed else []


def _captured_freely(
    subject: _Subject, vocabulary: Any, write: Callable[[Program, dict[Any, str]], Result]
) -> tuple[Result, Conversion]:
    model, shapes, every = subject
    inputs = example_inputs(model, shapes)

    def attempt(free: Sequence[FreeSize]) -> tuple[Result, dict[str, Sequence[Any]]]:
        program = capture_module(model, model, inputs, free, vocabulary)
        names = {each.among(program.inputs): each.name for each in free}
        found = ([names[n] if isinstance(n, Varying) else n for n in value.shape] for value in program.inputs)
        return write(program, dict(names)), dict(zip(model.input_names, found))

    (result, taken), notes = with_most_freedom(every, attempt)
    return result, Conversion([], taken, notes)


def _to_onnx(subject: _Subject, out: Path) -> Conversion:
    model = subject.model

    def write(program: Program, names: dict[Any, str]) -> Any:
        return onnx_writer.translate(program, onnx_writer.DEFAULT_OPSET, model.input_names, model.output_names, names)

    (proto, arrays), conversion = _captured_freely(subject, onnx_writer.vocabulary, write)
    return conversion._replace(files=[out, *onnx_writer.save(proto, arrays, out)])


def _steps(program: Program) -> set[tuple[str, str]]:
    return {(call.scope, call.name) for call in program.calls}


def _to_python(subject: _Subject, out: Path) -> Conversion:
    model = subject.model
    in_training = None
    with contextlib.suppress(InputError):
        # Batch norm cannot train on one example.
        batch = [place for each in subject.free if each.places[0] == (0, 0) for place in each.places]
        doubled = with_size(subject.shapes, batch, 2)
        in_training = capture_module(model, model, example_inputs(model, doubled), (), python.vocabulary, training=True)

    def write(program: Program, names: dict[Any, str]) -> Any:
        followers = python.mode_followers(program, in_training or program)
        is_alike = in_training is not None and _steps(program) == _steps(in_training)
        return *python.write_source(program, model.input_names, followers), is_alike

    (source, state, is_alike), conversion = _captured_freely(subject, python.vocabulary, write)
    if not is_alike:
        conversion.notes.append("some layers take other steps in training, and are written as they are in evaluation")
    save_file(state, out.with_suffix(".safetensors"))
    write_atomically(out, source.encode())
    return conversion._replace(files=[out, out.with_suffix(".safetensors")])


def _copy_onnx(model: LoadedModel, source: Source, out: Path) -> Conversion:
    """The model as it is, branches and loops included, with its external data gathered."""
    onnx = required("onnx")
    proto, store = parse_into(onnx.ModelProto(), source.data), Store(source)
    stored = [each for each in proto.graph.initializer if each.data_location == each.EXTERNAL]
    arrays = {each.name: decode(each, store) for each in stored}
    for each in stored:
        proto.graph.initializer.remove(each)
    for each in onnx.external_data_helper._get_all_tensors(proto):
        if each.data_location == each.EXTERNAL:
            each.CopyFrom(onnx.numpy_helper.from_array(decode(each, store), each.name))
    shapes = {slot.name: [size or "?" for size in slot.shape or ()] for slot in model._graph.inputs}
    return Conversion([out, *onnx_writer.save(proto, arrays, out)], dict(shapes), [])


def convert(
    path: Path,
    weights: Path | None,
    out: Path,
    outputs: Sequence[str],
    shapes: Mapping[Any, Sequence[int]],
    /,
    **options: Any,
) -> Conversion:
    if out.suffix.lower() not in (".onnx", ".py"):
        raise InputError(f"{out} must end in .onnx or .py, which says what to write")
    name, source, stored = registry.resolve(path, weights)
    if any(each and out.exists() and out.samefile(each.path) for each in (source, stored)):
        raise InputError(f"{out} is the file that is being converted; choose another name")
    model = load_model(path, weights, outputs or None, **options)
    if name == "onnx" and out.suffix.lower() == ".onnx" and not outputs and not shapes:
        with blaming(source):
            return _copy_onnx(model, source, out)
    found = input_shapes(model, shapes)
    subject = _Subject(model, found, free_sizes(model, found, declared_shapes(model, shapes)))
    try:
        return (_to_python if out.suffix.lower() == ".py" else _to_onnx)(subject, out)
    except CaptureError as error:
        raise CaptureError(f"{path} cannot be converted: {error}") from None
