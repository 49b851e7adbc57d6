"""Collectives on tensors. With `async_op`, each returns a `Work` at once. On a rank outside `group` they do nothing."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import Any

from .._base.sizes import integers
from .._core.tensor import Tensor
from .._ops.expose import require_tensor
from .engines import Engine, ReduceOp
from .errors import DistError
from .groups import ProcessGroup, member_of, place_of, seconds_of
from .lanes import Lane
from .operations import Steps
from .work import Begin, Work, carved, copy, greeted, raw, room, run_now, staged, summary

_BITWISE, _ORDERING = (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR), (ReduceOp.MIN, ReduceOp.MAX)


def _run(
    group: ProcessGroup,
    what: str,
    begin: Begin,
    inputs: Sequence[Tensor],
    targets: Sequence[Tensor],
    async_op: bool,
    op: ReduceOp | None = None,
) -> Work | None:
    if len(devices := {str(tensor.device) for tensor in (*inputs, *targets)}) > 1:
        raise RuntimeError(f"{what}: the tensors must be on one device, not on {' and '.join(sorted(devices))}")
    for target in targets:
        if target._layout.may_repeat():
            raise RuntimeError(f"{what}: several elements of the result share their memory; clone() it first")
    work = Work(group, group._lane, what, begin, inputs, targets, reduction=op and (inputs[0].dtype, op))
    if not async_op:
        work.wait()
    return work if async_op else None


def _reduction(name: str, op: Any, tensor: Tensor) -> str:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp, not {type(op).__name__}")
    dtype = tensor.dtype
    if op in (_BITWISE + _ORDERING * dtype.is_complex if dtype._inexact else (ReduceOp.AVG,)):
        raise ValueError(f"{name}: ReduceOp.{op.name} is not defined for {dtype}")
    return f"{name}({op.name})"


def _one_for_each(name: str, argument: str, tensors: Any, group: ProcessGroup, like: Tensor | None) -> list[Tensor]:
    """If `like` is given, they must all have its dtype and shape."""
    if not isinstance(tensors, (list, tuple)) or len(tensors) != group.size():
        raise ValueError(f"{name}: {argument} must be a list of {group.size()} tensors, one for each rank")
    for tensor in tensors:
        require_tensor(name, argument, tensor)
        if like is not None and (tensor.dtype, tensor.shape) != (like.dtype, like.shape):
            raise ValueError(f"{name}: each tensor of {argument} must be {summary(like)}, not {summary(tensor)}")
    return list(tensors)


def _require_whole(name: str, whole: Tensor, part: Tensor, group: ProcessGroup) -> None:
    require_tensor(name, "each tensor", whole)
    if whole.dtype is not part.dtype or whole.numel() != part.numel() * group.size():
        raise ValueError(f"{name}: {summary(whole)} cannot be cut into {group.size()} parts of {summary(part)}")


def _part(data: Tensor, like: Tensor, place: int) -> Tensor:
    return carved(data, [like._layout.packed()], place * like.nbytes)[0]


def _reduce(group: ProcessGroup, what: str, tensor: Tensor, op: ReduceOp, targets: list[Tensor], async_op: bool) -> Any:
    def begin(engine: Engine, inputs: Sequence[Tensor]) -> tuple[Steps, list[Tensor]]:
        data = staged(engine, inputs[0])
        return greeted(group._lane, what, engine.all_reduce(group._lane, data, op)), [data]

    return _run(group, what, begin, [tensor], targets, async_op, op)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Work | None:
    """Replace `tensor` by the combination of all the ranks'. Every rank gets the same bits."""
    if (group := member_of("all_reduce", group)) is None:
        return None
    what = f"{_reduction('all_reduce', op, require_tensor('all_reduce', 'tensor', tensor))} of {summary(tensor)}"
    return _reduce(group, what, tensor, op, [tensor], async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """`all_reduce`, where only `dst`'s tensor changes."""
    if (group := member_of("reduce", group)) is None:
        return None
    root, name = place_of("reduce", group, "dst", dst, group_dst), "reduce"
    what = f"{_reduction(name, op, require_tensor(name, 'tensor', tensor))} of {summary(tensor)}"
    targets = [tensor] if root == group.rank() else []
    return _reduce(group, f"{what} to rank {group._ranks[root]}", tensor, op, targets, async_op)


def broadcast_many(group: ProcessGroup, what: str, tensors: Sequence[Tensor], root: int, async_op: bool = False) -> Any:
    """Tensors of any dtypes, as one message. `root` is a place."""
    layouts, is_root = [tensor._layout.packed() for tensor in tensors], root == group.rank()

    def begin(engine: Engine, inputs: Sequence[Tensor]) -> tuple[Steps, list[Tensor]]:
        flat, parts = raw(engine, layouts)
        for tensor, part in zip(inputs, parts):
            copy(tensor, part)
        text = what if len(layouts) == 1 else f"{what} ({flat.numel():,} bytes)"
        return greeted(group._lane, text, engine.broadcast(group._lane, flat, root)), parts

    return _run(group, what, begin, tensors if is_root else (), () if is_root else tensors, async_op)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Any = None, async_op: bool = False, group_src: int | None = None
) -> Work | None:
    """Replace `tensor` by rank `src`'s."""
    if (group := member_of("broadcast", group)) is None:
        return None
    root = place_of("broadcast", group, "src", src, group_src)
    what = f"broadcast of {summary(require_tensor('broadcast', 'tensor', tensor))} from rank {group._ranks[root]}"
    return broadcast_many(group, what, [tensor], root, async_op)


