"""The commands that open model files."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .pixels import pixel_options
from .results import json_option
from .text import PATH, printable, tell


def _shapes(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[Any, tuple[int, ...]]:
    shapes: dict[Any, tuple[int, ...]] = {}
    for number, value in enumerate(values):
        name, _, sizes = value.rpartition("=")
        if not re.fullmatch(r"[\s(\[]*[1-9]\d{0,9}(\s*[,xX ]\s*[1-9]\d{0,9})*[\s,)\]]*", sizes, re.ASCII):
            raise click.BadParameter(f"{value!r} is not like 1,3,224,224 or NAME=1,3,224,224")
        shapes[name or number] = tuple(map(int, re.findall(r"\d+", sizes)))
    return shapes


def _options(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for name, sign, text in (value.partition("=") for value in values):
        if not sign or name in ("path", "weights", "outputs"):
            raise click.BadParameter(f"{name!r} is not an option given as NAME=VALUE")
        try:
            options[name] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            options[name] = text
    return options


def opens_a_model(command: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        click.option(
            "--option", "options", multiple=True, callback=_options, metavar="NAME=VALUE",
            help="One of the format's own options, such as mean=FILE or signature=NAME.",
        ),
        click.option(
            "--shape", "shapes", multiple=True, callback=_shapes, metavar="[NAME=]1,3,224,224",
            help="An input's shape, where the file does not tell it. Give one for each input.",
        ),
        click.option("--layer", "outputs", multiple=True, metavar="NAME", help="A layer to end at; give any number."),
        click.option("--weights", type=PATH, help="The file of weights, if it is not found beside MODEL."),
        click.argument("model", type=PATH),
    ):  # fmt: skip
        command = decorate(command)
    return command


@click.command()
@opens_a_model
@click.option("-o", "--out", type=PATH, required=True, help="A .onnx file, or a .py file to go with a .safetensors.")
@json_option
def convert(
    model: Path, weights: Path | None, outputs: tuple[str, ...], shapes: Any, options: Any, out: Path
) -> dict[str, Any]:
    """Write another framework's model as ONNX, or as Python that also runs under PyTorch."""
    from .._conversion.converting import convert

    conversion = convert(model, weights, out, outputs, shapes, **options)
    for note in conversion.notes:
        tell(f"Note: {note}")
    inputs = "; ".join(f"{name} ({', '.join(map(str, shape))})" for name, shape in conversion.inputs.items())
    click.echo(printable(f"Wrote {' and '.join(map(str, conversion.files))}. It takes {inputs or 'no inputs'}."))
    return {"files": conversion.files, "inputs": conversion.inputs, "notes": conversion.notes}


def _maxima(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    found = [re.fullmatch(r"\s*(.+?)\s*=\s*([1-9]\d{0,8})\s*", value, re.ASCII) for value in values]
    if not all(found):
        raise click.BadParameter("give a free size's name and its maximum, as in batch=64")
    return {each[1]: int(each[2]) for each in found if each}


@click.command()
@opens_a_model
@click.option("-o", "--out", type=PATH, required=True, help="A .so, .a, .wasm or .onnx file; or a folder, for web.")
@click.option("--target", help="host (the default), x86-64, aarch64, android, ios, ios-simulator, wasm or web.")
@click.option(
    "--precision", type=click.Choice(["float32", "float16", "int8"]), default="float32", help="Of stored weights."
)
@click.option("--side-file", is_flag=True, help="Keep the weights in a file beside the library.")
@click.option(
    "--max", "maxima", multiple=True, callback=_maxima, metavar="NAME=N", help="A free size's maximum; 1 fixes it."
)
@click.option("--fixed", is_flag=True, help="Leave no size free.")
@click.option("--prefix", default="coldpress", help="Of the C functions' names, to link several models together.")
@click.option("--classes", type=PATH, help="For web: a file with the classes' names, one a line.")
@click.option("--crop", type=float, help="For web: the share of a picture's shorter side that is kept.")
@pixel_options("web")
@click.option("--json", "as_json", is_flag=True, help="Print the library's description.")
def export(as_json: bool, **given: Any) -> None:
    """Write a run or any framework's model as a native library, as WebAssembly, or as a web page."""
    from .._tasks.shipping import Order, ship

    form = {name: value for name in ("crop", "scale", "mean", "std", "bgr") if (value := given.pop(name)) is not None}
    shipped, notes = ship(Order(**given, preprocessing=form))
    for note in notes:
        tell(f"Note: {note}")
    if as_json:
        click.echo(json.dumps({"files": [*map(str, shipped.files)], **shipped.description}))
        return
    click.echo(printable(f"Wrote {', '.join(f'{file} ({file.stat().st_size:,} bytes)' for file in shipped.files)}"))
    for side in ("input", "output"):
        for each in shipped.description.get(f"{side}s", ()):
            click.echo(printable(f"{side} {each['name']}: {each['dtype']} ({', '.join(map(str, each['shape']))})"))


@click.command()
@opens_a_model
@click.option("--draw", "picture", type=PATH, help="Also draw the graph, to a .svg or a .dot file.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def inspect(
    model: Path,
    weights: Path | None,
    outputs: tuple[str, ...],
    shapes: Any,
    options: Any,
    picture: Path | None,
    as_json: bool,
) -> None:
    """List a model's layers, shapes, parameters, FLOPs and unsupported operators."""
    from .._conversion.drawing import draw
    from .._conversion.inspecting import inspect_model

    report = inspect_model(model, weights, outputs, shapes, **options)
    if picture is not None:
        draw(report, picture)
    click.echo(json.dumps(report.as_json()) if as_json else "\n".join(map(printable, report.lines())))
