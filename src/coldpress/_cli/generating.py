"""`generate`."""

from __future__ import annotations

import os
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from .._formats.errors import InputError
from .options import SEED, finite, typed
from .tables import chosen_format, format_options, print_records
from .text import printable, tell

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _refuse(context: click.Context, why: str, *names: str) -> None:
    for name in names:
        if name in typed(context):
            raise click.UsageError(f"--{name.replace('_', '-')} does not apply: {why}.")


def _write(text: str) -> None:
    """What a model writes keeps its lines, but must not steer the terminal."""
    click.echo(_CONTROL.sub(lambda found: printable(found[0]), text), nl=False)


def _warn_of_unknown(characters: str) -> None:
    if characters:
        tell(f"Warning: the model never saw these characters: {characters[:40]}")


def _prompt(given: str) -> tuple[str, bool]:
    """The text, and whether it was read from a file or the standard input."""
    from .._formats.text import read_text, standard_input

    if given == "-":
        return standard_input().removesuffix("\n"), True
    if Path(given).suffix and os.path.isfile(given):
        return read_text(given).removesuffix("\n"), True
    return given, False


def _opened(name: str, network: str | None) -> tuple[Any, Any]:
    """The model, and its task. A checkpoint is taken as a plain-text run that has had no further training."""
    from .._tasks.language import pretrained
    from .._tasks.language.plain import PlainTask
    from .._tasks.runs import CONFIG, Run, is_run

    is_folder = Path(name).is_dir()
    if is_run(name) or network is not None or (is_folder and not Path(name, CONFIG).exists()):
        run = Run(name, network)
        if run._task.name not in ("plain", "pairs"):
            raise InputError(f"{name} was trained for the task {run._task.name!r}, which writes no text; use predict")
        return run.model, run._task
    if not Path(name).exists() and any(map(is_run, Path(name).parent.glob("*"))) and "/" in name:
        raise InputError(f"the run {name} does not exist")
    model, pieces = pretrained.gpt2(name)
    return model, PlainTask("gpt2", pieces.sizes(), pieces, pieces.config.n_positions)


@click.command()
@click.argument("run", metavar="RUN_OR_NAME")
@click.argument("prompt", required=False)
@click.option("--prompt", "named_prompt", metavar="TEXT", help="The same as PROMPT. Either may be a file, or -.")
@click.option(
    "--length", type=click.IntRange(1, 1 << 30), show_default="500 characters, or 100 of GPT-2's tokens",
    help="The most tokens to write.",
)  # fmt: skip
@click.option("--temperature", type=click.FloatRange(0), default=0.8, callback=finite, help="0 takes the likeliest.")
@click.option("--top-k", type=click.IntRange(1), help="Draw only from so many of the likeliest tokens.")
@click.option(
    "--top-p", type=click.FloatRange(0, 1, min_open=True), default=1.0, callback=finite,
    help="Draw only from the likeliest tokens that add up to this probability.",
)  # fmt: skip
@click.option("--seed", type=SEED, metavar="INTEGER", help="Makes the text repeatable.")
@click.option("--samples", "-n", type=click.IntRange(1, 1000), default=1, help="How many texts to write.")
@click.option("--beams", type=click.IntRange(1, 1000), default=4, help="For pairs: the width of the search.")
@click.option("--model", metavar="FILE", help="Your own network, if the run could not store it.")
@format_options
@click.pass_context
def generate(
    context: click.Context,
    /,
    run: str,
    prompt: str | None,
    named_prompt: str | None,
    length: int | None,
    temperature: float,
    top_k: int | None,
    top_p: float,
    seed: int | None,
    samples: int,
    beams: int,
    model: str | None,
    **forms: Any,
) -> None:
    """Continue PROMPT with a plain-text run or a GPT-2; or with a run on pairs, write its target."""
    from .._core.random import Generator
    from .._formats.text import numbered_lines
    from .._tasks.language.writing import Sampling

    if prompt is not None and named_prompt is not None:
        raise click.UsageError("Give the prompt once.")
    form, text = chosen_format(**forms), prompt or named_prompt or ""
    network, task = _opened(run, model)
    text, is_read = _prompt(text)
    if task.name == "pairs":
        _refuse(context, "a run on pairs searches for the likeliest target", "temperature", "top_k", "top_p")
        if task.network == "own":
            _refuse(context, "with a network of your own, the search is greedy", "beams", "samples")
        if not text.strip():
            raise click.UsageError("A run on pairs needs a PROMPT to write from.")
        _warn_of_unknown(task.alphabet.unknown(text.replace("\n", "") if is_read else text))
        prompts = [line for _, line in numbered_lines(text)] if is_read else [text]
        task.warn_of_cuts(prompts)
        found = (
            {"prompt": line} | each
            for line in prompts
            for each in task.search(network, [line], max(beams, samples), length)[0][:samples]
        )
        if form is None:
            _write("".join(f"{each['target']}\n" for each in found))
        else:
            print_records(found, form)
        return
    _refuse(context, "plain text is drawn at random", "beams")
    _warn_of_unknown(task.coder.unknown(text))
    writer, sampling = task.writer(network), Sampling(temperature, top_k, top_p)
    seed = random.getrandbits(32) if seed is None else seed
    generator = Generator().manual_seed(seed)

    def sample() -> Iterator[str]:
        return writer.continuation(text, length or writer.usual_length, sampling, generator)

    if form is not None:
        print_records(({"seed": seed, "prompt": text, "continuation": "".join(sample())} for _ in range(samples)), form)
        return
    for number in range(samples):
        _write(("\n---\n\n" if number else "") + text)
        for piece in sample():
            _write(piece)
        click.echo()
