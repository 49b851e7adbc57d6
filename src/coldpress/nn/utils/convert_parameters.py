"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from ..._core.tensor import Tensor
from ..._ops.expose import require_tensor
from ..._ops.joining import cat

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make the parameters views of consecutive parts of `vec`."""
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    parts = require_tensor("vector_to_parameters", "vec", vec).detach().narrow(0, 0, sum(sizes)).split(sizes)
    for parameter, part in zip(parameters, parts):
        parameter.data = part.view_as(parameter)
