"""A program's calls, nested as its branches and loops are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._capture.program import Call, Value
from ..._ops.control import mark, store_row


class Block(NamedTuple):
    """The marks if, else and end round the branches; or loop, while and repeat round the test and the body."""

    opening: Call
    first: list[Call | Block]
    middle: Call
    second: list[Call | Block]
    closing: Call

    def calls(self) -> Iterator[Call]:
        for item in (*self.first, *self.second):
            yield from item.calls() if isinstance(item, Block) else [item]

    def changed(self) -> list[Value]:
        """What is written in place within it, and was not made there."""
        roots = (value.root for call in self.calls() if call.op is not store_row for value in call.written)
        return [root for root in dict.fromkeys(roots) if root.call is None or root.index < self.opening.start]

    def rows(self) -> list[Call]:
        """Those that `scan` stores at each turn."""
        return [item for item in self.second if isinstance(item, Call) and item.op is store_row]


def nested(calls: Sequence[Call]) -> list[Call | Block]:
    lists: list[list[Call | Block]] = [[]]
    marks: list[Call] = []
    for call in calls:
        if call.op is not mark:
            lists[-1].append(call)
        elif call.arguments["kind"] in ("end", "repeat"):
            second, middle, first, opening = lists.pop(), marks.pop(), lists.pop(), marks.pop()
            lists[-1].append(Block(opening, first, middle, second, call))
        else:
            marks.append(call)
            lists.append([])
    return lists[0]
