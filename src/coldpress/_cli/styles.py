"""`stylize`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .._formats.errors import InputError
from .options import SEED, positive
from .results import json_option
from .text import PATH, printable, tell
from .training import run_training


def _apply(run: Path, photos: tuple[Path, ...], out: Path, size: int | None, overwrite: bool) -> dict[str, Any]:
    from .._tasks.runs import Run
    from .._tasks.styles.painting import destinations, paint_file
    from ..models import StyleNetwork

    network, failures = Run(run).model, []
    if not isinstance(network, StyleNetwork):
        raise InputError(f"{run} did not learn a style; make such a run with `coldpress stylize PICTURE --out RUN`")
    sources = destinations(photos, out, overwrite)
    for target, source in sources.items():
        try:
            paint_file(network, source, target, size)
            click.echo(f"Wrote {printable(target)}")
        except InputError as error:
            tell(f"Error: {error}")
            failures.append(source)
    if failures:
        click.echo(f"{len(failures):,} of {len(sources):,} photos could not be painted.", err=True)
    return {"files": [target for target, source in sources.items() if source not in failures], "failed": failures}


@click.command(options_metavar="[OPTIONS]")
@click.argument("inputs", type=PATH, nargs=-1, metavar="STYLE | RUN PHOTO...")
@click.option("-o", "--out", type=PATH, required=True, help="The run to write; or the paintings' folder or file.")
@click.option("--overwrite", is_flag=True, help="Replace what is already there.")
@click.option("--size", type=click.IntRange(1), help="Painting: first shrink photos to this longest side.")
@click.option("--style", type=PATH, help="The same as STYLE.")
@click.option("--photos", "--data", type=PATH, show_default="made-up ones", help="A folder of photos to practise on.")
@click.option("--model", type=click.Choice(["usual", "small"], False), show_default="usual", help="The network.")
@click.option("--strength", type=float, callback=positive, show_default="1", help="How much style outweighs content.")
@click.option("--style-size", type=click.IntRange(128, 2048), show_default="512", help="Larger gives larger strokes.")
@click.option(
    "--pretrained", metavar="NAME|FILE", show_default="timm/resnet18.a1_in1k", help="A ResNet or VGG to judge."
)
@click.option("--epochs", type=click.IntRange(1), show_default="10", help="Each is 800 crops.")
@click.option("--batch-size", type=click.IntRange(1, 800), show_default="4", help="Crops in each step.")
@click.option("--lr", type=float, callback=positive, show_default="0.01", help="The peak learning rate.")
@click.option("--seed", type=SEED, metavar="INTEGER", show_default="0")
@click.option("--resume", is_flag=True, help="Go on with the run in --out.")
@json_option
def stylize(
    inputs: tuple[Path, ...], out: Path, overwrite: bool, size: int | None, style: Path | None, **given: Any
) -> dict[str, Any]:
    """Learn the style of one picture, or paint photos in a style that a run has learned.

    \b
      coldpress stylize waves.jpg --photos my-photos --out runs/waves
      coldpress stylize runs/waves cat.jpg -o cat-waves.jpg
    """
    if style is None and inputs and (len(inputs) > 1 or inputs[0].is_dir()):
        if stray := [name for name, value in given.items() if value is not None and value is not False]:
            raise click.UsageError(f"--{stray[0].replace('_', '-')} is for learning a style, not for painting.")
        if inputs[0].is_file():
            raise click.UsageError("First learn the style: stylize STYLE --out RUN. Then: stylize RUN PHOTO... -o OUT.")
        if len(inputs) == 1:
            raise click.UsageError("Give a style picture; or a run, and then the photos to paint.")
        return _apply(inputs[0], inputs[1:], out, size, overwrite)
    pictures, resume = [*inputs, *filter(None, [style])], given.pop("resume")
    if len(pictures) > 1 or not (pictures or resume):
        raise click.UsageError("Give one style picture. Photos to practise on go in --photos.")
    if size is not None or (resume and overwrite):
        raise click.UsageError("--size is for painting." if size else "--resume takes no --overwrite.")
    given |= {"data": str(pictures[0]) if pictures else None, "task": "style"}
    given["photos"] = given["photos"] and str(given["photos"].absolute())
    return run_training(out, given, "", overwrite=overwrite, resume=resume)
