"""The table. Each entry is a plain function, called with the arguments that the exported program gave."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...._core.tensor import Tensor
from ...graph import Node
from ...table import Operators, Value

OPERATORS = Operators()


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in names.split())


RESHAPES = _aten("view reshape _unsafe_view view_copy expand expand_copy")
# Their arguments may hold a size, or their results may depend on it.
SIZED = RESHAPES | _aten(
    "arange linspace zeros ones full empty empty_strided empty_permuted eye rand randn randint randperm new_zeros "
    "new_ones new_full new_empty as_strided broadcast_to native_group_norm"
)
# Their results may share memory with their first argument.
VIEWS = RESHAPES | _aten(
    "alias as_strided broadcast_to chunk contiguous detach diagonal dropout expand_as flatten lift_fresh mT moveaxis "
    "movedim narrow numpy_T permute reshape_as select slice split split_with_sizes squeeze swapaxes swapdims t "
    "tensor_split to transpose type_as unbind unflatten unfold unsafe_chunk unsafe_split unsqueeze view_as"
)


@dataclass(frozen=True)
class Slot:
    """Stands for one of a node's inputs."""

    place: int


class Call(NamedTuple):
    arguments: list[Any]
    keywords: dict[str, Any]


def _filled(template: Any, values: tuple[Value, ...]) -> Any:
    if isinstance(template, Slot):
        return values[template.place]
    return [_filled(item, values) for item in template] if type(template) is list else template


def add(*names: str, check: Callable[[Node], Any] | None = None) -> Callable[[Any], Any]:
    """A name without a dot is ATen's. A function that names `in_training` gets the mode of the module."""

    def register(function: Any) -> Any:
        is_ours = (getattr(function, "__module__", None) or "").startswith(__package__)
        wants_mode = is_ours and "in_training" in inspect.signature(function).parameters

        def run(*values: Value, call: Call, graphs: Any = None, keeps_batch: bool = False, training: bool) -> Any:
            arguments, keywords = (
                _filled(call.arguments, values),
                {key: _filled(each, values) for key, each in call.keywords.items()},
            )
            if keeps_batch:
                arguments[1] = [values[0].shape[0], *arguments[1][1:]]
            keywords |= ({"in_training": training} if wants_mode else {}) | ({"graphs": graphs} if graphs else {})
            result = function(*arguments, **keywords)
            return tuple(result) if isinstance(result, list) else result

        OPERATORS.add(*(name if "." in name else f"aten.{name}" for name in names), check=check)(run)
        return function

    return register


@OPERATORS.add("After")
def _after(*values: Value) -> tuple[Value, ...]:
    return values


@OPERATORS.add("Expect")
def _expect(x: Tensor, *, shape: list[Any]) -> Tensor:
    if x.ndim != len(shape) or any(isinstance(size, int) and size != given for size, given in zip(shape, x.shape)):
        sizes = ", ".join(str(size) if isinstance(size, int) else "any" for size in shape)
        raise ValueError(
            f"the program was exported for ({sizes}), not {tuple(x.shape)}; export it with `dynamic_shapes`"
        )
    return x
