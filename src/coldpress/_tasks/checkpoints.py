"""A trainer's whole state as one safetensors file, from which training goes on exactly."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .. import safetensors
from .._core.interop import copy_of_array, peek
from .._core.random import get_rng_state, set_rng_state
from .._core.tensor import Tensor
from .._formats.errors import InputError
from .._formats.safetensors import safetensors_bytes
from .schedule import Schedule
from .training import Progress, Trainer
from .weights import load_weights, weights_of


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def checkpoint_bytes(trainer: Trainer) -> bytes:
    """The kept weights are not in it, since the run holds them."""
    progress = json.dumps(dataclasses.asdict(trainer.progress)).encode()
    tensors = {"progress": copy_of_array(np.frombuffer(progress, np.uint8)), "random": get_rng_state()}
    tensors |= {f"model/{name}": tensor for name, tensor in weights_of(trainer.job.model).items()}
    for number, state in trainer.optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": tensor for name, tensor in state.items()}
    return safetensors_bytes(tensors)


def restore(trainer: Trainer, checkpoint: Path, weights: Path) -> None:
    try:
        tensors = safetensors.load_file(checkpoint)
        fields = json.loads(peek(tensors["progress"]).tobytes())
        progress = Progress(**fields | {"schedule": Schedule(**fields["schedule"])})
        load_weights(trainer.job.model, _under("model/", tensors))
        saved = trainer.optimizer.state_dict()
        for name, tensor in _under("optimizer/", tensors).items():
            number, _, key = name.partition("/")
            saved["state"].setdefault(int(number), {})[key] = tensor
        trainer.optimizer.load_state_dict(saved)
        trainer.kept = safetensors.load_file(weights) if progress.kept_epoch else {}
        set_rng_state(tensors["random"])
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{checkpoint} is damaged, or is not this model's: {error}") from None
    trainer.progress = progress
