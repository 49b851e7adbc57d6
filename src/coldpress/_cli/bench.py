"""The command that times Coldpress against its peers."""

from __future__ import annotations

import collections
import json
import statistics
from typing import Any

import click

from .options import device_option
from .text import printable


def _peers(wanted: str | None) -> list[str]:
    from .._bench.measuring import PEERS, missing_packages

    if wanted is None:
        for peer in filter(missing_packages, PEERS):
            click.echo(f"Leaving out {peer}. To have it: pip install {' '.join(missing_packages(peer))}", err=True)
        return [peer for peer in PEERS if not missing_packages(peer)]
    peers = list(dict.fromkeys(wanted.lower().replace(",", " ").split()))
    for peer in peers:
        if peer not in PEERS:
            raise click.BadParameter(f"{peer!r} is not one of {', '.join(PEERS)}", param_hint="--peers")
        if missing := missing_packages(peer):
            raise click.ClickException(f"{peer} is not installed. To have it: pip install {' '.join(missing)}")
    return peers


def _show(workload: str, results: dict[str, Any], ratios: dict[str, float]) -> None:
    remarks = {"coldpress": ("eager", "eager PyTorch"), "coldpress-compile": ("compiled", "the fastest peer")}
    click.echo(workload)
    for name, result in results.items():
        if "error" in result:
            click.echo(f"  {name:18} failed: {printable(result['error'])}")
            continue
        label, rival = remarks.get(name, ("", ""))
        remark = f"  {ratios[label]:.2f}x {rival}" if label in ratios else ""
        click.echo(f"  {name:18} {result['step'] * 1e3:9.2f} ms  start-up {result['startup']:6.1f} s{remark}")


@click.command()
@click.argument("workloads", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="The other workloads too, and not only the standard ones.")
@click.option("--list", "lists", is_flag=True, help="Print the workloads' names, and stop.")
@click.option("--peers", metavar="NAMES", help="As in torch,onnxruntime. Without it, all that are installed.")
@click.option("--rounds", type=click.IntRange(1, 1000), default=5, help="Turns that each contender gets.")
@device_option("On a GPU, the batches are larger and two workloads in bfloat16 are added.")
@click.option("--batches", type=click.IntRange(1, 4096), help="Join this many of a workload's batches into one.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each workload.")
def bench(
    workloads: tuple[str, ...], everything: bool, lists: bool, peers: Any, rounds: int, as_json: bool, **where: Any
) -> None:
    """Time training and inference against PyTorch, JAX, ONNX Runtime and OpenVINO, on this machine."""
    from .._base import target
    from .._base.device import available
    from .._bench import measuring
    from .._runtime import native

    if lists:
        click.echo("\n".join(measuring.WORKLOADS))
        return
    if unknown := [name for name in workloads if name.lower() not in measuring.WORKLOADS]:
        raise click.BadParameter(f"there is no {unknown[0]!r}; --list prints them all", param_hint="WORKLOADS")
    peers, gathered, failed = _peers(peers), collections.defaultdict(list), False
    setting = measuring.Setting(**where)
    is_cpu, usual = setting.device == "cpu", measuring.STANDARD | (measuring.OTHERS if everything else {})
    hardware = (
        f"{target.current().name}, {native.get_num_threads()} threads"
        if is_cpu
        else available(setting.device)._gpu.name
    )
    click.echo(f"{hardware}, float32", err=True)
    for workload in map(str.lower, workloads or (usual if is_cpu else usual | measuring.LARGE)):
        results = measuring.measure(workload, peers, rounds, setting)
        ratios, failed = measuring.ratios(results), failed or any("error" in results[name] for name in measuring.OURS)
        if as_json:
            click.echo(json.dumps({workload: results}))
        else:
            _show(workload, results, ratios)
        kind = "training" if workload.startswith("train") else "inference"
        for label, ratio in ratios.items():
            gathered[label if label == "eager" else f"{label} {kind}"].append(ratio)
    for label, found in () if as_json else sorted(gathered.items()):
        click.echo(f"Geometric mean, {label}: {statistics.geometric_mean(found):.2f}x (least {min(found):.2f}x)")
    if failed:
        raise SystemExit(1)
