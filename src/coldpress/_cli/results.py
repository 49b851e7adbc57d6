"""`--json`, for the commands that make something."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import click

_OUTPUT = "coldpress.output"


def json_option(command: Callable[..., dict[str, Any]]) -> Callable[..., None]:
    """With `--json`, what `command` returns is the only output, and what it says goes to the standard error.

    The exit code is 1 if the result lists anything as `failed`.
    """

    @click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
    @functools.wraps(command)
    def wrapped(*arguments: Any, as_json: bool, **options: Any) -> None:
        click.get_current_context().meta[_OUTPUT] = sys.stdout
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            result = command(*arguments, **options)
        if as_json:
            click.echo(json.dumps(result, default=os.fspath))
        if result.get("failed"):
            raise SystemExit(1)

    return wrapped


def passing_output_on() -> contextlib.AbstractContextManager[Any]:
    """For a command that leaves its work, and so its JSON, to another process."""
    return contextlib.redirect_stdout(click.get_current_context().meta[_OUTPUT])
