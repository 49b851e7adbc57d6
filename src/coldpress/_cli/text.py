"""What the commands share in taking and showing names."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import click

PATH = click.Path(path_type=Path, readable=False)
INTERRUPTED = 130  # the exit code after Ctrl-C


def printable(text: object) -> str:
    """Names come from users' files, and must not steer the terminal or break a line in two."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def tell(text: object) -> None:
    """One line on the standard error."""
    click.echo(printable(text), err=True)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Without the file and line, which mean nothing to the user of a command."""
    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
        yield
