"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, (tuple, list, dict)):
        return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(item)]
    return [tree]


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """A tree shaped like `tree`."""
    return _filled(tree, iter(new_leaves))


def _filled(tree: Any, supply: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        result = tree.copy()
        for key, item in tree.items():
            result[key] = _filled(item, supply)
        return result
    if isinstance(tree, (tuple, list)):
        items = [_filled(item, supply) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return next(supply)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    return rebuilt(tree, map(function, leaves(tree)))


def spread(prefix: Any, tree: Any) -> list[Any] | None:
    """For each leaf of `tree`, the leaf of `prefix` above it; or None if `prefix` has branches that `tree` lacks."""
    if isinstance(prefix, dict):
        if not isinstance(tree, dict) or prefix.keys() != tree.keys():
            return None
        pairs = [(prefix[key], item) for key, item in tree.items()]
    elif isinstance(prefix, (tuple, list)):
        if not isinstance(tree, (tuple, list)) or len(prefix) != len(tree):
            return None
        pairs = list(zip(prefix, tree))
    else:
        return [prefix] * len(leaves(tree))
    parts = [spread(*pair) for pair in pairs]
    return None if any(part is None for part in parts) else [leaf for part in parts for leaf in part or ()]
