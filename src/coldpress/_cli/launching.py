"""`launch`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .._formats.errors import InputError
from .._runtime import host
from .options import positive, typed
from .text import printable_lines

_OF_PODS = ("image", "name", "cores", "memory", "gpus", "storage", "claim")
_SECONDS: dict[str, Any] = {"type": float, "callback": positive, "metavar": "SECONDS"}


def _warn(text: str) -> None:
    click.echo(f"Warning: {printable_lines(text)}", err=True)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-n", "--ranks", type=click.IntRange(1, 1 << 16), required=True, help="How many processes, in all.")
@click.option("--hosts", metavar="HOST[:N],...", show_default="this one", help="Machines that ssh can reach.")
@click.option("--max-restarts", type=click.IntRange(0, 1 << 20), default=0, help="How often to start again on failure.")
@click.option("--timeout", **_SECONDS, show_default="1800", help="How long a rank waits for one that is busy.")
@click.option("--silence", **_SECONDS, show_default="15", help="How long it waits for one that does not answer.")
@click.option("--start-timeout", **_SECONDS, default=120.0, help="How long the ranks may take to start.")
@click.option("--remote-shell", metavar="PROGRAM", help="Use PROGRAM HOST COMMAND in place of ssh.")
@click.option("--interface", metavar="NAME", help="The network interface that joins the hosts.")
@click.option("--mpi-option", "mpi_options", multiple=True, metavar="WORD", help="Pass a word on to mpiexec.")
@click.option("--kubernetes", is_flag=True, help="Run nothing, and print a manifest for Kubeflow's MPI Operator.")
@click.option("--image", metavar="IMAGE", help="For --kubernetes: the image that holds Coldpress, sshd and SCRIPT.")
@click.option("--name", metavar="NAME", show_default="SCRIPT's", help="For --kubernetes: the job's name.")
@click.option("--cores", type=click.IntRange(1), default=4, help="For --kubernetes: each pod's cores.")
@click.option("--memory", metavar="SIZE", default="8Gi", help="For --kubernetes: each pod's memory.")
@click.option("--gpus", type=click.IntRange(0), default=0, help="For --kubernetes: each pod's GPUs, with a rank each.")
@click.option("--storage", metavar="SIZE", default="20Gi", help="For --kubernetes: the checkpoint volume's size.")
@click.option("--claim", metavar="NAME", help="For --kubernetes: use this volume claim, and make none.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module's name, as for `python -m`.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def launch(
    context: click.Context, /, kubernetes: bool, is_module: bool, script: str, arguments: tuple[str, ...], **given: Any
) -> None:
    """Run a Python program as several processes that train together, on this machine or many."""
    from .._launching import kubernetes as manifests
    from .._launching import running
    from .._launching.starting import Job

    pods = {name: given.pop(name) for name in _OF_PODS}
    script = f"./{script}" if script.startswith("-") else script
    job = Job(["-m"] * is_module + [script, *arguments], **given)
    if kubernetes:
        if pods["image"] is None or job.hosts or job.remote_shell:
            raise click.UsageError("--kubernetes needs --image, and takes no --hosts or --remote-shell.")
        pods["name"] = manifests.name_for(script) if pods["name"] is None else pods["name"]
        click.echo(manifests.manifest(job, manifests.Pods(**pods)), nl=False)
        return
    for name in _OF_PODS:
        if name in typed(context):
            raise click.UsageError(f"--{name} goes only with --kubernetes.")
    if not (is_module or job.hosts or Path(script).is_file()):
        raise InputError(f"{script}: there is no such file")
    host.require_posix("launch")
    if failure := running.run(job, warn=_warn):
        click.echo(f"Error: {printable_lines(failure.message)}", err=True)
        context.exit(failure.status)
