"""Tuned kernels. Importing a back end registers them with their primitives."""

import importlib

from .._runtime.gpu import devices
from . import cpu


def _load_for(kind: str) -> None:
    for back_end in ("gpu", "cuda") if kind == "cuda" else ("gpu",):
        importlib.import_module(f"{__name__}.{back_end}")


devices.before_opening.append(_load_for)
