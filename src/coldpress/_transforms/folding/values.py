"""Tensors that `fold` has still to compute.

A `Deferred` is only a group and a place in it. Whatever asks for its storage or its history makes the fold run, and
turns it into an ordinary tensor, so code that knows nothing of folding is right, though it may be slow.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._base.layout import Layout
from ..._core import eager, tape
from ..._core.dispatch import ViewOp
from ..._core.primitive import REGISTRY
from ..._core.state import thread
from ..._core.tensor import Tensor, make_tensor
from ..._ops.expose import FOLD_SHORTCUTS
from .nodes import RowsNode

if TYPE_CHECKING:
    from .recording import Fold

ROW_BITS = 32  # a place is a group's number, and then a row in this many bits


class Group:
    """Like values, which will be the rows of one tensor, `whole`. A view of them is a group too, with the same rows."""

    __slots__ = (
        *("count", "depth", "first", "fold", "following", "is_linked", "is_pending", "is_tracked", "is_uniform"),
        *("layout", "offset", "origin", "root", "rows_node", "views", "whole"),
    )

    def __init__(self, fold: Fold, layout: Layout, is_tracked: bool, depth: int, origin: Any, is_uniform: bool) -> None:
        self.fold, self.layout, self.is_tracked, self.depth = fold, layout, is_tracked, depth
        self.origin = origin  # what made it, and what made that: the nearest thing to a place in the user's code
        self.is_uniform = is_uniform  # made of shared tensors alone, so that one row serves every use
        self.first, self.count, self.is_pending = len(fold.groups) << ROW_BITS, 0, True
        self.following: dict[Any, Any] = {}  # what has been done to these values before, for `Deferred`'s shortcuts
        self.root, self.offset, self.is_linked = None, 0, True  # of a view; linked if it shares the root's history
        self.views: dict[Any, Group] = {}
        self.whole: Any = None
        self.rows_node: RowsNode | None = None
        fold.groups.append(self)

    root: Group | None

    def viewed(self, layout: Layout, skip: int, is_linked: bool) -> Group:
        root, key = self.root or self, (layout, self.offset + skip, is_linked and self.is_linked)
        if key not in root.views:
            view = root.views[key] = Group(
                self.fold, layout, root.is_tracked and key[2], root.depth, key, root.is_uniform
            )
            view.root, view.offset, view.is_linked = root, key[1], key[2]
        return root.views[key]

    def row(self, number: int) -> Tensor:
        """A copy, since its owner may write to it."""
        if self.whole is None:
            raise RuntimeError(
                f"this tensor was never computed, because a folded function failed with {self.fold.failure}"
            )
        whole = self.whole
        start = whole._offset + number * whole._layout.strides[0] * whole.itemsize
        result = eager.snapshot(make_tensor(whole._storage, self.layout, start))
        if self.is_tracked:
            self.rows_node = self.rows_node or RowsNode(whole, self.layout)
            tape.attach(result, self.rows_node, number)
        return result


def _forcing(name: str, pending: Callable[[Group], Any] | None = None) -> Any:
    """One of `Tensor`'s slots. `pending` tells its value, where that is known beforehand."""

    def read(self: Deferred) -> Any:
        if pending is not None and self._group.is_pending:
            return pending(self._group)
        return getattr(self._forced(), name)

    return property(read, lambda self, value: setattr(self._forced(), name, value))


class Deferred(Tensor):
    __slots__ = ()
    _is_deferred = True
    # It keeps its own fields in `Tensor`'s slots, so that it can become one.
    _group: Group = vars(Tensor)["_edge"]
    _place: int = vars(Tensor)["_offset"]
    _root: Any = vars(Tensor)["_base"]  # of a view
    _is_viewed: bool = vars(Tensor)["_storage"]  # unset, or True
    _storage, _offset, _edge = _forcing("_storage"), _forcing("_offset"), _forcing("_edge")
    _base = _forcing("_base", lambda group: None)
    _requires_grad = _forcing("_requires_grad", lambda group: group.is_tracked)

    def _forced(self) -> Tensor:
        group = self._group
        if group.is_pending:
            group.fold.flush()
        if group.root is None:
            real = group.row(self._place - group.first)
        else:
            root = self._root
            real = make_tensor(root._storage, group.layout, root._offset + group.offset * group.layout.dtype.itemsize)
            real._base = root if group.is_linked else None
        self.__class__ = Tensor  # type: ignore[assignment]
        self._storage, self._offset, self._base = real._storage, real._offset, real._base
        self._edge, self._requires_grad = real._edge, real._requires_grad
        if self._base is not None and tape.is_tracked(self):
            tape.edge_of(self)
        return self

    def _views(self, groups: Any) -> list[Tensor]:
        own = self._group
        if own.root is None:
            root, self._is_viewed = self, True
        else:
            root = self._root
        row, views = self._place - own.first, []
        for group in groups:
            view = _blank(Deferred)
            view._group, view._layout, view._place, view._root = group, group.layout, group.first + row, root
            views.append(view)
        return views  # type: ignore[return-value]

    def _deferred_view(self, op: ViewOp, arguments: tuple[Any, ...]) -> Tensor | None:
        own, key = self._group, (op, arguments, thread.grad_enabled)
        if (group := own.following.get(key)) is None:
            layout, skip = op.rule(own.layout, *arguments)
            if not own.is_pending or layout.dtype is not own.layout.dtype:
                return None
            group = own.following[key] = own.viewed(layout, skip, thread.grad_enabled or not own.is_tracked)
        return self._views((group,))[0]

    def _linear(self, plain: Callable[..., Tensor], weight: Any, bias: Any) -> Tensor:
        """A shortcut, like those below. A vector's product is a view of a matrix's, and is made from one."""
        own, key = self._group, (id(weight), id(bias), thread.grad_enabled)
        if (found := own.following.get(key)) is not None:
            group, places, shift, view = found
            result = _blank(Deferred)
            result._group, result._layout, result._place = group, group.layout, group.first + len(places)
            places.append(self._place + shift)
            return result if view is None else result._views(view)[0]
        made: Any = plain(self, weight, bias)
        fold = own.fold
        if own.is_pending and type(made) is Deferred and all(x is None or id(x) in fold.shared for x in (weight, bias)):
            step, group = fold.latest, made._group
            places = step.operands[0]
            if step.primitive.name == "matmul" and step.results[0] is (group.root or group) and type(places) is list:
                source = fold.groups[places[-1] >> ROW_BITS]
                if (source.root or source) is (own.root or own):
                    own.following[key] = step.results[0], places, source.first - own.first, group.root and (group,)
        return made

    def detach(self) -> Tensor:
        own = self._group
        return self._views([own.viewed(own.layout, 0, False)])[0] if own.is_pending else Tensor.detach(self)


