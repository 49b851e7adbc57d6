"""Collectives on Python objects. They are pickled, so the ranks of a job must trust one another, as in PyTorch."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.dtypes import int64, uint8
from .._base.layout import packed
from .._core.interop import copy_of_array, peek
from .._core.tensor import Tensor, uninitialised
from .collectives import exchange
from .groups import ProcessGroup, member_of, place_of
from .letters import recv, send


def _pickled(item: Any) -> Tensor:
    return copy_of_array(np.frombuffer(pickle.dumps(item), np.uint8))


def _length(data: Tensor) -> Tensor:
    return copy_of_array(np.array(data.numel(), np.int64))


def _exchanged(group: ProcessGroup, what: str, sent: Mapping[int, Any], senders: Any) -> list[Any]:
    """What each of `senders` has sent to this rank."""
    pickles = {key: _pickled(item) for key, item in {id(item): item for item in sent.values()}.items()}
    data = {place: pickles[id(item)] for place, item in sent.items()}
    lengths = {place: uninitialised(packed(int64, ())) for place in senders}
    exchange(group, what, {place: _length(each) for place, each in data.items()}, lengths)
    received = {place: uninitialised(packed(uint8, (int(length),))) for place, length in lengths.items()}
    exchange(group, what, data, received)
    return [pickle.loads(peek(each).data) for each in received.values()]


def from_all(group: ProcessGroup, what: str, item: Any) -> list[Any]:
    places = range(group.size())
    return _exchanged(group, what, dict.fromkeys(places, item), places)


def from_root(group: ProcessGroup, what: str, item: Any, root: int = 0) -> Any:
    sent = dict.fromkeys(group._lane.others, item) if group.rank() == root else {}
    return next(iter(_exchanged(group, what, sent, () if group.rank() == root else (root,))), item)


def _require_list(op: str, name: str, items: Any, length: int) -> None:
    if not isinstance(items, list) or len(items) != length:
        raise ValueError(f"{op}: {name} must be a list of {length} items")


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Fill `object_list` with each rank's `obj`."""
    if (group := member_of("all_gather_object", group)) is not None:
        _require_list("all_gather_object", "object_list", object_list, group.size())
        object_list[:] = from_all(group, "all_gather_object", obj)


def gather_object(
    obj: Any, object_gather_list: Any = None, dst: int | None = None, group: Any = None, group_dst: int | None = None
) -> None:
    """Fill `object_gather_list` on rank `dst`, by default 0, with each rank's `obj`."""
    if (group := member_of("gather_object", group)) is None:
        return
    root = place_of("gather_object", group, "dst", 0 if dst is group_dst is None else dst, group_dst)
    what = f"gather_object to rank {group._ranks[root]}"
    if root != group.rank():
        _exchanged(group, what, {root: obj}, ())
        return
    _require_list("gather_object", "object_gather_list", object_gather_list, group.size())
    object_gather_list[:] = _exchanged(group, what, {root: obj}, range(group.size()))


def broadcast_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> None:
    """Replace the items of `object_list` by those of rank `src`, by default 0."""
    if (group := member_of("broadcast_object_list", group)) is not None:
        root = place_of("broadcast_object_list", group, "src", 0 if src is group_src is None else src, group_src)
        what = f"broadcast_object_list of {len(object_list)} from rank {group._ranks[root]}"
        object_list[:] = from_root(group, what, object_list, root)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Any = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    """Make the first item of rank `r`'s output list item `r` of the input list of rank `src`, by default 0."""
    op = "scatter_object_list"
    if (group := member_of(op, group)) is None:
        return
    root = place_of(op, group, "src", 0 if src is group_src is None else src, group_src)
    if root == group.rank():
        _require_list(op, "scatter_object_input_list", scatter_object_input_list, group.size())
    sent = dict(enumerate(scatter_object_input_list)) if root == group.rank() else {}
    scatter_object_output_list[:1] = _exchanged(group, f"{op} from rank {group._ranks[root]}", sent, (root,))


def send_object_list(
    object_list: list[Any], dst: int | None = None, group: Any = None, device: Any = None, group_dst: int | None = None
) -> None:
    data = _pickled(object_list)
    for tensor in (_length(data), data):
        send(tensor, dst, group, group_dst=group_dst)


def recv_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> int:
    """Replace the items of `object_list` by those that `send_object_list` sends. Returns the sender's rank."""
    length = uninitialised(packed(int64, ()))
    if (sender := recv(length, src, group, group_src=group_src)) >= 0:
        recv(data := uninitialised(packed(uint8, (int(length),))), sender, group)
        object_list[:] = pickle.loads(peek(data).data)
    return sender
