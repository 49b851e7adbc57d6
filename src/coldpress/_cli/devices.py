"""The `--device` option."""

from __future__ import annotations

from typing import Any

import click


def _opened(context: click.Context, option: click.Parameter, name: str) -> str:
    from .._base.device import available

    try:
        return str(available(name.strip().lower()))
    except RuntimeError as error:
        raise click.BadParameter(str(error).removeprefix("device: ")) from None


def device_option(remark: str = "") -> Any:
    return click.option(
        "--device",
        default="cpu",
        metavar="NAME",
        callback=_opened,
        help=f"cpu, cuda, cuda:N or opencl. {remark}".strip(),
    )
