"""Running the command line within the test's process."""

import contextlib
import json
import resource

import click
from click.testing import CliRunner

from coldpress._cli.main import main


def command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def parsed(name, words):
    """A command's parameters. Click keeps the help option of a command's first context, so that needs its parent."""
    parent = click.Context(main, **main.context_settings)
    return main.commands[name].make_context(name, words, parent).params


def trained(data, out, *options):
    """The metrics of a run that must succeed."""
    result = command("train", "--data", data, "--out", out, *options)
    assert result.exit_code == 0, result.output
    return json.loads((out / "metrics.json").read_text())


@contextlib.contextmanager
def files_at_most(size):
    """A longer write fails, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
