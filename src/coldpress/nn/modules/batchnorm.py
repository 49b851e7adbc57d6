"""Batch normalisation."""

from __future__ import annotations

from typing import Any

from ..._base.dtypes import int64
from ..._core.tensor import Tensor
from ..._ops.creation import ones, zeros
from ..._ranks import groups, norms
from .. import functional as F
from ._function_layer import listed
from .lazy import _LazyLayer
from .module import Module, tensors_of
from .normalization import _Affine

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d",
    "SyncBatchNorm",
]  # fmt: skip


class _NormBase(_Affine):
    """A norm of each channel that may keep running statistics."""

    _version = 2  # which added `num_batches_tracked`
    _ranks: Any = range(2, 65)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine, bias, device, dtype)
        self.num_features, self.momentum = num_features, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, start in (
            ("running_mean", zeros(num_features, device=device, dtype=dtype)),
            ("running_var", ones(num_features, device=device, dtype=dtype)),
            ("num_batches_tracked", zeros((), device=device, dtype=int64)),
        ):
            self.register_buffer(name, start if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.running_mean is not None:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks[:2]) + " or higher" * (len(self._ranks) > 2)
            raise ValueError(f"{type(self).__name__}: expected {ranks} input, not shape {tuple(input.shape)}")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: Any, *rest: Any, **named: Any
    ) -> None:
        count = self._buffers.get("num_batches_tracked")
        if count is not None and (local_metadata.get("version") or 1) < 2:
            state_dict.setdefault(f"{prefix}num_batches_tracked", count)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **named)

    def extra_repr(self) -> str:
        return listed(self, "*num_features eps momentum affine bias track_running_stats")


class _BatchNorm(_NormBase):
    _spans_ranks = False

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, weight, bias = tensors_of(self, "running_mean", "running_var", "weight", "bias")
        momentum: Any = self.momentum or 0.0
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:  # a plain average of all batches
                momentum = 1 / self.num_batches_tracked.double()
        if self._spans_ranks and self.training and groups.is_initialized():
            group = groups.own_group(type(self).__name__, getattr(self, "process_group", None))
            if group.size() > 1:
                return norms.batch_norm(group, input, [mean, variance, weight, bias], momentum, self.eps)
        return F.batch_norm(input, mean, variance, weight, bias, self.training or mean is None, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """Standardizes each channel of (N, C) or (N, C, L); see `functional.batch_norm`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardizes each channel of (N, C, H, W); see `functional.batch_norm`."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardizes each channel of (N, C, D, H, W); see `functional.batch_norm`."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch norm of (N, C, *) that trains by the statistics of all ranks' batches together, whatever their sizes."""

    _spans_ranks = True

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """`module`, with each batch norm in it replaced by a `SyncBatchNorm` that holds the same tensors."""
        result = module
        if isinstance(module, _BatchNorm):
            settings = (module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats)
            result = SyncBatchNorm(*settings, process_group).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(result, name, getattr(module, name))
        for name, child in list(module.named_children()):
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result


class _LazyNormBase(_LazyLayer):
    """Learns `num_features` from its first input."""

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _shapes(self, input: Tensor) -> dict[str, Any]:
        self.num_features = input.shape[1]
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), self.num_features)


class LazyBatchNorm1d(_LazyNormBase, BatchNorm1d):
    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyNormBase, BatchNorm2d):
    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyNormBase, BatchNorm3d):
    cls_to_become = BatchNorm3d
