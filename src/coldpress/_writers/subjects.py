"""Capturing a module: its weights' names, the names of its parts, and its mode."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from .._base import trees
from .._base.device import CPU
from .._capture.probing import FreeSize, capture
from .._capture.program import Program
from .._capture.tracing import Vocabulary
from .._core.random import get_rng_state, set_rng_state
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._readers import linking
from ..nn.modules.module import Module

Export = TypeVar("Export", bound=Callable[..., Any])


def _owner(model: Any) -> Module:
    """A module itself, or the one whose method it is; or an empty one, for a plain function."""
    return next((each for each in (model, getattr(model, "__self__", None)) if isinstance(each, Module)), Module())


@contextlib.contextmanager
def left_as_it_was(module: Any, training: bool | None = False) -> Iterator[None]:
    """Within it, `module` is in the mode `training` unless that is None."""
    module = _owner(module)
    modes, chance = [(part, part.training) for part in module.modules()], get_rng_state()
    buffers = [(buffer, buffer._storage.writes, buffer.detach().clone()) for buffer in module.buffers()]
    try:
        if training is not None:
            module.train(training)
        yield
    finally:
        with no_grad():
            for buffer, writes, saved in buffers:
                if buffer._storage.writes != writes:
                    buffer.copy_(saved)
        set_rng_state(chance)
        for part, mode in modes:
            part.training = mode


def from_any_device(export: Export) -> Export:
    """What is written runs on a processor. So while `export` works, its modules and tensors are on the CPU."""

    @functools.wraps(export)
    def on_the_cpu(*args: Any, **kwargs: Any) -> Any:
        modules = [_owner(each) for each in (*args, *kwargs.values())]
        held = [x for module in modules for x in (*module.parameters(), *module.buffers()) if not x.is_cpu]
        if any(isinstance(x, Tensor) and not x.is_cpu for x in trees.leaves((args, kwargs))):
            args, kwargs = trees.mapped(lambda x: x.detach().cpu() if isinstance(x, Tensor) else x, (args, kwargs))
        originals = [x.data for x in held]
        try:
            for x in held:
                x.data = x.data.cpu()
            with CPU:
                return export(*args, **kwargs)
        finally:
            for x, original in zip(held, originals):
                x.data = original

    return cast(Export, on_the_cpu)


def capture_module(
    module: Any,
    call: Callable[..., Any],
    inputs: Sequence[Tensor],
    free: Sequence[FreeSize],
    vocabulary: Callable[[dict[Any, Any]], Vocabulary],
    training: bool | None = False,
) -> Program:
    """`call(*inputs)` runs `module`, in the mode `training` unless that is None. The module is left as it was."""
    module = _owner(module)
    names = {id(part): name for name, part in module.named_modules()}
    scopes = {
        Module.__call__: lambda given: names.get(id(given["self"]), ""),
        linking.call_step: lambda given: given["step"].node.name or given["step"].node.outputs[0],
    }
    weights = {id(tensor): name for name, tensor in (*module.named_parameters(), *module.named_buffers())}
    with left_as_it_was(module, training):
        return capture(call, inputs, free, vocabulary(scopes), weights)
