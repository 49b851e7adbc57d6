"""`predict` and `evaluate`."""

from __future__ import annotations

import collections
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from .._formats.errors import InputError
from .tables import chosen_format, format_options, print_records
from .text import PATH, printable, tell

_own_network = click.option("--model", metavar="FILE", help="Your own network, if the run could not store it.")


@click.command()
@click.argument("run", type=PATH)
@click.argument("inputs", nargs=-1, required=True)
@_own_network
@format_options
def predict(run: Path, inputs: tuple[str, ...], model: str | None, **forms: Any) -> None:
    """Answer for pictures, folders, tables or texts. An input that cannot be read is reported, and the rest go on."""
    from .._tasks.runs import Run

    form, opened, failures = chosen_format(**forms), Run(run, model), 0

    is_mixed = form == "csv" and len({each == "-" or os.path.lexists(each) for each in inputs}) > 1
    blanks = dict.fromkeys(("file", "line") if is_mixed and not opened._task.is_location("") else ())  # one header

    def items(argument: str) -> Iterator[Any]:
        try:
            found = opened._task.items(argument)
            yield next(found, InputError(f"{argument} holds nothing to predict from"))
            yield from found
        except InputError as error:
            yield error

    def records() -> Iterator[dict[str, Any]]:
        nonlocal failures
        for record in opened._answers(itertools.chain.from_iterable(map(items, inputs))):
            if isinstance(record, InputError):
                tell(f"Error: {record}")
                failures += 1
            else:
                yield blanks | record

    if form is None and opened._task.name == "pictures":
        for record in records():
            click.echo(f"{printable(record['file'])}: {printable(record['class'])} ({record['probability']:.1%})")
    else:
        print_records(records() if form in ("csv", "json") else map(opened._task.shown, records()), form or "table")
    if failures:
        if failures > 1:
            click.echo(f"{failures:,} inputs got no answer.", err=True)
        raise SystemExit(1)


def _by_class(score: Any) -> list[dict[str, Any]]:
    truths: collections.Counter[int] = collections.Counter()
    answers: collections.Counter[int] = collections.Counter()
    for (truth, answer), count in score.confusion.items():
        truths[truth] += count
        answers[answer] += count
    return [
        {
            "class": score.classes[number],
            "examples": truths[number],
            "precision": score.confusion.get((number, number), 0) / answers[number] if answers[number] else None,
            "recall": score.confusion.get((number, number), 0) / truths[number] if truths[number] else None,
        }
        for number in sorted({*truths, *answers})
    ]


@click.command()
@click.argument("run", type=PATH)
@click.argument("data", type=PATH, required=False)
@click.option("--data", "named_data", type=PATH, help="The same as DATA.")
@click.option("--target", metavar="COLUMN", help="The column of true answers, if it is not named as in training.")
@_own_network
@format_options
def evaluate(
    run: Path, data: Path | None, named_data: Path | None, target: str | None, model: str | None, **forms: Any
) -> None:
    """Score a run on labelled data. With no DATA, show how it did on the test split that training held out."""
    from .._core.state import no_grad
    from .._tasks.jobs import Skips
    from .._tasks.runs import Run, held_out_result
    from .._tasks.task import Request
    from .._tasks.wording import measure

    if data and named_data:
        raise click.UsageError("Give the data once.")
    form, opened, skips, classes = chosen_format(**forms) or "table", Run(run, model), Skips(tell), []
    if (data := data or named_data) is None:
        metrics, count = held_out_result(run)
        counts = {"examples": count, "skipped": 0}
    else:
        if not data.exists():
            raise InputError(f"{data} does not exist")
        examples = opened._task.labelled(Request(data, target=target, say=tell, skip=skips.add))
        skips.sum_up()
        if not len(examples):
            raise InputError(f"{data} has no examples to score")
        with no_grad():
            score = opened._task.score(opened.model, examples, True)
        metrics, counts, classes = score.metrics, {"examples": len(examples), "skipped": len(skips)}, _by_class(score)
    if form != "table":
        print_records([metrics | counts | ({"classes": classes} if classes and form == "json" else {})], form)
        return
    print_records([{name: measure(name, value) for name, value in metrics.items()} | counts], form)
    if classes:
        click.echo()
        print_records(classes, form)
