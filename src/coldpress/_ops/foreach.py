"""`_foreach_add` and its kin, with which libraries update lists of tensors. Under `compile` they are one plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core.tensor import Tensor
from .expose import named

_METHODS = {"maximum": "clamp_min", "minimum": "clamp_max", "maximum_": "clamp_min_", "minimum_": "clamp_max_"}


def foreach(name: str) -> Callable[..., Any] | None:
    """The function that calls a method on each tensor of a list, or None if there is no such method."""
    op = name.removeprefix("_foreach_")
    member = getattr(Tensor, _METHODS.get(op, op), None)
    if not callable(member):
        return None

    def each(tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        if op.startswith("addc") and len(args) == 3:
            *args, scalars = args  # type: ignore[assignment]
            kwargs["value"] = scalars.tolist() if isinstance(scalars, Tensor) else scalars
        if op == "norm" and "ord" in kwargs:
            kwargs["p"] = kwargs.pop("ord")

        def at(item: Any, place: int) -> Any:
            if isinstance(item, (list, tuple)) and len(item) != len(tensors):
                raise RuntimeError(f"{name}: the lists must have the same length, not {len(tensors)} and {len(item)}")
            return item[place] if isinstance(item, (list, tuple)) else item

        results = tuple(
            member(x, *[at(item, place) for item in args], **{key: at(item, place) for key, item in kwargs.items()})
            for place, x in enumerate(tensors)
        )
        return tensors if op.endswith("_") else results

    return named(each, name)
