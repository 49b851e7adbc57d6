"""The options that say how a network takes pixels."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from typing import Any

import click


def numbers(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None or (str(option.metavar).endswith("FILE") and os.path.isfile(text)):
        return text
    try:
        return [(int if option.name == "size" else float)(word) for word in re.split(r"[\s,xX]+", text.strip("()[] "))]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number, or numbers with commas between them") from None


def pixel_options(only_for: str = "", takes_mean_file: bool = False) -> Callable[[Any], Any]:
    def option(name: str, text: str, **settings: Any) -> Callable[[Any], Any]:
        return click.option(name, help=f"For {only_for}: {text}" if only_for else text.capitalize(), **settings)

    options = (
        option("--scale", "the value of white, such as 1 or 255.", type=float),
        option(
            "--mean", "subtracted from the pixels.", callback=numbers, metavar="N[,N,N]" + "|FILE" * takes_mean_file
        ),
        option("--std", "divides the pixels.", callback=numbers, metavar="N[,N,N]"),
        option("--bgr/--rgb", "the order of the colours.", default=None),
    )
    return lambda command: functools.reduce(lambda inner, each: each(inner), reversed(options), command)
