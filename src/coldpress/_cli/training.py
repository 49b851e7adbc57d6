"""`train` and `demo`."""

from __future__ import annotations

import functools
import shlex
import signal
from pathlib import Path
from typing import Any

import click

from .._runtime import host
from . import solver as solving
from .options import SEED, device_option, positive
from .pixels import pixel_options
from .predicting import predict
from .results import json_option, passing_output_on
from .text import INTERRUPTED, PATH, printable, printable_lines

_CHOSEN, _WORDS = "chosen from the data", "coldpress.train.words"
_USES = {
    "style": "stylize {} PHOTO... -o FOLDER",
    "pictures": "predict {} PICTURE...",
    "table": "predict {} TABLE",
    "plain": "generate {} [PROMPT]",
}


def run_training(out: Path, given: dict[str, Any], use: str = "", workers: int = 1, **how: Any) -> dict[str, Any]:
    """Train with a display, and say how it went. `use` is a command that takes the run, with {} in its place."""
    from .._tasks import jobs, runs, wording
    from .progress import TrainingDisplay

    go: Any = jobs.train
    if workers > 1:
        from .._tasks.workers import lead

        go = functools.partial(lead, workers)
    with TrainingDisplay() as display:
        metrics = go(out, {name: value for name, value in given.items() if value is not None}, display, **how)
    folder = printable(shlex.quote(str(out)))
    if metrics["status"] == "interrupted":
        click.echo(f"Stopped after {metrics['steps']:,} steps. The weights so far are in {printable(out)}", err=True)
        click.echo("To go on, run the same command with --resume.", err=True)
        raise SystemExit(INTERRUPTED)
    click.echo(f"Test, with the weights of epoch {metrics['best_epoch']}: {wording.listed(metrics, 'test')}")
    click.echo(f"Report: {printable(out / runs.REPORT)}")
    use = use or _USES.get(runs.read_config(out)["task"], "predict {} TEXT...")
    click.echo(f"Saved. To use it: coldpress {use.format(folder)}")
    return {"run": out, **metrics}


def _leads(context: click.Context, workers: int) -> bool:
    """Whether this is the first of the workers. If it is another, or has to start them, it returns when they end."""
    from .._ranks.environment import from_starter

    if from_starter("WORLD_SIZE") in (None, 1):
        from .._launching import running, starting

        command = ["-P", "-m", "coldpress", "train", *context.meta[_WORDS]]
        host.require_posix("--workers")
        with passing_output_on():
            failure = running.run(starting.Job(command, workers), only_first=True)
        if failure:
            if failure.rank != 0 or failure.status not in (1, INTERRUPTED, 128 + signal.SIGTERM):  # or it has said why
                raise click.ClickException(printable_lines(failure.message))
            context.exit(1 if failure.status == 1 else INTERRUPTED)
        return False
    if (started := from_starter("WORLD_SIZE")) != workers:
        raise click.UsageError(f"--workers is {workers}, but {started} processes have been started.")
    if from_starter("RANK"):
        from .._tasks.workers import follow

        follow(workers)
    return not from_starter("RANK")


class _Train(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_WORDS] = list(args)  # for the workers
        return super().parse_args(ctx, args)


@click.command(cls=_Train)
@click.option("--data", type=PATH, help="Pictures in a folder for each class, IDX or CIFAR files, a table, or text.")
@click.option("-o", "--out", type=PATH, help="The folder to write the run to.")
@click.option("--model", metavar="NAME|FILE", show_default=_CHOSEN, help="A name, FILE.py:NAME, or a model file.")
@click.option("--pretrained", metavar="NAME|FILE", help="Start from a Hugging Face model, a model file or a run.")
@click.option("--target", metavar="COLUMN", help="The column to predict, by name or number.")
@click.option(
    "--task",
    metavar="NAME",
    show_default=_CHOSEN,
    help="pictures, table, table-classes, table-numbers, text, tags, pairs or plain.",
)
@click.option("--epochs", type=click.IntRange(1), show_default=_CHOSEN, help="The most passes over the data.")
@click.option("--batch-size", type=click.IntRange(1, 1 << 30), show_default=_CHOSEN, help="Examples in each step.")
@click.option("--lr", type=float, callback=positive, show_default=_CHOSEN, help="The peak learning rate.")
@click.option("--patience", type=click.IntRange(0), help="Epochs with no gain before it stops early; 0 for never.")
@click.option("--size", type=click.IntRange(1, 4096), help="For pictures: their side, in pixels.")
@click.option("--augment/--no-augment", default=None, help="For pictures: whether to crop, shift and mirror.")
@pixel_options("a model file")
@click.option(
    "--seed", type=SEED, metavar="INTEGER", show_default="0",
    help="Decides the splits, the first weights and the order.",
)  # fmt: skip
@click.option("--resume", is_flag=False, flag_value="", metavar="[RUN]", help="Go on with the run in --out.")
@click.option("--overwrite", is_flag=True, help="Replace a run that is already in --out.")
@click.option("--workers", type=click.IntRange(1, 1 << 16), default=1, help="Processes that share each batch.")
@device_option()
@solving.options
@json_option
@click.pass_context
def train(
    context: click.Context, /, out: Path | None, resume: str | None, overwrite: bool, **given: Any
) -> dict[str, Any]:
    """Train a model on your data, or run a Caffe recipe. Ctrl-C stops it and saves what it has learned."""
    caffe = {name: given.pop(name) for name in solving.OWN}
    workers, device = given.pop("workers"), given.pop("device")
    if solving.is_chosen(context):
        return solving.run(out, given["seed"], **caffe)
    if resume is not None and (overwrite or (resume and out and Path(resume).resolve() != out.resolve())):
        raise click.UsageError("--resume goes on with a run where it is, so it takes no --overwrite or other --out.")
    if given["data"] is None and resume is None:
        raise click.UsageError("Missing option '--data'.")
    if (folder := Path(resume) if resume else out) is None:
        raise click.UsageError("Missing option '--out'.")
    given |= {"data": given["data"] and str(given["data"]), "task": given["task"] and given["task"].lower()}
    if workers > 1 and not _leads(context, workers):
        context.exit()
    return run_training(folder, given, workers=workers, device=device, overwrite=overwrite, resume=resume is not None)


@click.command()
@click.option("-o", "--out", type=PATH, default="runs/demo", help="The folder to write the run to.")
@click.option("--overwrite", is_flag=True, help="Replace a run that is already in --out.")
@json_option
@click.pass_context
def demo(context: click.Context, out: Path, overwrite: bool) -> dict[str, Any]:
    """Train LeNet on the small sample of Fashion-MNIST that comes with Coldpress."""
    from .._tasks.jobs import SAMPLE_DATA

    result = run_training(out, {"data": str(SAMPLE_DATA), "model": "lenet", "epochs": 8}, overwrite=overwrite)
    context.invoke(predict, run=out, inputs=tuple(map(str, sorted(SAMPLE_DATA.glob("*.png")))))
    return result
