"""Printing records as a table, as CSV or as JSON lines."""

from __future__ import annotations

import csv
import json
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from .text import printable

_WIDEST = 60  # characters in a column of a table, unless it is the last
_ALIGNED_ROWS = 1000
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def format_options(command: Callable[..., Any]) -> Callable[..., Any]:
    choice = click.Choice(["table", "csv", "json"], case_sensitive=False)
    command = click.option("--csv", "as_csv", is_flag=True, help="The same as --format csv.")(command)
    command = click.option("--json", "as_json", is_flag=True, help="The same as --format json.")(command)
    return click.option("--format", "form", type=choice, help="How to print. JSON is one object a line.")(command)


def chosen_format(form: str | None, as_json: bool, as_csv: bool) -> str | None:
    chosen = {each for each in (form, as_json and "json", as_csv and "csv") if each}
    if len(chosen) > 1:
        raise click.UsageError("Choose one format.")
    return str(chosen.pop()) if chosen else None


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return "/".join(map(_plain, value.values()))
    return " ".join(map(_plain, value)) if isinstance(value, list) else "" if value is None else str(value)


def _csv_cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula."""
    text = _plain(value)
    is_formula = not isinstance(value, (int, float)) and _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text.encode("utf-8", "backslashreplace").decode()


def _table_cell(name: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1%}" if name in ("probability", "precision", "recall") else f"{value:.6g}"
    return printable(_plain(value))


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def _print_aligned(rows: Sequence[Sequence[str]]) -> None:
    rows = [[*(c if len(c) <= _WIDEST else f"{c[: _WIDEST - 1]}…" for c in row[:-1]), row[-1]] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows)]
    for row in rows:
        click.echo("  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths)).rstrip())


def print_records(records: Iterable[dict[str, Any]], form: str) -> None:
    """As they come, so that memory does not grow. A new header is printed if the columns change."""
    names: list[str] = []
    waiting: list[list[str]] = []
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for record in records:
        if form == "json":
            click.echo(json.dumps(record))
        elif form == "csv":
            if list(record) != names:
                writer.writerow(map(_csv_cell, names := list(record)))
            writer.writerow(map(_csv_cell, record.values()))
        else:
            if list(record) != names or len(waiting) > _ALIGNED_ROWS:
                _print_aligned(waiting)
                waiting = [list(map(printable, names := list(record)))]
            waiting.append([_table_cell(*each) for each in record.items()])
    _print_aligned(waiting)
