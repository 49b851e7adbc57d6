"""The commands. Exit codes: 0 for success, 1 for bad input, 2 for bad usage, and 130 after Ctrl-C."""

from __future__ import annotations

import json
import math
import shlex
from pathlib import Path
from typing import Any

import click

from .._base.settings import SettingError
from .._base.version import __version__
from .._formats.errors import InputError, MissingExtra
from .._runtime.memory import OutOfMemoryError
from . import solver as solving
from .bench import bench
from .model_files import convert, inspect
from .text import PATH as _PATH
from .text import printable as _printable

_INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, SettingError, OutOfMemoryError) as error:
            raise click.ClickException(_printable(" ".join(str(error).split("\n\t")))) from None
        except MissingExtra as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            raise click.ClickException(
                _printable(f"{error.filename}: {error.strerror}" if error.filename else error)
            ) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="coldpress")
def main() -> None:
    """Train neural networks, and use them."""


main.add_command(bench)
main.add_command(convert)
main.add_command(inspect)


def _positive(context: click.Context, option: click.Parameter, value: float) -> float:
    if not 0 < value < math.inf:
        raise click.BadParameter(f"{value} is not a positive number")
    return value


@main.command()
@click.option("--data", type=_PATH, help="A folder of IDX files, gzipped or not, named as MNIST's are.")
@click.option("--out", type=_PATH, help="The folder to write the run to.")
@click.option("--model", default="lenet", help="The network.")
@click.option("--epochs", type=click.IntRange(1), default=5, help="Passes over the training data.")
@click.option("--batch-size", type=click.IntRange(1, 1 << 30), default=64, help="Pictures in each step.")
@click.option("--lr", type=float, default=0.003, callback=_positive, help="The peak learning rate.")
@click.option(
    "--seed",
    type=click.IntRange(0, (1 << 64) - 1),
    default=0,
    metavar="INTEGER",
    help="Decides the first weights and the order.",
)
@click.option("--overwrite", is_flag=True, help="Replace a run that is already in --out.")
@solving.options
def train(
    data: Path, out: Path, model: str, epochs: int, batch_size: int, lr: float, seed: int, overwrite: bool, **caffe: Any
) -> None:
    """Train a picture classifier, or a Caffe recipe. Ctrl-C stops it and saves what it has learned."""
    if solving.is_chosen(click.get_current_context()):
        raise SystemExit(0 if solving.run(click.get_current_context(), out, seed, **caffe) else _INTERRUPTED)
    from .._tasks import labelled_images, runs, training
    from .progress import TrainingDisplay

    runs.check_destination(out, overwrite)
    images = labelled_images.load_idx_folder(data)
    _, _, height, width = images.train.images.shape
    with TrainingDisplay(epochs, len(images.train)) as display:
        click.echo(
            f"{len(images.train):,} training and {len(images.test):,} test pictures "
            f"of {width}x{height}, in {len(images.classes)} classes"
        )
        metrics = training.train(images, out, training.Settings(model.lower(), epochs, batch_size, lr, seed), display)
    if metrics["status"] == "interrupted":
        click.echo(f"Stopped after {metrics['steps']:,} steps. The weights so far are in {_printable(out)}", err=True)
        raise SystemExit(_INTERRUPTED)
    click.echo(f"Saved. To use it: coldpress predict {_printable(shlex.quote(str(out)))} PICTURE...")


@main.command()
@click.option("--out", type=_PATH, default="runs/demo", help="The folder to write the run to.")
@click.option("--overwrite", is_flag=True, help="Replace a run that is already in --out.")
@click.pass_context
def demo(context: click.Context, out: Path, overwrite: bool) -> None:
    """Train LeNet on the small sample of Fashion-MNIST that comes with Coldpress."""
    from .._tasks.training import SAMPLE_DATA

    context.invoke(train, data=SAMPLE_DATA, out=out, epochs=8, overwrite=overwrite)
    context.invoke(predict, run=out, pictures=tuple(sorted(SAMPLE_DATA.glob("*.png"))))


@main.command()
@click.argument("run", type=_PATH)
@click.argument("pictures", type=_PATH, nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each picture.")
def predict(run: Path, pictures: tuple[Path, ...], as_json: bool) -> None:
    """Name each picture's class. One that cannot be read is reported, and the rest go on."""
    from .._tasks.prediction import Classifier

    classifier, failures = Classifier(run), 0
    for path in pictures:
        try:
            name, probability = classifier.classify(path)
        except InputError as error:
            click.echo(f"Error: {_printable(error)}", err=True)
            failures += 1
            continue
        if as_json:
            click.echo(json.dumps({"file": str(path), "class": name, "probability": probability}))
        else:
            click.echo(f"{_printable(path)}: {_printable(name)} ({probability:.1%})")
    if failures:
        raise SystemExit(1)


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
