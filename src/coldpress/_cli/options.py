"""Options and checks that several commands have."""

from __future__ import annotations

import math
from typing import Any

import click

SEED = click.IntRange(0, (1 << 64) - 1)


def finite(context: click.Context, option: click.Parameter, value: float) -> float:
    if not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number")
    return value


def positive(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter(f"{value} is not a positive number")
    return value


def typed(context: click.Context) -> set[str]:
    """The names of the parameters that are on the command line."""
    return {
        name for name in context.params if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
    }


def _checked_device(context: click.Context, option: click.Parameter, name: str) -> str:
    """It is not opened if it is there, since that takes some of its memory, and another process may do the work."""
    from .._base.device import Device, available
    from .._runtime.gpu import devices

    try:
        wanted = Device(name.strip().lower())
        is_there = wanted.type != "cpu" and (wanted.index or 0) < devices.count(wanted.type)
        return str(wanted if is_there else available(wanted))
    except RuntimeError as error:
        raise click.BadParameter(str(error).removeprefix("device: ")) from None


def device_option(remark: str = "") -> Any:
    return click.option(
        "--device",
        default="cpu",
        metavar="NAME",
        callback=_checked_device,
        help=f"cpu, cuda, cuda:N or opencl. {remark}".strip(),
    )
