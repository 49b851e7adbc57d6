"""The `--device` option."""

from __future__ import annotations

from typing import Any

import click


def _checked(context: click.Context, option: click.Parameter, name: str) -> str:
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
        callback=_checked,
        help=f"cpu, cuda, cuda:N or opencl. {remark}".strip(),
    )