_blank = object.__new__


def deferred(group: Group, row: int) -> Deferred:
    result = _blank(Deferred)
    result._group, result._layout, result._place = group, group.layout, group.first + row
    return result


# Shortcuts for what recurrent cells do most. Each repeats what `Fold.defer` or a view did for the same group before.


def _of_one(name: str) -> Callable[[Deferred], Tensor]:
    primitive, plain = REGISTRY[name], getattr(Tensor, name)

    def method(self: Deferred, **keywords: Any) -> Tensor:
        found = self._group.following.get(primitive)
        if found is None or found[0] is not thread.grad_enabled or keywords:
            return plain(self, **keywords)
        _, group, places = found
        result = _blank(Deferred)
        result._group, result._layout, result._place = group, group.layout, group.first + len(places)
        places.append(self._place)
        return result

    return method


def _of_two(name: str) -> Callable[[Deferred, Any], Tensor]:
    primitive, plain = REGISTRY[name], getattr(Tensor, f"__{name}__")

    def method(self: Deferred, other: Any) -> Tensor:
        found = self._group.following.get((primitive, other._group)) if type(other) is Deferred else None
        if found is None or found[0] is not thread.grad_enabled:
            return plain(self, other)
        _, group, places, others = found
        result = _blank(Deferred)
        result._group, result._layout, result._place = group, group.layout, group.first + len(places)
        places.append(self._place)
        others.append(other._place)
        return result

    return method


def _viewing(name: str, key_of: Callable[..., Any]) -> Callable[..., Any]:
    """For a method that gives a view or a tuple of them. `key_of` gives None for arguments that are not plain."""
    plain = getattr(Tensor, name)

    def method(self: Deferred, *arguments: Any, **keywords: Any) -> Any:
        own, plain_key = self._group, key_of(arguments + (*keywords.values(),) if keywords else arguments)
        key = (name, plain_key, thread.grad_enabled, (*keywords,) if keywords else None)
        if (found := own.following.get(key)) is not None:
            return tuple(self._views(found)) if type(found) is list else self._views(found)[0]
        result = plain(self, *arguments, **keywords)
        parts = result if type(result) is tuple else (result,)
        if plain_key is not None and all(type(x) is Deferred and x._group.root is (own.root or own) for x in parts):
            own.following[key] = [x._group for x in parts] if parts is result else (result._group,)
        return result

    return method


def _integers(arguments: tuple[Any, ...]) -> Any:
    for argument in arguments:
        if type(argument) is not int:
            return None
    return arguments


def _picks(arguments: tuple[Any, ...]) -> Any:
    (key,), picks = arguments, list[Any]()
    for pick in key if type(key) is tuple else (key,):
        if type(pick) is slice:
            pick = (pick.start, pick.stop, pick.step)
            if not _PLAIN_ENDS.issuperset(map(type, pick)):
                return None
        elif not (type(pick) is int or pick is None or pick is Ellipsis):
            return None
        picks.append(pick)
    return tuple(picks)


_PLAIN_ENDS = frozenset((int, type(None)))
for _name in FOLD_SHORTCUTS:
    setattr(Deferred, _name, _of_one(_name))
for _name in ("add", "sub", "mul"):
    setattr(Deferred, f"__{_name}__", _of_two(_name))
for _name in ("chunk", "split", "unbind", "view", "reshape", "squeeze", "unsqueeze"):
    setattr(Deferred, _name, _viewing(_name, _integers))
Deferred.__getitem__ = _viewing("__getitem__", _picks)  # type: ignore[method-assign]
