"""Keras 2 and 3: .keras archives, .h5 files, and a description in JSON with its weights beside it."""

from __future__ import annotations

from pathlib import Path

from ..archives import first_member
from ..files import Format, Kind, Source

HDF5 = b"\x89HDF\r\n\x1a\n"
DESCRIPTION, WEIGHTS, FACTS = "config.json", "model.weights.h5", "metadata.json"


def is_cut(data: bytes) -> bool:
    """Whether an HDF5 file is shorter than its superblock says."""
    place = {0: 40, 1: 44}.get(data[8], 28) if len(data) > 52 else None
    return place is None or int.from_bytes(data[place : place + 8], "little") > len(data)


def _recognise(source: Source) -> Kind | None:
    if source.is_folder:
        return "model" if all((source.path / name).is_file() for name in (DESCRIPTION, WEIGHTS)) else None
    if source.head.startswith(HDF5):
        return "model" if is_cut(source.data) or b"model_config\0" in source.data else "weights"
    is_description = source.opening.lstrip().startswith("{") and '"class_name"' in source.opening
    return "model" if is_description or first_member(source) in (DESCRIPTION, WEIGHTS, FACTS) else None


def _weights_beside(path: Path) -> list[str]:
    own = [f"{path.stem}{ending}" for ending in (".weights.h5", ".h5", ".hdf5", "_weights.h5")]
    return [*own, WEIGHTS, "*.h5", "*.hdf5"] if path.suffix.lower() == ".json" else []


def _model_beside(path: Path) -> list[str]:
    return [f"{path.stem.removesuffix('.weights').removesuffix('_weights')}.json", DESCRIPTION]


FORMAT = Format("Keras", _recognise, (".keras", ".h5", ".hdf5"), _weights_beside, _model_beside)
