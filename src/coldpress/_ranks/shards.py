"""Tensors that are spread over ranks by rows. Each rank has as many as the first, until they run out."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from .._base.layout import Layout
from .._base.sizes import Shape, ceil_div
from .._core.tensor import Tensor, alias
from .collectives import all_gather_into_tensor
from .engines import Engine, ReduceOp
from .groups import ProcessGroup
from .operations import Steps
from .work import Work, carved, copy, greeted, room


@dataclasses.dataclass(frozen=True)
class Shard:
    """This rank's part of a tensor of `shape`. A tensor with no dimensions counts as one row."""

    shape: Shape
    group: ProcessGroup

    @property
    def most_rows(self) -> int:
        return ceil_div((*self.shape, 1)[0], self.group.size())

    def rows(self, place: int | None = None) -> range:
        start = self.most_rows * (self.group.rank() if place is None else place)
        return range((*self.shape, 1)[0])[start : start + self.most_rows]

    def part_of(self, whole: Tensor, place: int | None = None) -> Tensor:
        rows = self.rows(place)
        return (whole if whole.ndim else whole[None])[rows.start : rows.stop]

    def own(self, given: Any) -> Any:
        """This rank's part if `given` is a whole tensor, and otherwise `given`."""
        is_whole = isinstance(given, Tensor) and given._shard is None and given.shape == self.shape
        return self.part_of(given) if is_whole else given

    def marked(self, part: Tensor) -> Tensor:
        result = alias(part, ShardedTensor)
        result._shard = self
        return result

    def everyones(self, tensor: Tensor) -> Tensor:
        """Each rank's `tensor`, stacked."""
        all_gather_into_tensor(stacked := tensor.new_empty((self.group.size(), *tensor.shape)), tensor, self.group)
        return stacked


class ShardedTensor(Tensor):
    """This rank's rows of a larger tensor. Ops see only those rows."""

    __module__ = "coldpress.distributed.fsdp"

    def full_tensor(self) -> Tensor:
        """The whole tensor, off the tape. Every rank must call it."""
        return gathered([self._shard], [alias(self)])[0]

    def to_local(self) -> Tensor:
        return alias(self)

    def detach(self) -> Tensor:
        return self._shard.marked(self)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        result = super().__deepcopy__(memo)
        result._shard = self._shard
        return result


def _slots(data: Tensor, shards: Sequence[Shard], likes: Sequence[Layout], place: int) -> list[Tensor]:
    """Where a rank's parts lie in a message that has equal room for every rank's. What is left over comes last."""
    size = data.numel() // shards[0].group.size()
    layouts = [like.packed((len(shard.rows(place)), *shard.shape[1:])) for shard, like in zip(shards, likes)]
    left = size - sum(layout.numel for layout in layouts)
    return carved(data, [*layouts, likes[0].packed((left,))], place * size * data.itemsize)


def _most_elements(shards: Sequence[Shard], likes: Sequence[Layout]) -> int:
    return sum(like.packed((shard.most_rows, *shard.shape[1:])).numel for shard, like in zip(shards, likes))


def gathered(shards: Sequence[Shard], parts: Sequence[Tensor], name: str = "a tensor") -> list[Tensor]:
    """The whole tensors. The parts have one dtype."""
    group, likes = shards[0].group, [part._layout.packed(shard.shape) for shard, part in zip(shards, parts)]
    size = _most_elements(shards, likes)
    what = f"the gathering of {name} ({size:,} {likes[0].dtype._name} from each)"
    messages: list[Tensor] = []

    def begin(engine: Engine, inputs: Sequence[Tensor]) -> tuple[Steps, list[Tensor]]:
        messages.append(data := room(engine, likes[0].dtype, size * group.size()))
        *slots, spare = _slots(data, shards, likes, group.rank())
        copy(0.0, spare)
        for source, slot in zip(inputs, slots):
            copy(source, slot)
        return greeted(group._lane, what, engine.all_gather(group._lane, data)), []

    def unpack(outputs: Sequence[Tensor]) -> None:
        data = messages.pop()
        for place in range(group.size()):
            for shard, slot, whole in zip(shards, _slots(data, shards, likes, place), outputs):
                copy(slot, shard.part_of(whole, place))

    return Work(group, group._lane, what, begin, parts)._as_new(likes, unpack)


def averaged_parts(
    shards: Sequence[Shard], likes: Sequence[Layout], grads: Sequence[Tensor | None], name: str
) -> tuple[list[Tensor], Tensor]:
    """This rank's parts of the ranks' mean gradients, in `likes`' one dtype; and for each, zero if no rank had it."""
    group, has = shards[0].group, [grad is not None for grad in grads]
    size = _most_elements(shards, likes) + len(grads)
    what = f"the averaging of the gradients of {name} ({size:,} {likes[0].dtype._name} for each)"
    own = [like.packed((len(shard.rows()), *shard.shape[1:])) for shard, like in zip(shards, likes)]

    def begin(engine: Engine, inputs: Sequence[Tensor]) -> tuple[Steps, list[Tensor]]:
        data, given = room(engine, likes[0].dtype, size * group.size()), iter(inputs)
        wholes = [next(given) if is_there else None for is_there in has]
        for place in range(group.size()):
            *slots, flags = _slots(data, shards, likes, place)
            copy(1.0, flags)
            for number, (shard, whole, slot) in enumerate(zip(shards, wholes, slots)):
                copy(0.0 if whole is None else shard.part_of(whole, place), slot)
                if whole is None:
                    copy(0.0, flags[number])
        *slots, flags = _slots(data, shards, likes, group.rank())
        steps = greeted(group._lane, what, engine.reduce_scatter(group._lane, data, ReduceOp.AVG))
        return steps, [*slots, flags[: len(has)]]

    present = [grad for grad in grads if grad is not None]
    work = Work(
        group, group._lane, what, begin, present, device=likes[0].device, reduction=(likes[0].dtype, ReduceOp.AVG)
    )
    *parts, flags = work._as_new([*own, likes[0].packed((len(has),))])
    return parts, flags
