"""The commands. Exit codes: 0 for success, 1 for bad input, 2 for bad usage, and 130 after Ctrl-C."""

from __future__ import annotations

import io
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from .._base.settings import SettingError
from .._base.version import __version__
from .._formats.errors import InputError, MissingExtra
from .._runtime.host import UnsupportedSystem
from .._runtime.memory import OutOfMemoryError
from .bench import bench
from .bindings import bindings
from .doctor import doctor
from .features import features
from .generating import generate
from .launching import launch
from .model_files import convert, export, inspect
from .predicting import evaluate, predict
from .serving import pin, serve
from .styles import stylize
from .text import INTERRUPTED, plain_warnings, printable
from .training import demo, train


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, SettingError, OutOfMemoryError, UnsupportedSystem) as error:
            raise click.ClickException(printable(" ".join(str(error).split("\n\t")))) from None
        except MissingExtra as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            raise click.ClickException(
                printable(f"{error.filename}: {error.strerror}" if error.filename else error)
            ) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="coldpress")
@click.pass_context
def main(context: click.Context) -> None:
    """Train neural networks, and use them. To start, try `coldpress demo`."""
    if context.invoked_subcommand == "run":
        return
    context.with_resource(plain_warnings())
    warnings.filterwarnings("ignore", "Image size", RuntimeWarning)  # Pillow's, of a picture that we refuse by name
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text may be in a script that the locale lacks


for _command in (
    *(bench, bindings, convert, demo, doctor, evaluate, export, features),
    *(generate, inspect, launch, pin, predict, serve, stylize, train),
):
    main.add_command(_command)


@main.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module's name, as for `python -m`.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(is_module: bool, script: str, arguments: tuple[str, ...]) -> None:
    """Run a Python program in which `torch` and `torchvision` mean Coldpress."""
    from . import scripts

    if not is_module and not Path(script).is_file():
        raise InputError(f"{script}: there is no such file")
    scripts.run(script, arguments, is_module)