def _gather_all(group: ProcessGroup, tensor: Tensor, targets: list[Tensor], async_op: bool) -> Work | None:
    what, layouts = f"all_gather of {summary(tensor)}", [target._layout.packed() for target in targets]

    def begin(engine: Engine, inputs: Sequence[Tensor]) -> tuple[Steps, list[Tensor]]:
        data = room(engine, inputs[0].dtype, group.size() * inputs[0].numel())
        copy(inputs[0], _part(data, inputs[0], group.rank()))
        return greeted(group._lane, what, engine.all_gather(group._lane, data)), carved(data, layouts)

    return _run(group, what, begin, [tensor], targets, async_op)


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> Work | None:
    """Fill `tensor_list` with each rank's `tensor`. Their shapes may differ, if the list has them right."""
    if (group := member_of("all_gather", group)) is None:
        return None
    targets = _one_for_each("all_gather", "tensor_list", tensor_list, group, None)
    if summary(targets[group.rank()]) != summary(require_tensor("all_gather", "tensor", tensor)):
        raise ValueError(f"all_gather: tensor_list has {summary(targets[group.rank()])} for a {summary(tensor)}")
    if len(set(map(summary, targets))) == 1:
        return _gather_all(group, tensor, targets, async_op)
    what = f"all_gather of {', '.join(map(summary, targets))}"
    return exchange(group, what, dict.fromkeys(range(group.size()), tensor), dict(enumerate(targets)), async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Fill `output_tensor` with the ranks' inputs, joined or stacked along the first dimension."""
    name = "all_gather_into_tensor"
    if (group := member_of(name, group)) is None:
        return None
    _require_whole(name, output_tensor, require_tensor(name, "input_tensor", input_tensor), group)
    return _gather_all(group, input_tensor, [output_tensor], async_op)


def _scatter_sums(group: ProcessGroup, output: Tensor, inputs: list[Tensor], op: ReduceOp, async_op: bool) -> Any:
    what = f"{_reduction('reduce_scatter', op, output)} into {summary(output)}"

    def begin(engine: Engine, inputs: Sequence[Tensor]) -> tuple[Steps, list[Tensor]]:
        data = room(engine, output.dtype, group.size() * output.numel())
        for tensor, part in zip(inputs, carved(data, [tensor._layout.packed() for tensor in inputs])):
            copy(tensor, part)
        steps = greeted(group._lane, what, engine.reduce_scatter(group._lane, data, op))
        return steps, [_part(data, output, group.rank())]

    return _run(group, what, begin, inputs, [output], async_op, op)


def reduce_scatter(
    output: Tensor, input_list: list[Tensor], op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Fill rank `r`'s `output` with the combination of all the ranks' `input_list[r]`."""
    name = "reduce_scatter"
    if (group := member_of(name, group)) is None:
        return None
    inputs = _one_for_each(name, "input_list", input_list, group, require_tensor(name, "output", output))
    return _scatter_sums(group, output, inputs, op, async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """`reduce_scatter`, of an input that is cut into equal parts along its first dimension."""
    name = "reduce_scatter_tensor"
    if (group := member_of(name, group)) is None:
        return None
    _require_whole(name, input, require_tensor(name, "output", output), group)
    return _scatter_sums(group, output, [input], op, async_op)


def _checked(lane: Lane, what: str, sent: dict[int, Tensor], received: dict[int, Tensor], moving: Steps) -> Steps:
    """Only the two ends know how much should pass between them, so a second greeting spreads their verdicts."""
    coming = yield from lane.greet(what, {place: sent[place].nbytes if place in sent else 0 for place in lane.others})
    verdict = what
    for place, size in coming.items():
        if size != (expected := received[place].nbytes if place in received else 0):
            verdict = f"{what}, expecting {expected:,} bytes from rank {lane.ranks[place]}, which sends {size:,}"
    yield from lane.greet(verdict)
    if verdict != what:  # every rank has the same complaint
        raise DistError(verdict)
    yield from moving


def exchange(
    group: ProcessGroup, what: str, sent: dict[int, Tensor], received: dict[int, Tensor], async_op: bool = False
) -> Work | None:
    """Each mapping is by the other rank's place, which may be this rank's own."""
    own, sources = group.rank(), list({id(tensor): tensor for tensor in sent.values()}.values())
    if own in sent and (sent[own].dtype, sent[own].numel()) != (received[own].dtype, received[own].numel()):
        raise ValueError(f"{what}: this rank sends itself {summary(sent[own])}, but expects {summary(received[own])}")

    def begin(engine: Engine, inputs: Sequence[Tensor]) -> tuple[Steps, list[Tensor]]:
        copies = {id(source): staged(engine, tensor) for source, tensor in zip(sources, inputs)}
        going = {place: copies[id(tensor)] for place, tensor in sent.items()}
        coming = {place: room(engine, x.dtype, *x.shape) for place, x in received.items() if place != own}
        kept = {own: _part(going.pop(own), received[own], 0)} if own in going else {}
        steps = _checked(group._lane, what, going, coming, engine.exchange(group._lane, going, coming))
        return steps, [*map((coming | kept).__getitem__, received)]

    return _run(group, what, begin, sources, list(received.values()), async_op)


def _at_root(name: str, argument: str, tensors: Any, group: ProcessGroup, root: int, like: Tensor) -> dict[int, Tensor]:
    if root == group.rank():
        return dict(enumerate(_one_for_each(name, argument, tensors, group, like)))
    if tensors:
        raise ValueError(f"{name}: only rank {group._ranks[root]} may give {argument}")
    return {}


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fill `gather_list` on rank `dst`, by default 0, with each rank's `tensor`."""
    if (group := member_of("gather", group)) is None:
        return None
    root = place_of("gather", group, "dst", 0 if dst is group_dst is None else dst, group_dst)
    what = f"gather of {summary(require_tensor('gather', 'tensor', tensor))} to rank {group._ranks[root]}"
    return exchange(
        group, what, {root: tensor}, _at_root("gather", "gather_list", gather_list, group, root, tensor), async_op
    )


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Fill rank `r`'s `tensor` with `scatter_list[r]` of rank `src`, by default 0."""
    if (group := member_of("scatter", group)) is None:
        return None
    root = place_of("scatter", group, "src", 0 if src is group_src is None else src, group_src)
    what = f"scatter of {summary(require_tensor('scatter', 'tensor', tensor))} from rank {group._ranks[root]}"
    sent = _at_root("scatter", "scatter_list", scatter_list, group, root, tensor)
    return exchange(group, what, sent, {root: tensor}, async_op)


def all_to_all(
    output_tensor_list: list[Tensor], input_tensor_list: list[Tensor], group: Any = None, async_op: bool = False
) -> Work | None:
    """Rank `r`'s output `s` is filled with rank `s`'s input `r`."""
    if (group := member_of("all_to_all", group)) is None:
        return None
    outputs = _one_for_each("all_to_all", "output_tensor_list", output_tensor_list, group, None)
    inputs = _one_for_each("all_to_all", "input_tensor_list", input_tensor_list, group, None)
    if len(kinds := {tensor.dtype for tensor in (*inputs, *outputs)}) > 1:
        raise ValueError(f"all_to_all: the tensors must have one dtype, not {' and '.join(sorted(map(str, kinds)))}")
    what = f"all_to_all of {inputs[0].dtype._name}"
    return exchange(group, what, dict(enumerate(inputs)), dict(enumerate(outputs)), async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all`, of tensors that are cut along their first dimension, by default equally."""
    name = "all_to_all_single"
    if (group := member_of(name, group)) is None:
        return None

    def cut(tensor: Tensor, sizes: Sequence[int] | None) -> list[Tensor]:
        if not sizes and len(require_tensor(name, "each tensor", tensor)) % group.size():
            raise ValueError(f"{name}: {summary(tensor)} cannot be cut equally among {group.size()} ranks")
        rows = integers(name, "the split sizes", sizes or [len(tensor) // group.size()] * group.size())
        return list(tensor.data.split(rows))

    return all_to_all(cut(output, output_split_sizes), cut(input, input_split_sizes), group, async_op)


def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None, timeout: Any = None) -> Work | None:
    """Wait until every rank has called it."""
    if (group := member_of("barrier", group)) is None:
        return None
    seconds = None if timeout is None else seconds_of("barrier", timeout)
    work = Work(group, group._lane, "barrier", lambda *_: (greeted(group._lane, "barrier"), ()), timeout=seconds)
    if async_op:
        return work
    work.wait()
    run_now()
    return None


def monitored_barrier(
    group: Any = None, timeout: datetime.timedelta | None = None, wait_all_ranks: bool = False
) -> None:
    """The same as `barrier`, since every collective names the ranks that do not come."""
    barrier(group, timeout=datetime.timedelta(seconds=timeout) if isinstance(timeout, (int, float)) else timeout)
