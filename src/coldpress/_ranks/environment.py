"""What a rank's environment says about it. Each way of starting a job has its own names for the same things."""

from __future__ import annotations

import math
import os

from .._base.settings import SettingError

TIMEOUT, SILENCE = "COLDPRESS_RANK_TIMEOUT", "COLDPRESS_RANK_SILENCE"
DEFAULT_SECONDS = {TIMEOUT: 1800.0, SILENCE: 15.0}
# PyTorch's name, and then MPICH's, Open MPI's and Slurm's.
_NAMES = {
    "RANK": ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID"),
    "WORLD_SIZE": ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"),
    "LOCAL_RANK": ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"),
    "LOCAL_WORLD_SIZE": ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"),
}


def from_starter(name: str) -> int | None:
    """What `mpiexec` or `srun` has given for one of PyTorch's variables."""
    values = (os.environ.get(other, "") for other in _NAMES[name])
    return next((int(value) for value in values if value.isdecimal()), None)


def seconds(name: str) -> float:
    text = os.environ.get(name, "").strip()
    try:
        value = float(text) if text else DEFAULT_SECONDS[name]
    except ValueError:
        value = math.nan
    if not value > 0:
        raise SettingError(f"{name} must be a positive number of seconds, not {text!r}")
    return value
