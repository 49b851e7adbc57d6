"""Look-up tables."""

from __future__ import annotations

from typing import Any, Self

from ..._core.tensor import Tensor
from ..._ops.creation import empty
from .. import functional as F
from .. import init
from ..parameter import Parameter
from ._function_layer import listed
from .module import Module, tensors_of

__all__ = ["Embedding", "EmbeddingBag"]  # fmt: skip


class _Table(Module):
    def __init__(
        self,
        shape: tuple[int, int],
        weight: Tensor | None,
        padding_idx: int | None,
        device: Any,
        dtype: Any,
        freeze: bool,
        **settings: Any,
    ) -> None:
        super().__init__()
        name, rows = type(self).__name__, shape[0]
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise AssertionError(f"{name}: padding_idx {padding_idx} is not one of {rows} rows")
        if weight is not None and weight.shape != shape:
            raise AssertionError(f"{name}: the weight must have shape {shape}, not {tuple(weight.shape)}")
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        vars(self).update(settings)
        self.weight = Parameter(empty(shape, device=device, dtype=dtype) if weight is None else weight, not freeze)
        if weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    @classmethod
    def _holding(cls, embeddings: Tensor, freeze: bool, *args: Any, **kwargs: Any) -> Any:
        if embeddings.ndim != 2:
            raise AssertionError(f"from_pretrained: expected a matrix, not shape {tuple(embeddings.shape)}")
        make: Any = cls
        return make(*embeddings.shape, *args, **kwargs, _weight=embeddings).requires_grad_(not freeze)


_USUAL = {"max_norm": None, "norm_type": 2, "scale_grad_by_freq": False}


class Embedding(_Table):
    """A learned vector for each index. The one at `padding_idx` starts as zeros and is not trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        settings = dict(zip(_USUAL, (max_norm, norm_type, scale_grad_by_freq)), sparse=sparse)
        super().__init__((num_embeddings, embedding_dim), _weight, padding_idx, device, dtype, _freeze, **settings)

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any) -> Self:
        """A table that holds `embeddings`. The other arguments are the constructor's, from `padding_idx` on."""
        return cls._holding(embeddings, freeze, *args, **kwargs, _freeze=freeze)

    def forward(self, input: Tensor) -> Tensor:
        (weight,) = tensors_of(self, "weight")
        return F.embedding(
            input, weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    def extra_repr(self) -> str:
        return listed(self, "*num_embeddings *embedding_dim", padding_idx=None, **_USUAL, sparse=False)


class EmbeddingBag(_Table):
    """The sum, mean or maximum of the learned vectors in each bag; see `functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        settings = dict(zip(_USUAL, (max_norm, norm_type, scale_grad_by_freq)), sparse=sparse)
        super().__init__((num_embeddings, embedding_dim), _weight, padding_idx, device, dtype, False, **settings)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A table that holds `embeddings`."""
        settings = (max_norm, norm_type, scale_grad_by_freq, mode, sparse)
        return cls._holding(
            embeddings, freeze, *settings, include_last_offset=include_last_offset, padding_idx=padding_idx
        )

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        settings = {
            name: getattr(self, name) for name in (*_USUAL, "mode", "sparse", "include_last_offset", "padding_idx")
        }
        return F.embedding_bag(input, self.weight, offsets, per_sample_weights=per_sample_weights, **settings)

    def extra_repr(self) -> str:
        parts = (
            listed(self, "*num_embeddings *embedding_dim", **_USUAL),
            f"mode={self.mode!r}",
            listed(self, "", padding_idx=None),
        )
        return ", ".join(filter(None, parts))
