"""Caffe's six ways to turn a gradient into a change. They differ from PyTorch's in where the rate and epsilon enter."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._ops.creation import zeros_like
from ..._ops.joining import stack
from .nets import Blob
from .settings import Settings


def start_history(blobs: Sequence[Blob], settings: Settings) -> None:
    for blob in blobs:
        blob.history = [zeros_like(blob.value) for _ in range(2 if settings.type in ("AdaDelta", "Adam") else 1)]


def _blend(average: Tensor, latest: Tensor, kept: float) -> Tensor:
    return average.mul_(kept).add_(latest * (1 - kept))


def _change(grad: Tensor, history: Sequence[Tensor], rate: float, step: int, s: Settings) -> Tensor:
    first = history[0]
    if s.type in ("SGD", "Nesterov"):
        first.mul_(s.momentum).add_(grad * rate)
        return first if s.type == "SGD" else first * s.momentum + grad * rate
    if s.type == "AdaGrad":
        return grad * rate / (first.add_(grad * grad).sqrt() + s.delta)
    if s.type == "RMSProp":
        return grad * rate / (_blend(first, grad * grad, s.rms_decay).sqrt() + s.delta)
    if s.type == "AdaDelta":
        change = grad * ((history[1] + s.delta) / (_blend(first, grad * grad, s.momentum) + s.delta)).sqrt()
        _blend(history[1], change * change, s.momentum)
        return change * rate
    rate *= math.sqrt(1 - s.momentum2 ** (step + 1)) / (1 - s.momentum ** (step + 1))
    return _blend(first, grad, s.momentum) * rate / (_blend(history[1], grad * grad, s.momentum2).sqrt() + s.delta)


@no_grad()
def update(blobs: Sequence[Blob], settings: Settings, rate: float, step: int) -> None:
    """Use up the gradients. Their sum over `iter_size` batches is clipped, then averaged, and then decay is added."""
    learned = [blob for blob in blobs if blob.lr_mult]
    grads = [zeros_like(blob.value) if blob.value.grad is None else blob.value.grad for blob in learned]
    if settings.clip_gradients >= 0:
        length = stack([grad.square().sum() for grad in grads]).sum().sqrt()
        grads = [grad * (settings.clip_gradients / length.clamp(min=1e-30)).clamp(max=1) for grad in grads]
    for blob, grad in zip(learned, grads):
        grad = grad / settings.iter_size if settings.iter_size > 1 else grad
        if decay := settings.weight_decay * blob.decay_mult:
            grad = grad + (blob.value if settings.regularization_type == "L2" else blob.value.sign()) * decay
        blob.value.sub_(_change(grad, blob.history, rate * blob.lr_mult, step, settings))
        blob.value.grad = None
