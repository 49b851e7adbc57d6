"""What the server and a version's process say to each other before any request."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from .settings import Recipe
from .signatures import Array, Signature


class Order(NamedTuple):
    path: Path
    recipe: Recipe
    device: str
    threads: int
    library: Path | None  # where to export it, if that is to be tried


class Prepared(NamedTuple):
    signatures: dict[str, Signature]
    platform: str
    example: list[Array] | None  # if it was exported; otherwise its process stays, to run it
    notes: list[str]
    is_brief: bool = False


class Failed(NamedTuple):
    message: str
    may_pass: bool = False  # whether the same files may load at another time
