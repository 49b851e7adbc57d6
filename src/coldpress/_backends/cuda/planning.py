"""An operation of cuDNN's as a step of a program."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from ..._base import settings
from ..._base.dtypes import DType, float32, uint8
from ..._kernel.kernel import Scalar, View
from ..._runtime.gpu import cudnn
from ..._runtime.gpu.program import GpuBuilder


def tensors(views: Sequence[View], names: Sequence[str]) -> dict[str, cudnn.Descriptor]:
    """Numbered from 1, in the order in which `run` is given them."""
    return {name: cudnn.tensor(n, x.dtype, x.shape, x.strides) for n, (name, x) in enumerate(zip(names, views), 1)}


def number(place: int) -> cudnn.Descriptor:
    return cudnn.tensor(place, float32, (1,) * 4, (1,) * 4, is_by_value=True)


def plan_for(b: GpuBuilder, operation: cudnn.Descriptor, dtype: DType) -> cudnn.Descriptor | None:
    algorithms, refused = settings.algorithms, ["DOWN_CONVERT_INPUTS"]
    refused += ["NONDETERMINISTIC"] * algorithms.deterministic
    refused += ["TENSOR_CORE"] * (dtype is float32 and not algorithms.tf32_convolutions)
    with b.gpu:
        return b.gpu.cudnn.plan(operation, refused)


def run(
    b: GpuBuilder, plan: cudnn.Descriptor, views: Sequence[View], written: int, numbers: Sequence[Any] = ()
) -> None:
    """The first `written` views are outputs. `numbers` are floats, or the program's scalars."""
    gpu, sizes = b.gpu, [view.span_bytes for view in views]
    workspace = b.temporary(uint8, (plan.get("workspace_size")[0] + cudnn.WORKSPACE_ALIGNMENT,))

    def execute(workspace: int, *words: int) -> None:
        addresses, given = (
            list(words[: len(sizes)]),
            iter(struct.unpack(f"{len(words)}d", struct.pack(f"{len(words)}q", *words))[len(sizes) :]),
        )
        values = [ctypes.c_float(next(given) if isinstance(each, Scalar) else each) for each in numbers]
        copies = {
            place: gpu.allocator.allocate(sizes[place]) for place, at in enumerate(addresses) if at % cudnn.ALIGNMENT
        }
        for place, (_, address) in copies.items():  # a view may start anywhere, which only a run can tell
            gpu.copy(address, words[place], sizes[place])
            addresses[place], gpu.realigned = address, gpu.realigned + 1
        gpu.cudnn.execute(plan, workspace, [*addresses, *map(ctypes.addressof, values)])
        for place in copies.keys() & range(written):
            gpu.copy(words[place], addresses[place], sizes[place])

    b.call("cudnn", execute, workspace, *views, *(each for each in numbers if isinstance(each, Scalar)))
