"""What the commands share in taking and showing names."""

from __future__ import annotations

from pathlib import Path

import click

PATH = click.Path(path_type=Path, readable=False)
INTERRUPTED = 130  # the exit code after Ctrl-C


def printable(text: object) -> str:
    """Names come from users' files, and must not steer the terminal or break a line in two."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
