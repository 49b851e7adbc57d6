"""A model's layers as a picture. Data flows down the page."""

from __future__ import annotations

import collections
import html
import json
from pathlib import Path

from .._base.files import write_atomically
from .._formats.errors import InputError
from .._tools.wording import printable, shortened
from .inspecting import Report, Row, shown_shapes

_WIDTH, _HEIGHT, _GAP, _MARGIN, _LETTERS = 220, 40, 24, 16, 28


def _fill(row: Row) -> str:
    if not row.is_supported:
        return "#ffc9c9"
    return "#d3f9d8" if row.operator == "input" else "#d0ebff" if row.parameters else "#f1f3f5"


def _labels(row: Row) -> tuple[str, str]:
    return printable(row.name), printable(f"{row.operator}  {shown_shapes(row)}")


def _places(rows: list[Row]) -> list[tuple[int, int]]:
    """A layer goes below all that it reads, and as nearly under the last of them as there is room."""
    places: list[tuple[int, int]] = []
    taken: dict[int, set[int]] = collections.defaultdict(set)
    for row in rows:
        level = max((places[source][1] + 1 for source in row.sources), default=0)
        column = min((places[source][0] for source in row.sources if places[source][1] == level - 1), default=0)
        while column in taken[level]:
            column += 1
        taken[level].add(column)
        places.append((column, level))
    return [(_MARGIN + column * (_WIDTH + _GAP) + _GAP, _MARGIN + level * (_HEIGHT + _GAP)) for column, level in places]


def _svg(rows: list[Row]) -> str:
    places, edges, boxes = _places(rows), [], []
    for row, (x, y) in zip(rows, places):
        for left, top in (places[source] for source in row.sources):
            if left == x and y - top > _HEIGHT + _GAP:  # round the layers in between
                edges.append(f"M{x} {top + _HEIGHT // 2}h-{_GAP // 2}V{y + _HEIGHT // 2}H{x}")
            else:
                start, end = left + _WIDTH // 2, x + _WIDTH // 2
                edges.append(f"M{start} {top + _HEIGHT}V{y - _GAP}C{start} {y - 8} {end} {y - 16} {end} {y}")
        name, detail = _labels(row)
        boxes.append(
            f"<g><title>{html.escape(name)}\n{html.escape(detail)}</title>"
            f'<rect x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="4" fill="{_fill(row)}" stroke="#868e96"/>'
            f'<text x="{x + 8}" y="{y + 16}" font-weight="bold">{html.escape(shortened(name, _LETTERS))}</text>'
            f'<text x="{x + 8}" y="{y + 32}">{html.escape(shortened(detail, _LETTERS))}</text></g>'
        )
    width, height = (
        max((place[axis] for place in places), default=0) + size + _MARGIN
        for axis, size in enumerate((_WIDTH, _HEIGHT))
    )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"',
        '  font-family="monospace" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        *(f'<path d="{edge}" fill="none" stroke="#495057"/>' for edge in edges),
        *boxes,
        "</svg>\n",
    ]
    return "\n".join(lines)


def _dot(rows: list[Row]) -> str:
    lines = ["digraph model {", "  node [shape=box, style=filled];"]
    for number, row in enumerate(rows):
        label = json.dumps("\n".join(_labels(row)), ensure_ascii=False)
        lines += [
            f'  {number} [label={label}, fillcolor="{_fill(row)}"];',
            *(f"  {n} -> {number};" for n in row.sources),
        ]
    return "\n".join([*lines, "}\n"])


def draw(report: Report, path: Path) -> None:
    write = {".svg": _svg, ".dot": _dot}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{path} must end in .svg, or in .dot for Graphviz")
    write_atomically(path, write(report.rows).encode())
