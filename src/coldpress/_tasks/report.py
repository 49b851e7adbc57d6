"""A run's report: one HTML file with no script, which needs nothing beside it."""

from __future__ import annotations

import base64
import collections
import io
from collections.abc import Iterable, Sequence
from html import escape

from PIL import Image

from .charts import curves, scatter
from .task import Record, Score
from .wording import measure

_MOST_CLASSES, _MOST_SKIPS, _MOST_CHARACTERS = 30, 100, 600
_THUMBNAIL, _SAMPLE = 128, 384
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --faint: #667085; --line: #d9dee7; --paper: #fff; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --faint: #98a2b3; --line: #39414f; --paper: #14181f; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); margin: 2em auto;
  max-width: 62em; padding: 0 1em; overflow-wrap: anywhere; }
h1 { margin-bottom: 0; } h2 { margin-top: 1.8em; font-size: 1.15em; } p, small, figcaption { color: var(--faint); }
.row { display: flex; flex-wrap: wrap; gap: 1em; } .wide { overflow-x: auto; }
.card { border: 1px solid var(--line); border-radius: 8px; padding: .6em 1.1em; }
.card b { display: block; font-size: 1.7em; }
table { border-collapse: collapse; } td, th { padding: .25em .6em; text-align: left; vertical-align: top; }
.list tr { border-bottom: 1px solid var(--line); } .list td + td, th { overflow-wrap: normal; }
.matrix td { text-align: right; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
.matrix th { font-weight: normal; white-space: nowrap; max-width: 14em; overflow: hidden; text-overflow: ellipsis; }
.matrix thead th { vertical-align: bottom; text-align: right; }
.matrix thead span { writing-mode: vertical-rl; rotate: 180deg; max-height: 10em; overflow: hidden; }
figure { margin: 0; font-size: .85em; } .mistake { width: 128px; }
.mistake img { width: 128px; height: 128px; object-fit: contain; } img { max-width: 100%; }
pre { white-space: pre-wrap; border-left: 3px solid var(--line); padding-left: 1em; }
svg { width: 450px; max-width: 100%; font-size: 12px; } svg text { fill: var(--faint); }
svg .grid { stroke: var(--line); }
"""


def _shown(example: str | Image.Image, size: int) -> str:
    if isinstance(example, str):
        return escape(example[:_MOST_CHARACTERS] + "…" * (len(example) > _MOST_CHARACTERS))
    picture, file = example.convert("RGB"), io.BytesIO()
    picture.thumbnail((size, size))
    kind = "png" if max(picture.size) <= 64 else "jpeg"
    picture.save(file, kind, quality=85)
    return f'<img alt="" src="data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}">'


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Of cells that are already HTML."""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<table class="list"><tr>{"".join(f"<th>{cell}</th>" for cell in head)}</tr>{body}</table>'


def _confusion(score: Score) -> str:
    totals: collections.Counter[int] = collections.Counter()
    errors: collections.Counter[int] = collections.Counter()
    for (truth, answer), count in score.confusion.items():
        totals[truth] += count
        errors.update(dict.fromkeys((truth, answer), count * (truth != answer)))
    shown = sorted(number for number, _ in errors.most_common(_MOST_CLASSES))
    rows = []
    for truth in shown:
        cells = []
        for answer in shown:
            count = score.confusion.get((truth, answer), 0)
            colour, depth = "46 160 100" if truth == answer else "225 80 70", (count / max(totals[truth], 1)) ** 0.5
            cells.append(f'<td style="background: rgb({colour} / {0.7 * depth:.2f})">{count or ""}</td>')
        right = f"{score.confusion.get((truth, truth), 0) / totals[truth]:.0%}" if totals[truth] else ""
        rows.append(f"<tr><th>{escape(score.classes[truth])}</th>{''.join(cells)}<td>{right}</td></tr>")
    head = "".join(f"<th><span>{escape(score.classes[number])}</span></th>" for number in shown)
    some = f" These are the {len(shown)} most confused of {len(errors):,} classes." * (len(errors) > len(shown))
    return (
        f"<h2>Confusion matrix</h2><p>A row is the true class, and a column is the model's answer.{some}</p>"
        f'<div class="wide"><table class="matrix"><thead><tr><th></th>{head}<th>right</th></tr></thead>'
        f"{''.join(rows)}</table></div>"
    )


def _mistakes(score: Score) -> str:
    if isinstance(score.mistakes[0].example, str):
        rows = ([_shown(cell, _THUMBNAIL) for cell in mistake] for mistake in score.mistakes)
        return f"<h2>Worst mistakes</h2>{_table(('Example', 'Truth', 'Answer'), rows)}"
    figures = (
        f'<figure class="mistake">{_shown(example, _THUMBNAIL)}'
        f"<figcaption>is <b>{escape(truth)}</b><br>said {escape(answer)}</figcaption></figure>"
        for example, truth, answer in score.mistakes
    )
    return f'<h2>Worst mistakes</h2><p>Look for wrong labels here.</p><div class="row">{"".join(figures)}</div>'


def _test_sections(score: Score) -> Iterable[str]:
    if score.confusion:
        yield _confusion(score)
    if score.points is not None:
        yield f"<h2>Answers against the truth</h2>{scatter(score.points)}"
    if score.mistakes:
        yield _mistakes(score)
    if score.samples:
        shown = (
            f"<pre>{escape(each)}</pre>" if isinstance(each, str) else _shown(each, _SAMPLE) for each in score.samples
        )
        yield f'<h2>Samples</h2><div class="row">{"".join(shown)}</div>'


def report_page(
    title: str, config: Record, metrics: Record, test: Score | None, told: Sequence[str], skipped: Sequence[str]
) -> bytes:
    order = sorted(metrics, key=lambda name: (name.partition("_")[0], name.endswith("loss")))
    figures = {name: metrics[name] for name in order if name.startswith(("test_", "validation_"))}
    cards = (
        f'<div class="card">{escape(name.replace("_", " "))}<b>{measure(name, value)}</b></div>'
        for name, value in figures.items()
        if value is not None
    )
    epochs, best = metrics["epochs"], metrics["best_epoch"]
    names = [name.removeprefix("validation_") for name in metrics if name.startswith("validation_")]
    settings = ((escape(name), escape(str(value))) for name, value in config["training"].items() if value is not None)
    parts = [
        f"<h1>{escape(title)}</h1><p>{metrics['status'].capitalize()}, ",
        f"after {len(epochs)} epoch{'s' * (len(epochs) != 1)}.",
        f" The run holds the weights of epoch {best}.</p>" if best else "</p>",
        f'<div class="row">{"".join(cards)}</div><p>{"<br>".join(map(escape, told))}</p>',
        f'<h2>Curves</h2><div class="row">{"".join(curves(name, epochs, best) for name in names)}</div>' * bool(names),
        *(_test_sections(test) if test else ()),
        f"<h2>Skipped: {len(skipped):,}</h2><pre>{escape(chr(10).join(skipped[:_MOST_SKIPS]))}</pre>" * bool(skipped),
        f"<h2>Settings</h2>{_table((), settings)}",
    ]
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
        f"style-src 'unsafe-inline'\"><title>{escape(title)}</title><style>{_STYLE}</style>{''.join(parts)}</html>\n"
    )
    return page.encode("utf-8", "backslashreplace")
