"""`coldpress.explain`."""

from __future__ import annotations

import collections
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

from .._base import trees
from .._base.files import write_atomically
from .._base.frames import users_line
from .._compiler.checking import checked
from .._compiler.compiled import RETURNED, compile_function
from .._compiler.history import History, Pending, _Sighting
from .._compiler.plan import Plan
from .._compiler.trie import Entry
from .._core.state import changed, thread
from .._core.storage import Storage
from .._core.tensor import Tensor
from .differences import why_again
from .drawing import draw
from .outline import Outline, Step, outline_of
from .wording import columns, counted, in_bytes, joined, place, printable, shortened

_FIRST_STEPS, _LAST_STEPS, _MOST_PLANS, _MOST_SPLITS, _OPS_WIDTH = 14, 6, 4, 8, 48  # in the short text
_ROWS_IN_A_FILE, _ROWS_IN_A_NOTEBOOK = 2000, 120


class Explanation:
    """What `explain` found. `str` gives the text that it printed, and `result` is what the function returned."""

    def __init__(self, name: str, result: Any, outlines: list[Outline], splits: dict[tuple[str, str], int]) -> None:
        self.result, self._name, self._outlines, self._splits = result, name, outlines, splits

    @property
    def text(self) -> str:
        return self._text(False)

    @property
    def full_text(self) -> str:
        """With nothing left out."""
        return self._text(True)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Explanation: {self._headline()}>"

    def save_svg(self, path: str | os.PathLike[str]) -> None:
        """Draw each plan's kernels, what flows between them, and the arena's use over time."""
        write_atomically(path, draw(self._headline(), self._outlines, _ROWS_IN_A_FILE).encode())

    def _repr_svg_(self) -> str:
        return draw(self._headline(), self._outlines, _ROWS_IN_A_NOTEBOOK)

    def _headline(self) -> str:
        runs = sum(outline.runs for outline in self._outlines)
        if not runs:
            return f"{self._name} was called once, and recorded no ops."
        distinct = f" ({len(self._outlines):,} different)" if runs > len(self._outlines) else ""
        return f"{self._name} was called once, and ran as {counted(runs, 'plan')}{distinct}."

    def _text(self, whole: bool) -> str:
        splits = [
            f"It was split at {line}{f', {count:,} times' * (count > 1)}: {reason}."
            for (reason, line), count in self._splits.items()
        ]
        if not whole and len(splits) > _MOST_SPLITS:
            splits[_MOST_SPLITS:] = [f"It was split at {counted(len(splits) - _MOST_SPLITS, 'more place')}."]
        lines = [self._headline(), *splits]
        shown = self._outlines if whole else self._outlines[:_MOST_PLANS]
        for number, outline in enumerate(shown, 1):
            body = [*outline.notes, *outline.summary, *_listing(outline.steps, whole)]
            lines += ["", outline.title(number), *(f"  {line}" for line in body)]
        if left_out := len(self._outlines) - len(shown):
            lines += ["", f"... {counted(left_out, 'more plan')}; `full_text` has everything"]
        return "\n".join(lines)


def _listing(steps: list[Step], whole: bool) -> list[str]:
    left_out = 0 if whole or len(steps) <= _FIRST_STEPS + _LAST_STEPS + 4 else len(steps) - _FIRST_STEPS - _LAST_STEPS
    rows = [
        (
            str(step.number),
            joined(step.ops) if whole else shortened(joined(step.ops), _OPS_WIDTH),
            ", ".join(filter(None, (step.kind, "recomputed" * step.recomputed))),
            step.result,
            in_bytes(step.arena_bytes),
            step.line,
        )
        for step in (steps[:_FIRST_STEPS] + steps[-_LAST_STEPS:] if left_out else steps)
    ]
    lines = columns([("#", "ops", "kind", "result", "arena", "line"), *rows], "><<<><") if rows else []
    if left_out:
        lines.insert(1 + _FIRST_STEPS, f"... {left_out:,} more kernels; `full_text` has everything")
    return lines


class _Watcher:
    """Makes sure that each record has a plan and outlines it. The record then runs as it would have."""

    def __init__(self, arguments: Any) -> None:
        self.outer = thread.watcher
        self.changing = weakref.WeakSet[Storage](x._storage for x in trees.leaves(arguments) if isinstance(x, Tensor))
        self.outlines: dict[tuple[Entry, bytes], Outline] = {}
        self.splits: collections.Counter[tuple[str, str]] = collections.Counter()

    def run(self, history: History, pending: Pending, reason: str) -> None:
        if reason != RETURNED:
            self.splits[reason, place(users_line())] += 1
        key = pending.last, pending.live
        if key in self.outlines:
            self.outlines[key].runs += 1
        else:
            self.outlines[key] = self._outline(history, pending)
        if self.outer is not None:
            self.outer.run(history, pending, reason)
        elif history.checks:
            checked(pending, history.run)
        else:
            history.run(pending)
        self.changing.update(filter(None, pending.created))

    def _outline(self, history: History, pending: Pending) -> Outline:
        last, live = pending.last, pending.live
        found = last.plans.get(live)
        why = why_again(last, live, found is None, not self.outlines, {end for end, _ in self.outlines})
        if found is None and not pending.written():
            # With no earlier call to compare with, the arguments would be taken for weights.
            changing = {slot for storage, (slot, _, _) in pending.existing.items() if storage in self.changing}
            steady = {slot: held for slot, held in pending.contents().items() if slot not in changing}
            last.plans[live] = _Sighting(0, steady)
        plan = history.plan_for(pending, insist=True)
        assert plan is not None
        outline = outline_of(last, history.with_graph(plan, pending))
        if plan is found:
            outline.notes.append("reused from an earlier call")
        elif type(found) is Plan:
            why = "two Python numbers that were equal, and so shared their work, now differ"
        if why is not None:
            outline.notes.append(f"compiled again{' at that call' * (plan is found)}: {why}")
        return outline


def _is_compiled(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    calls = (function, type(function).__call__, getattr(function, "_compiled_call", None))
    return any(hasattr(call, "_history") for call in calls)


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Call a function or a module once, compiled, and print its plans: their kernels, fusions and memory.

    The call is real: a training step trains. The text also says why the call was split into several plans, and, if
    `fn` is compiled and has been called before, why it was compiled again.
    """
    if not callable(fn):
        raise TypeError(f"explain: expected a function or a module, not {type(fn).__name__}")
    if thread.mode is not None and thread.mode is not thread.watcher:
        raise RuntimeError("explain: it cannot be used inside a compiled function or vmap; call it from outside")
    watcher = _Watcher((args, kwargs))
    compiled = fn if _is_compiled(fn) else compile_function(functools.partial(fn))
    with changed(watcher=watcher, mode=None):
        result = compiled(*args, **kwargs)
    name = printable(str(getattr(fn, "__name__", type(fn).__name__)))
    explanation = Explanation(name, result, list(watcher.outlines.values()), watcher.splits)
    print(explanation)
    return explanation
