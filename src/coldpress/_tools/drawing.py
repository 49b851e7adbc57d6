"""Plans as SVG. Kernels go down the page in the order in which they run, so a long plan is only a longer page."""

from __future__ import annotations

import html
import itertools
import textwrap
from collections.abc import Iterator

from .outline import Outline, Step
from .wording import counted, in_bytes, joined, shortened

_WIDTH, _MARGIN, _LINE, _ROW, _BOX_HEIGHT, _STRIP = 1120, 16, 17, 34, 24, 64
_BOX_LEFT, _BOX_WIDTH, _RESULT_LEFT, _LINE_LEFT, _BAR_LEFT = 130, 450, 668, 866, 1044
_BAR_WIDTH = _WIDTH - _MARGIN - _BAR_LEFT
_LETTER = 7.3  # the width of one, in a monospaced font of 12 pixels
_LONGEST_ARC = 12  # rows. What comes from further up is named instead, since a backward pass would be all arcs.
_FILLS = {"": "#f1f3f5", "pointwise": "#d0ebff", "reduction": "#d3f9d8", "epilogue": "#ffe8cc", "attention": "#e5dbff"}
_RULES = (
    "text{font-family:'DejaVu Sans Mono',Menlo,Consolas,monospace;font-size:12px;fill:#212529}",
    "text.title{font-weight:bold}",
    "text.faint{fill:#6c757d}",
    ".flow{fill:none;stroke:#495057;marker-end:url(#coldpress-arrow)}",
    ".memory{fill:#74a9d8}",
    ".kernel{stroke:#868e96}",
    ".again{stroke:#c92a2a;stroke-dasharray:4 2}",
    ".op{fill:#fff;stroke:#adb5bd}",
)
_STYLE = "".join(f".coldpress {rule}" for rule in _RULES)  # in a notebook, a style applies to the whole page
_ARROW = (
    '<marker id="coldpress-arrow" markerWidth="6" markerHeight="6" refX="6" refY="3" orient="auto">'
    '<path d="M0 0L6 3L0 6z" fill="#495057"/></marker>'
)


def _text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}" text-anchor="{anchor}">{html.escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, style: str, fill: str = "none") -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{height}" rx="3" class="{style}" fill="{fill}"/>'


def _strip(steps: list[Step], top: int) -> Iterator[str]:
    fullest = max(steps, key=lambda step: step.arena_bytes)
    width, base = _WIDTH - 2 * _MARGIN, top + _LINE + _STRIP
    yield _text(
        _MARGIN,
        top + 10,
        f"arena in use over time: at most {in_bytes(fullest.arena_bytes)}, in kernel {fullest.number}",
    )
    each = width / len(steps)
    stairs = "".join(
        f"V{base - _STRIP * step.arena_bytes / fullest.arena_bytes:.1f}H{_MARGIN + each * step.number:.1f}"
        for step in steps
    )
    yield _box(_MARGIN, base - _STRIP, width, _STRIP, "", "#f8f9fa")
    yield f'<path class="memory" d="M{_MARGIN} {base}{stairs}V{base}z"/>'
    yield _text(_MARGIN, base + 14, "1", "faint")
    yield _text(_WIDTH - _MARGIN, base + 14, str(len(steps)), "faint", "end")


def _ops(step: Step, top: int) -> Iterator[str]:
    """A small box for each op of a fused kernel, while there is room."""
    left, right = _BOX_LEFT + 44.0, _BOX_LEFT + _BOX_WIDTH
    if not step.kind:
        yield _text(left + 4, top + 16, shortened(step.ops[0], 52))
        return
    remaining = len(step.ops)
    for _, same in itertools.groupby(step.ops):
        run = list(same)
        name = shortened(joined(run), 40)
        width = len(name) * _LETTER + 8
        if left + width > right - (4 if len(run) == remaining else 32):
            yield _text(left, top + 16, f"+{remaining}")
            return
        yield _box(left, top + 3, width, _BOX_HEIGHT - 6, "op") + _text(left + 4, top + 16, name)
        left, remaining = left + width + 4, remaining - len(run)


