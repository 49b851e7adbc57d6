"""A page from a module and its example, or from a model file whose example was made up."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._capture.probing import FreeSize, resized
from ..._conversion.converting import with_most_freedom
from ..._native.building import Options
from ..._native.exporting import Exported
from ..._readers.module import LoadedModel
from ..._writers.arguments import Arguments
from ..features.pixels import usual_form
from ..runs import Run
from .purposes import Purpose, check_input, purpose_of
from .writing import write_page

_PAINTED_SIDE = 256


def _for_one_picture(model: Any, arguments: Arguments, classes: Any, form: Mapping[str, Any]) -> Purpose:
    """Cuts the example to its first picture, and leaves free only the sides, of which a painter makes use."""
    check_input(arguments.tensors)
    arguments.tensors = [arguments.tensors[0][:1]]
    purpose = purpose_of(model, arguments, classes, form)
    arguments.free = [each for each in arguments.free if all(axis in purpose.axes for _, axis in each.places)]
    return purpose


def module_as_page(
    model: Any, arguments: Arguments, file: Path, options: Options, classes: Any, form: Mapping[str, Any]
) -> Exported:
    purpose = _for_one_picture(model, arguments, classes, form)
    arguments.free = arguments.free if purpose.kind == "painter" else []
    run = getattr(model, "run", None)
    title = run.folder.resolve().name if isinstance(run, Run) else getattr(model, "__name__", type(model).__name__)
    return write_page(model, arguments, purpose, title, file, options)


def _usual_sides(model: Any, purpose: Purpose) -> Callable[[FreeSize], int]:
    is_read = isinstance(model, LoadedModel) and purpose.kind == "classifier"
    sides = dict(zip(purpose.axes, usual_form(model, "the model").size if is_read else (_PAINTED_SIDE,) * 2))
    return lambda free: min(max(sides[free.places[0][1]], free.least), free.most)


def file_as_page(
    model: Any, arguments: Arguments, order: Any, file: Path, options: Options
) -> tuple[Exported, list[str]]:
    """`order` has the command's options. A made-up example is small, so its free sides are set to usual ones."""
    purpose = _for_one_picture(model, arguments, order.classes, order.preprocessing)
    if arguments.free and not order.shapes:
        sides = list(map(_usual_sides(model, purpose), arguments.free))
        arguments.tensors = list(resized(arguments.tensors, arguments.free, sides))
        purpose = purpose_of(model, arguments, order.classes, order.preprocessing)
    title = order.model.resolve().name if order.model.is_dir() else order.model.stem

    def attempt(free: Sequence[FreeSize]) -> Exported:
        arguments.free = list(free)
        return write_page(model, arguments, purpose, title, file, options)

    exported, notes = with_most_freedom(
        arguments.free if purpose.kind == "painter" and not order.fixed else [], attempt
    )
    return exported, [*purpose.notes, *notes]
