"""Attention in half precision by cuDNN, plain or causal. With a mask or dropout it is left to our own kernels.

cuDNN keeps a row's log-sum-exp. That and a factor of one are our statistics, so either's gradient can follow either.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._base import settings
from ..._base.dtypes import float32, is_half
from ..._base.layout import packed_strides
from ..._kernel import language as kl
from ..._kernel.kernel import View
from ..._loops.copying import copy, in_order
from ..._loops.mapping import map_body
from ..._ops.tiled_attention import attention, attention_gradient
from ..._runtime.gpu import cudnn
from ..._runtime.gpu.program import GpuBuilder
from .planning import number, plan_for, run, tensors

_SCORES, _MASKED = 100, 101  # the numbers of tensors that have no memory
_LEAST_VERSION = 92900  # these operations are young, and this is the release that they were written to
_STEP = 8  # elements; every row must start at a multiple of 16 bytes


def _is_addressable(view: View) -> bool:
    return view.strides[-1] == 1 and all(stride and stride % _STEP == 0 for stride in view.strides[:-1])


def _planned(b: GpuBuilder, kind: str, views: dict[str, View], causal: bool) -> cudnn.Descriptor | None:
    """Inputs that it cannot address are described as the packed copies that it will get."""
    described = [x if _is_addressable(x) else x.restrided(x.shape, packed_strides(x.shape)) for x in views.values()]
    attributes: dict[str, Any] = {**tensors(described, list(views)), "scaledesc": number(len(views) + 1)}
    if causal:
        shape = (*views["qdesc"].shape[:3], views["kdesc"].shape[2])
        scores, masked = (
            cudnn.tensor(n, float32, shape, packed_strides(shape), is_virtual=True) for n in (_SCORES, _MASKED)
        )
        band = cudnn.Descriptor(
            "OPERATION_DIAGONAL_BAND_MASK",
            xdesc=scores,
            bdesc=number(len(views) + 2),
            ydesc=masked,
            comparison_mode="POINTWISE_CMP_GE",
        )
        with b.gpu:
            attributes |= {
                "subgraph": b.gpu.cudnn.graph(band),
                "subgraph_input_uid": _SCORES,
                "subgraph_output_uid": _MASKED,
            }
    return plan_for(b, cudnn.Descriptor(f"OPERATION_SDPA_{kind}", **attributes), views["qdesc"].dtype)


def _suits(outputs: Sequence[View], q: View, mask: View | None, start: Any) -> bool:
    is_plain = settings.algorithms.cudnn and is_half(q.dtype) and mask is None and start is None
    fits = is_plain and q.shape[3] % _STEP == 0 and all(map(_is_addressable, outputs))
    return fits and cudnn.version() >= _LEAST_VERSION


def _run(b: GpuBuilder, plan: cudnn.Descriptor, views: dict[str, View], written: int, scale: Any, causal: bool) -> None:
    given = [x if _is_addressable(x) else in_order(b, x, (0, 1, 2, 3)) for x in views.values()]
    run(b, plan, given, written, [scale, *[-math.inf] * causal])


def _halves(statistics: View) -> list[View]:
    return [statistics.narrowed(2, half, 1).permuted((0, 1, 3, 2)) for half in (0, 1)]


@attention.tuned("cuda")
def _(b: GpuBuilder, out: View, result: View, statistics: View, *inputs: Any, causal: bool, keeps: bool) -> Any:
    q, k, v, mask, scale, start, _ = inputs
    totals = b.temporary(float32, (*q.shape[:3], 1))
    views = {"odesc": out, "statsdesc": totals, "qdesc": q, "kdesc": k, "vdesc": v}
    if not _suits([out], q, mask, start) or (plan := _planned(b, "FWD", views, causal)) is None:
        return NotImplemented
    _run(b, plan, views, 2, scale, causal)
    if keeps:
        map_body(b, lambda total: (total, 1.0), [totals], _halves(statistics))
        copy(b, out, result)
    return None


@attention_gradient.tuned("cuda")
def _(b: GpuBuilder, to_query: View, to_key: View, to_value: View, *inputs: Any, causal: bool) -> Any:
    incoming, result, statistics, q, k, v, mask, scale, start, _ = inputs
    totals = b.temporary(float32, (*q.shape[:3], 1))
    views = {"dqdesc": to_query, "dkdesc": to_key, "dvdesc": to_value, "qdesc": q, "kdesc": k, "vdesc": v}
    views |= {"odesc": result, "statsdesc": totals, "doddesc": incoming}
    if not _suits([to_query, to_key, to_value], q, mask, start) or (plan := _planned(b, "BWD", views, causal)) is None:
        return NotImplemented
    map_body(b, lambda peak, factor: peak - kl.log(factor), _halves(statistics), [totals])
    return _run(b, plan, views, 3, scale, causal)