def _row(step: Step, top: int, most_bytes: int) -> Iterator[str]:
    details = f"{joined(step.ops)}\n{', '.join(step.results)}\n{step.line}\narena: {in_bytes(step.arena_bytes)}"
    reads = f"\nreads kernels {', '.join(map(str, step.sources))}" if step.sources else ""
    yield f"<g><title>{html.escape(details + reads)}</title>"
    yield _box(_BOX_LEFT, top, _BOX_WIDTH, _BOX_HEIGHT, "again" if step.recomputed else "kernel", _FILLS[step.kind])
    yield _text(_BOX_LEFT + 36, top + 16, str(step.number), "faint", "end")
    yield from _ops(step, top)
    if far := [str(source) for source in step.sources if step.number - source > _LONGEST_ARC]:
        yield _text(_BOX_LEFT + _BOX_WIDTH + 6, top + 16, shortened("\N{LEFTWARDS ARROW}" + ",".join(far), 10), "faint")
    yield _text(_RESULT_LEFT, top + 16, shortened(step.result, 26))
    yield _text(_LINE_LEFT, top + 16, step.line if len(step.line) <= 23 else "..." + step.line[-20:], "faint")
    if step.arena_bytes:
        yield _box(_BAR_LEFT, top + 6, max(_BAR_WIDTH * step.arena_bytes / most_bytes, 1), 12, "memory")
    yield "</g>"
    for rows in (step.number - source for source in step.sources):
        if rows == 1:
            yield f'<path class="flow" d="M{_BOX_LEFT + 60} {top - _ROW + _BOX_HEIGHT}V{top}"/>'
        elif rows <= _LONGEST_ARC:
            start, end, bulge = top - rows * _ROW + 17, top + 8, _BOX_LEFT - 16 - 11 * rows
            yield f'<path class="flow" d="M{_BOX_LEFT} {start}C{bulge} {start} {bulge} {end} {_BOX_LEFT} {end}"/>'


def _legend(top: int) -> Iterator[str]:
    entries = [(kind or "one op", "kernel", fill) for kind, fill in _FILLS.items()] + [("recomputed", "again", "none")]
    for left, (name, style, fill) in zip(itertools.count(_MARGIN, 120), entries):
        yield _box(left, top - 11, 18, 13, style, fill) + _text(left + 24, top, name, "faint")
    yield _text(_WIDTH - _MARGIN, top, "\N{LEFTWARDS ARROW}n: reads kernel n, far above", "faint", "end")


def draw(headline: str, outlines: list[Outline], most_rows: int) -> str:
    parts, y = [_text(_MARGIN, 24, headline, "title"), *_legend(48)], 64
    for number, outline in enumerate(outlines, 1):
        y += 2 * _LINE
        if most_rows <= 0:
            parts.append(_text(_MARGIN, y, f"... {counted(len(outlines) - number + 1, 'more plan')}", "faint"))
            break
        parts.append(_text(_MARGIN, y, outline.title(number), "title"))
        for line in (line for note in (*outline.notes, *outline.summary) for line in textwrap.wrap(note, 145)):
            y += _LINE
            parts.append(_text(_MARGIN, y, line))
        y += _LINE
        if most_bytes := max((step.arena_bytes for step in outline.steps), default=0):
            parts += _strip(outline.steps, y)
            y += _STRIP + 3 * _LINE
        for step in outline.steps[:most_rows]:
            parts += _row(step, y, most_bytes)
            y += _ROW
        if len(outline.steps) > most_rows:
            parts.append(
                _text(_BOX_LEFT, y + 10, f"... {counted(len(outline.steps) - most_rows, 'more kernel')}", "faint")
            )
        most_rows -= len(outline.steps) + 4
    height = y + 2 * _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" class="coldpress" width="{_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_WIDTH} {height}">',
            f'<style>{_STYLE}</style><defs>{_ARROW}</defs><rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
