"""`features`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import click

from .._formats.errors import InputError
from .pixels import numbers, pixel_options
from .results import json_option
from .text import PATH, printable


@click.command()
@click.argument("model")
@click.argument("pictures", type=PATH, nargs=-1)
@click.option(
    "--layer", "layers", multiple=True, metavar="NAME", show_default="before the classifier", help="Any number."
)
@click.option("--list", "lists", is_flag=True, help="Only list the layers.")
@click.option("-o", "--out", type=PATH, help="The .npz file to write.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is already at --out.")
@click.option("--pool", type=click.Choice(["mean", "max", "flat", "none"]), default="mean", help="Over positions.")
@click.option("--weights", type=PATH, help="The file of weights, if it is not found beside MODEL.")
@click.option("--size", callback=numbers, metavar="SIDE|H,W", help="What pictures are resized to.")
@click.option("--crop", type=float, help="The share of the shorter side that is kept.")
@pixel_options(takes_mean_file=True)
@json_option
def features(
    model: str, pictures: tuple[Path, ...], layers: tuple[str, ...], lists: bool, out: Path | None, **options: Any
) -> dict[str, Any]:
    """Save what an inner layer of MODEL gives for each picture. MODEL is a Hugging Face name, a run or a model file."""
    from tqdm import tqdm

    from .._tasks.features.extracting import FeatureExtractor
    from .._tasks.features.saving import files_in, save_features
    from .._tasks.jobs import Skips

    def say(text: str) -> None:
        tqdm.write(printable(text), sys.stderr)

    if lists:
        names = list(FeatureExtractor(model, weights=options["weights"]).layer_names)
        click.echo("\n".join(map(printable, names)))
        return {"layers": names}
    if not pictures or out is None:
        raise click.UsageError("Missing option '-o'." if pictures else "Missing argument 'PICTURES...'.")
    if out.suffix.lower() != ".npz":
        raise click.UsageError(f"-o must name a .npz file, not {printable(out)}.")
    if not options.pop("overwrite") and os.path.lexists(out):
        raise InputError(f"{out} exists already; choose another -o, or pass --overwrite to replace it")
    files, classes = files_in(pictures)
    options["pool"] = None if options["pool"] == "none" else options["pool"]
    extractor, skips = FeatureExtractor(model, layers or None, **options), Skips(say)
    say(f"Layer: {', '.join(extractor.layers)}. Pictures: {extractor._form.described()}.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tqdm(total=len(files), unit=" pictures", leave=False, disable=None) as bar:
        saved = save_features(extractor, files, classes, out, skips.add, bar.update)
    skips.sum_up("; the file lists them as `skipped`")
    shapes = ", ".join(f"{name} {rows.shape}" for name, rows in saved.items())
    click.echo(printable(f"Wrote {out}: {shapes}, files{', labels and classes' * (classes is not None)}."))
    return {"files": [out], "shapes": {name: rows.shape for name, rows in saved.items()}, "skipped": len(skips)}
