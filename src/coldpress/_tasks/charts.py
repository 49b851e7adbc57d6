"""The report's charts, as SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape

from .task import Array, Record

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 460, 280, 56, 14, 30, 38
_COLOURS = {"train": "#8a94a6", "validation": "#2f7de1"}
_MOST_POINTS = 1000


class _Axis:
    def __init__(self, values: Sequence[float], start: float, end: float, least_step: float = 0) -> None:
        low, high = min(values), max(values)
        rough = max((high - low) / 5 or abs(high) / 10 or 1, least_step, abs(high) * 1e-9)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
        first = math.floor(low / step)
        self.ticks = [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
        self.start, self.end = start, end

    def __call__(self, value: float) -> str:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return f"{self.start + share * (self.end - self.start):.1f}"


def _axes(xs: Sequence[float], ys: Sequence[float], least_step: float = 0) -> tuple[_Axis, _Axis]:
    return _Axis(xs, _LEFT, _WIDTH - _RIGHT, least_step), _Axis(ys, _HEIGHT - _BOTTOM, _TOP)


def _chart(x: _Axis, y: _Axis, across: str, up: str, marks: str) -> str:
    grid = "".join(
        f'<path class="grid" d="M{x.start} {y(tick)}H{x.end}"/>'
        f'<text x="{x.start - 6}" y="{y(tick)}" dy="4" text-anchor="end">{tick:.4g}</text>'
        for tick in y.ticks
    )
    ticks = "".join(
        f'<text x="{x(tick)}" y="{y.start + 16}" text-anchor="middle">{tick:.4g}</text>' for tick in x.ticks
    )
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(up)} against {across}">{grid}{ticks}'
        f'<text x="{_LEFT}" y="16" font-weight="bold">{escape(up)}</text>'
        f'<text x="{(x.start + x.end) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">{across}</text>{marks}</svg>'
    )


def curves(metric: str, epochs: Sequence[Record], best: int) -> str:
    """A metric by epoch, with a dot at the one whose weights are kept."""
    lines = {
        part: [each[f"{part}_{metric}"] for each in epochs] for part in _COLOURS if f"{part}_{metric}" in epochs[0]
    }
    x, y = _axes([1, len(epochs)], [value for line in lines.values() for value in line], least_step=1)
    marks = ""
    for place, (part, line) in enumerate(reversed(lines.items())):
        points = " ".join(f"{x(number)},{y(value)}" for number, value in enumerate(line, 1))
        marks += f'<polyline points="{points}" fill="none" stroke="{_COLOURS[part]}" stroke-width="2"/>'
        marks += f'<text x="{x.end - 80 * place}" y="16" text-anchor="end" style="fill: {_COLOURS[part]}">{part}</text>'
    marks += f'<circle cx="{x(best)}" cy="{y(lines["validation"][best - 1])}" r="4" fill="{_COLOURS["validation"]}"/>'
    return _chart(x, y, "epoch", metric.replace("_", " "), marks)


def scatter(points: Array) -> str:
    shown = points[:: -(-len(points) // _MOST_POINTS)].tolist()
    values = [value for point in shown for value in point]
    x, y = _axes(values, values)
    marks = f'<path class="grid" d="M{x.start} {y.start}L{x.end} {y.end}"/>'
    marks += "".join(f'<circle cx="{x(a)}" cy="{y(b)}" r="2.5" fill="#2f7de199"/>' for a, b in shown)
    return _chart(x, y, "truth", "answer", marks)
