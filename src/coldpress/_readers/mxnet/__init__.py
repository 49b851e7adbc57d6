"""MXNet: a `-symbol.json` and a `.params` file, from Module or Gluon."""

from __future__ import annotations

import glob
import re
from pathlib import Path

from ..files import Format, Kind, Source

PARAMS_MARK = (0x112).to_bytes(8, "little")
_SYMBOL = re.compile(r'\s*\{.*?"(nodes"\s*:\s*\[\s*\{[^\[]*?"(op|inputs|attrs)"|arg_nodes")', re.S)


def _recognise(source: Source) -> Kind | None:
    if source.head.startswith(PARAMS_MARK):
        return "weights"
    return "model" if _SYMBOL.match(source.opening[:4096]) else None


def _weights_beside(path: Path) -> list[str]:
    """The last epoch's first."""
    prefix = glob.escape(path.stem.removesuffix("-symbol"))
    epochs = sorted(each.name for each in path.parent.glob(f"{prefix}-{'[0-9]' * 4}.params"))
    return [*epochs[-1:], f"{prefix}.params", "*.params"]


FORMAT = Format(
    "MXNet",
    _recognise,
    ("-symbol.json", ".params"),
    _weights_beside,
    lambda path: [f"{path.stem.rpartition('-')[0] or path.stem}-symbol.json", "*symbol.json"],
)
