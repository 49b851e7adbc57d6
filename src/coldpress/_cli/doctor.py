"""`doctor`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from .results import json_option
from .text import printable, tell


def _cache(cache: dict[str, Any]) -> list[str]:
    if cache["unwritable"]:
        return [f"{cache['folder']} cannot be written ({cache['unwritable']}), so each process compiles anew"]
    return [f"{cache['folder']}, with {cache['bytes'] / 2**20:,.1f} of {cache['limit'] >> 20} MiB used"]


def _gpus(kinds: dict[str, Any]) -> list[str]:
    return [
        line
        for kind, found in kinds.items()
        for line in [f"{kind}:{number}, {name}" for number, name in enumerate(found["devices"])]
        or [f"no {kind}: {found['reason']}"]
    ]


def _extras(extras: dict[str, Any]) -> list[str]:
    if not extras:
        return ["unknown, since Coldpress is not installed"]
    present = ", ".join(name for name, extra in extras.items() if not extra["lacks"])
    absent = (name for name, extra in extras.items() if extra["lacks"])
    return [f"installed: {present or 'none'}", *(f"no {name}: pip install 'coldpress[{name}]'" for name in absent)]


_LINES: dict[str, tuple[str, Callable[[Any], list[str]]]] = {
    "coldpress": ("Coldpress", lambda version: [version]),
    "python": ("Python", lambda python: [f"{python['version']}, at {python['path']}"]),
    "system": ("System", lambda system: [system]),
    "processor": ("Processor", lambda x: [f"{x['name']}, using {x['target']} of {', '.join(x['targets'])}"]),
    "threads": ("Threads", lambda threads: [f"{threads['count']}; usable cores: {threads['cores']}"]),
    "memory": ("Memory", lambda size: [f"{size / 2**30:,.1f} GiB"]),
    "kernels": ("Kernels", lambda kernels: [f"they run, with llvmlite {kernels['llvmlite']}"]),
    "cache": ("Cache", _cache),
    "gpus": ("GPUs", _gpus),
    "extras": ("Extras", _extras),
}


@click.command()
@json_option
def doctor() -> dict[str, Any]:
    """Report the processor, threads, cache, GPUs and extras, and try a kernel."""
    from .._tools.doctor import examine

    report = examine()
    for part, (title, lines) in _LINES.items():
        for number, line in enumerate(["failed"] if report[part] is None else lines(report[part])):
            click.echo(f"{'' if number else title:11}{printable(line)}")
    for reason in dict.fromkeys(report["failed"].values()):
        tell(f"Error: {reason}")
    return report
