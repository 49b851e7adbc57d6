"""`train --solver`: its options, and its log."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from .options import typed
from .text import INTERRUPTED, PATH, printable

OWN = ("solver", "weights", "snapshot")
_SHARED = ("out", "seed", "overwrite", "as_json")


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--snapshot", type=PATH, help="With --solver: a .solverstate file to go on from."),
        click.option("--weights", type=PATH, multiple=True, help="With --solver: a .caffemodel file to start from."),
        click.option("--solver", type=PATH, help="A Caffe solver.prototxt to run, in place of --data."),
    ):
        command = option(command)
    return command


def is_chosen(context: click.Context) -> bool:
    """Whether there is a solver to run. Options that do not go with the answer are refused."""
    given = typed(context)
    if "solver" in given:
        if stray := given - {*OWN, *_SHARED}:
            raise click.UsageError(f"--{min(stray).replace('_', '-')} does not go with --solver, which decides that.")
        if given >= {"weights", "snapshot"}:
            raise click.UsageError("Give --weights to start anew, or --snapshot to go on, but not both.")
        return True
    if stray := given & set(OWN):
        raise click.UsageError(f"--{min(stray)} needs --solver.")
    return False


def run(
    out: Path | None, seed: int | None, solver: Path, weights: Sequence[Path], snapshot: Path | None
) -> dict[str, Any]:
    """Returns the weights that were saved, and each test's last outputs."""
    from .._tasks.recipes.solving import Solver
    from .progress import TrainingDisplay

    files: list[Path] = []
    tests: dict[int, dict[str, float]] = {}

    def listed(tops: dict[str, float]) -> str:
        return ", ".join(f"{printable(name)} = {value:.6g}" for name, value in tops.items())

    class Log(TrainingDisplay):
        def trained(self, step: int, loss: float, rate: float, tops: dict[str, float]) -> None:
            click.echo(f"Iteration {step}: {listed({**tops, 'loss': loss, 'lr': rate})}")

        def tested(self, step: int, number: int, tops: dict[str, float]) -> None:
            tests[number] = tops
            click.echo(f"Iteration {step}, test{f' {number}' * (len(training.tests) > 1)}: {listed(tops)}")

        def saved(self, weights: Path) -> None:
            files.append(weights)
            click.echo(f"Saved {printable(weights)} and its solver state")

    training = Solver(solver, weights, snapshot, out, seed)
    if training.fresh and training.net.store.stored:
        click.echo(f"These layers start from their fillers: {printable(', '.join(training.fresh))}")
    log = Log()
    with log:
        if not training.solve(log):
            raise SystemExit(INTERRUPTED)
    return {"files": files, "tests": list(tests.values())}
