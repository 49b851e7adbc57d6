"""Modules as functions of their parameters."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from .._core.tensor import Tensor
from .._ops.joining import stack


def _slots(module: Any) -> dict[str, tuple[dict[str, Any], str]]:
    """By each parameter's and buffer's full name, the dict that holds it and its key there."""
    return {
        f"{prefix}.{key}" if prefix else key: (holder, key)
        for prefix, owner in module.named_modules(remove_duplicate=False)
        for holder in (owner._parameters, owner._buffers)
        for key in holder
    }


def _merged(given: Any) -> dict[str, Any]:
    parts = [given] if isinstance(given, Mapping) else given
    if not isinstance(parts, Sequence) or not all(isinstance(part, Mapping) for part in parts):
        raise ValueError(
            f"functional_call: expected a dict of tensors, or a sequence of dicts, not {type(given).__name__}"
        )
    if repeated := [name for name, n in collections.Counter(name for part in parts for name in part).items() if n > 1]:
        raise ValueError(f"functional_call: {repeated} appeared in several of the dictionaries")
    return {name: value for part in parts for name, value in part.items()}


def _with_ties(values: dict[str, Any], slots: dict[str, tuple[dict[str, Any], str]]) -> dict[str, Any]:
    groups = collections.defaultdict(list)
    for name, (holder, key) in slots.items():
        if holder[key] is not None:
            groups[id(holder[key])].append(name)
    result = dict(values)
    for names in groups.values():
        given = {id(values[name]): values[name] for name in names if name in values}
        if len(given) > 1:
            raise ValueError(
                f"functional_call got multiple values for keys {names}, which are tied; use tie_weights=False"
            )
        for value in given.values():
            result.update(dict.fromkeys(names, value))
    return result


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Any,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with the given tensors in place of its parameters and buffers of those names."""
    slots, given = _slots(module), _merged(parameter_and_buffer_dicts)
    values = _with_ties(given, slots) if tie_weights else given
    if strict:
        missing = [name for name, (holder, key) in slots.items() if name not in values and holder[key] is not None]
        if (unexpected := [name for name in values if name not in slots]) or missing:
            raise RuntimeError(f"functional_call: missing keys {missing}, unexpected keys {unexpected}")
    absent, replaced = object(), []
    try:
        for name, value in values.items():
            if not (value is None or isinstance(value, Tensor)):
                raise TypeError(f"functional_call: {name} must be a tensor, not {type(value).__name__}")
            path, _, last = name.rpartition(".")
            holder, key = slots.get(name) or (vars(module.get_submodule(path)), last)
            replaced.append((name, holder, key, holder.get(key, absent)))
            holder[key] = value
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for name, holder, key, original in reversed(replaced):
            if isinstance(parameter_and_buffer_dicts, dict) and name in given and key in holder:
                parameter_and_buffer_dicts[name] = holder[key]  # the module may have assigned a new buffer
            holder.pop(key, None) if original is absent else holder.__setitem__(key, original)


def stack_module_state(models: Sequence[Any]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, stacked along a new first dimension for `vmap`."""
    if not models or len({(type(model), model.training) for model in models}) > 1:
        raise RuntimeError("stack_module_state: expected one or more modules of the same class, all in the same mode")

    def stacked(groups: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        return {
            name: stack([group[name].detach() for group in groups]).requires_grad_(first.requires_grad)
            for name, first in groups[0].items()
        }

    return stacked([dict(m.named_parameters()) for m in models]), stacked([dict(m.named_buffers()) for m in models])
