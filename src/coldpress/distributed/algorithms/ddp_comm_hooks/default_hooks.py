"""Averaging gradients as they are, or in half the bytes. The state of each hook is a process group, or None."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...._base.dtypes import DType, bfloat16, float16
from ...._ranks.averaging import GradBucket
from ...._ranks.collectives import all_reduce
from ...._ranks.engines import ReduceOp
from ...._ranks.work import Future

__all__ = ["allreduce_hook", "bf16_compress_hook", "fp16_compress_hook"]


def _sending_as(name: str, dtype: DType | None, how: str) -> Callable[[Any, GradBucket], Future]:
    def hook(process_group: Any, bucket: GradBucket) -> Future:
        buffer = bucket.buffer()
        work = all_reduce(buffer.to(dtype or buffer.dtype), ReduceOp.AVG, process_group, async_op=True)
        assert work is not None
        return work.get_future().then(lambda future: buffer.copy_(future.value()[0]))

    hook.__name__ = hook.__qualname__ = name
    hook.__doc__ = f"Average a bucket, sending it {how}."
    vars(hook)["sends_as"] = dtype  # with which the buckets do this themselves, during the backward pass
    return hook


allreduce_hook = _sending_as("allreduce_hook", None, "as it is")
bf16_compress_hook = _sending_as("bf16_compress_hook", bfloat16, "as bfloat16")
fp16_compress_hook = _sending_as("fp16_compress_hook", float16, "as float16")
