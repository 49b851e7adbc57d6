"""Batch norms folded into the layers before them, found by watching the model run."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import Any

from .._base.trees import leaves
from .._core.tensor import Tensor
from ..nn import BatchNorm1d, BatchNorm2d, BatchNorm3d, Identity, Module
from ..nn.utils.fusion import fuse_conv_bn_weights

_TOLERANCE = 1e-4  # of an output's largest value


def run(model: Module, batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return model(**batch)
    return model(*batch) if isinstance(batch, (tuple, list)) else model(batch)


def replace(model: Module, replacements: Mapping[int, Module]) -> Module:
    """Layers are given by their `id`. Returns the model, or what replaces it."""
    for parent in list(model.modules()):
        parent._modules.update({name: replacements.get(id(child), child) for name, child in parent._modules.items()})
    return replacements.get(id(model), model)


def is_foldable(layer: Any) -> bool:
    plain = type(layer) in (BatchNorm1d, BatchNorm2d, BatchNorm3d) and not (
        layer._forward_hooks or layer._forward_pre_hooks
    )
    return plain and layer.running_var is not None


def _pairs(model: Module, layers: Iterable[Module], batch: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """Each layer whose result went straight into a norm, if both ran once; and the model's result."""
    calls: collections.Counter[Module] = collections.Counter()
    pairs: list[tuple[Any, Any]] = []
    latest: list[Any] = [None, None]

    def note(layer: Any, args: Any, result: Any) -> None:
        calls[layer] += 1
        if layer not in norms:
            latest[:] = layer, result
        elif args and args[0] is latest[1] and result.ndim == latest[0].weight.ndim:
            pairs.append((latest[0], layer))

    norms = list(filter(is_foldable, model.modules()))
    hooks = [layer.register_forward_hook(note) for layer in (*layers, *norms)]
    result = run(model, batch)
    for hook in hooks:
        hook.remove()
    return [pair for pair in pairs if calls[pair[0]] == calls[pair[1]] == 1], result


def fold_norms(model: Module, layers: Iterable[Module], batch: Any) -> None:
    """All are put back if the result for `batch` changes, as it will if a layer's result has other uses."""
    pairs, expected = _pairs(model, layers, batch)
    before = [(layer.weight, layer.bias) for layer, _ in pairs]
    for layer, norm in pairs:
        layer.weight, layer.bias = fuse_conv_bn_weights(
            layer.weight, layer.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
    stand_ins = {id(norm): Identity() for _, norm in pairs}
    replace(model, stand_ins)
    outputs = [pair for pair in zip(leaves(run(model, batch)), leaves(expected)) if isinstance(pair[1], Tensor)]
    if not (outputs and all(_is_near(*pair) for pair in outputs)):
        replace(model, {id(stand_ins[id(norm)]): norm for _, norm in pairs})
        for (layer, _), tensors in zip(pairs, before):
            layer.weight, layer.bias = tensors


def _is_near(got: Tensor, expected: Tensor) -> bool:
    if got.shape != expected.shape or not (expected.is_floating_point() and expected.numel()):
        return got.equal(expected)
    return bool((got - expected).abs().max() <= _TOLERANCE * expected.abs().max())
