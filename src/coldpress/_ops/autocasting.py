"""Which ops `autocast` runs in half precision, and which in float32. The lists are PyTorch's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._base.dtypes import DType, bfloat16, float16, float32
from .._core.state import changed, thread
from .._core.tensor import Tensor

_NARROW = frozenset((
    "addbmm", "addmm", "baddbmm", "bmm", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
    "conv_transpose3d", "linear", "matmul", "mm", "prelu", "scaled_dot_product_attention",
))  # fmt: skip
_WIDE = frozenset((
    "avg_pool3d", "binary_cross_entropy", "binary_cross_entropy_with_logits", "cdist", "cosine_embedding_loss",
    "cross_entropy", "ctc_loss", "grid_sample", "hinge_embedding_loss", "huber_loss", "kl_div", "l1_loss",
    "margin_ranking_loss", "max_pool3d", "mse_loss", "multi_margin_loss", "multilabel_margin_loss", "nll_loss",
    "poisson_nll_loss", "prod", "quantile", "smooth_l1_loss", "soft_margin_loss", "trace", "triplet_margin_loss",
))  # fmt: skip
_NARROW_ON_GPUS = frozenset(("addmv", "mv"))
_WIDE_ON_GPUS = frozenset((
    "cosine_similarity", "cumprod", "cumsum", "dist", "erfinv", "exp", "expm1", "group_norm", "layer_norm", "log",
    "log10", "log1p", "log2", "log_softmax", "logsumexp", "norm", "normalize", "pdist", "pow", "reciprocal", "renorm",
    "rsqrt", "softmax", "softmin", "softplus", "sum",
))  # fmt: skip


def cast(item: Any, dtype: DType) -> Any:
    """Double precision is taken to be meant."""
    return item.to(dtype) if isinstance(item, Tensor) and item.dtype in (float32, bfloat16, float16) else item


def following_autocast(function: Callable[..., Any]) -> Any:
    """`function`, with its tensors converted first if its name is listed."""
    name = function.__name__.removeprefix("functional_")
    narrows, on_cpu = name in _NARROW | _NARROW_ON_GPUS, name not in _WIDE_ON_GPUS | _NARROW_ON_GPUS
    if not (narrows or name in _WIDE or not on_cpu) or hasattr(function, "uncast"):
        return function

    def converted(item: Any, halves: dict[str, DType]) -> Any:
        if not isinstance(item, Tensor) or item.device.type not in halves or (item.is_cpu and not on_cpu):
            return item
        return cast(item, halves[item.device.type] if narrows else float32)

    @functools.wraps(function)
    def casting(*args: Any, **kwargs: Any) -> Any:
        if (halves := thread.autocast) is None or kwargs.get("out") is not None:
            return function(*args, **kwargs)
        with changed(autocast=None):
            return function(
                *[converted(x, halves) for x in args], **{k: converted(x, halves) for k, x in kwargs.items()}
            )

    casting.uncast = function  # type: ignore[attr-defined]
    return casting
