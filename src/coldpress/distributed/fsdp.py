"""Models that outgrow one process: each rank keeps a share of the rows of every parameter, and of its gradient.

A sharded module gathers its whole parameters for the length of a call. The tape keeps only a note of those that it
saves, and the backward pass gathers them again. So one module's are whole at a time, with those of the ones round it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._base import trees
from .._base.dtypes import DType
from .._base.layout import Layout
from .._core.function import Function, once_differentiable
from .._core.state import changed, no_grad, thread
from .._core.tensor import Tensor, alias, make_tensor
from .._ranks.averaging import copy_from, require_same_model
from .._ranks.collectives import all_reduce
from .._ranks.engines import ReduceOp
from .._ranks.groups import ProcessGroup, own_group
from .._ranks.shards import Shard, ShardedTensor, averaged_parts, gathered
from ..nn import Module, Parameter
from ..nn.parameter import is_lazy
from .device_mesh import DeviceMesh

__all__ = [
    "FSDPModule", "MixedPrecisionPolicy", "ShardedParameter", "ShardedTensor", "fully_shard",
    "register_fsdp_forward_method",
]  # fmt: skip


@dataclasses.dataclass(frozen=True)
class MixedPrecisionPolicy:
    """The dtypes in which parameters are gathered and used, gradients are sent, and results are returned."""

    param_dtype: DType | None = None
    reduce_dtype: DType | None = None
    output_dtype: DType | None = None
    cast_forward_inputs: bool = True


class ShardedParameter(ShardedTensor, Parameter):
    """A parameter after `fully_shard`."""


def _cast(tree: Any, dtype: DType | None) -> Any:
    if dtype is None:
        return tree
    return trees.mapped(lambda x: x.to(dtype) if isinstance(x, Tensor) and x.is_floating_point() else x, tree)


def _by_kind(tensors: Sequence[Tensor]) -> list[list[int]]:
    places: dict[Any, list[int]] = {}
    for place, tensor in enumerate(tensors):
        places.setdefault((tensor.dtype, tensor.device), []).append(place)
    return list(places.values())


def _mark_gradient(parameter: Tensor) -> None:
    if parameter._grad is not None and parameter._grad._shard is None and not parameter._grad.requires_grad:
        parameter._grad = parameter._shard.marked(parameter._grad)


@dataclasses.dataclass(eq=False)
class _Unit:
    """The parameters that one module gathers together, and where in its tree each belongs."""

    name: str
    parameters: list[Tensor]
    homes: list[tuple[dict[str, Any], str, int]]  # a module's `_parameters`, the key, and the index in `parameters`
    replicas: ProcessGroup | None
    policy: MixedPrecisionPolicy
    reshards: bool

    def wholes(self) -> list[Tensor]:
        with no_grad():
            parts, found = _cast([alias(x) for x in self.parameters], self.policy.param_dtype), dict[int, Tensor]()
        for places in _by_kind(parts):
            shards = [self.parameters[place]._shard for place in places]
            found |= dict(zip(places, gathered(shards, [parts[place] for place in places], self.name)))
        return [found[place] for place in range(len(parts))]

    def averaged(self, grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        result: list[Tensor | None] = [None] * len(grads)
        for kind in _by_kind(self.parameters):
            if not (places := [place for place in kind if self.parameters[place].requires_grad]):
                continue
            trained, given = [self.parameters[place] for place in places], [grads[place] for place in places]
            sent = (self.policy.reduce_dtype or self.policy.param_dtype) if trained[0].is_floating_point() else None
            likes = [parameter._layout.packed(dtype=sent) for parameter in trained]
            parts, flags = averaged_parts([parameter._shard for parameter in trained], likes, given, self.name)
            if self.replicas is not None:
                for work in [all_reduce(x, ReduceOp.AVG, self.replicas, async_op=True) for x in (*parts, flags)]:
                    assert work is not None
                    work.wait()
            # Only a rank that lacks a gradient needs to know, and reading the flags splits a compiled plan.
            used = flags.tolist() if any(grad is None for grad in given) else [True] * len(given)
            for place, part, is_used in zip(places, parts, used):
                result[place] = part if is_used else None
        return result

    @contextlib.contextmanager
    def holding(self, wholes: Sequence[Tensor]) -> Iterator[None]:
        before = [registry[key] for registry, key, _ in self.homes]
        try:
            for registry, key, place in self.homes:
                registry[key] = wholes[place]
            yield
        finally:
            for (registry, key, _), tensor in zip(self.homes, before):
                registry[key] = tensor

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        if not self.parameters:
            yield
            return
        for parameter in self.parameters:
            if parameter._requires_grad and _mark_gradient not in (parameter._hooks_after_accumulating or {}).values():
                parameter.register_post_accumulate_grad_hook(_mark_gradient)
        call = _Call(self)
        wholes = _Gather.apply(call, *self.parameters)
        hooks = {}
        if self.reshards and thread.grad_enabled:
            hooks = {"saving": (call.packer(wholes), _unpack), "reentered": (*thread.reentered, call.again)}
        elif thread.grad_enabled:
            hooks = {"reentered": (*thread.reentered, functools.partial(self.holding, wholes))}
        with self.holding(wholes), changed(**hooks):
            yield


class _Call:
    """One call of a unit. The notes on the tape keep it alive, and with it what was gathered a second time."""

    def __init__(self, unit: _Unit) -> None:
        self.unit, self.versions = unit, [parameter._version for parameter in unit.parameters]
        self.regathered: list[Tensor] | None = None

    def wholes(self) -> list[Tensor]:
        if self.regathered is None:
            if self.versions != [parameter._version for parameter in self.unit.parameters]:
                raise _modified(f"a parameter of {self.unit.name}")
            self.regathered = self.unit.wholes()
        return self.regathered

    def again(self) -> Any:
        """For code inside the module that a checkpoint runs a second time."""
        pairs = zip(self.wholes(), self.unit.parameters)
        return self.unit.holding([alias(whole).requires_grad_(part.requires_grad) for whole, part in pairs])

    def packer(self, wholes: Sequence[Tensor]) -> Any:
        places, outer = {whole._storage: place for place, whole in enumerate(wholes)}, thread.saving

        def pack(tensor: Tensor) -> Any:
            if (place := places.get(tensor._storage)) is not None:
                return _Note(self, place, tensor._layout, tensor._offset)
            return (outer[1], outer[0](tensor)) if outer else (_unchanged, (alias(tensor), tensor._version))

        return pack


class _Note(NamedTuple):
    call: _Call
    place: int
    layout: Layout
    offset: int


def _modified(what: str) -> RuntimeError:
    return RuntimeError(
        f"one of the variables needed for gradient computation has been modified by an inplace operation: {what}"
    )


def _unchanged(kept: tuple[Tensor, int]) -> Tensor:
    if kept[0]._version != kept[1]:
        raise _modified(f"a tensor {kept[0]._layout}")
    return kept[0]


def _unpack(packed: Any) -> Tensor:
    if type(packed) is _Note:
        return make_tensor(packed.call.wholes()[packed.place]._storage, packed.layout, packed.offset)
    return packed[0](packed[1])


class _Gather(Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *parts: Tensor) -> tuple[Tensor, ...]:
        ctx.unit, ctx.call, wholes = call.unit, weakref.ref(call), call.unit.wholes()
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*[whole for whole, part in zip(wholes, parts) if not part.requires_grad])
        return tuple(wholes)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if (call := ctx.call()) is not None:
            call.regathered = None
        return None, *ctx.unit.averaged(grads)


class FSDPModule:
    """What `fully_shard` adds to a module's class."""

    _unit: _Unit

    def _sharded_call(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        policy = self._unit.policy
        args, kwargs = _cast((args, kwargs), policy.param_dtype if policy.cast_forward_inputs else None)
        with self._unit.in_use():
            return _cast(method(*args, **kwargs), policy.output_dtype)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._sharded_call(super().__call__, *args, **kwargs)  # type: ignore[misc]

    def set_reshard_after_forward(self, reshard_after_forward: bool, recurse: bool = True) -> None:
        for module in self.modules() if recurse else [self]:  # type: ignore[attr-defined]
            if isinstance(module, FSDPModule):
                module._unit.reshards = reshard_after_forward

    def set_requires_gradient_sync(self, requires_gradient_sync: bool, *, recurse: bool = True) -> None:
        """Has no effect: every backward pass averages its gradients, which add up to the same."""


@functools.cache
def _sharded_class(cls: type) -> type:
    return type(f"FSDP{cls.__name__}", (FSDPModule, cls), {"__module__": cls.__module__})


def _own_modules(module: Module, prefix: str = "") -> Iterator[tuple[str, Module]]:
    """It and those below it, apart from what an earlier `fully_shard` has taken."""
    yield prefix, module
    for name, child in module.named_children():
        if not isinstance(child, FSDPModule):
            yield from _own_modules(child, f"{prefix}{name}.")


def fully_shard(
    module: Any,
    *,
    mesh: DeviceMesh | None = None,
    reshard_after_forward: bool | None = None,
    mp_policy: MixedPrecisionPolicy = MixedPrecisionPolicy(),
    ignored_params: Any = None,
) -> Any:
    """Spread the parameters of `module`, or of each of a list, over the ranks; and average their gradients.

    Call it on each large block, then on the whole model, and then make the optimizer. All ranks start with rank 0's
    values. A `mesh` of two dimensions shards along the second and repeats that along the first. If
    `reshard_after_forward` is false, whole parameters are kept for the backward pass, which saves gathering them again.
    """
    if isinstance(module, (list, tuple)):
        options = {"reshard_after_forward": reshard_after_forward, "ignored_params": ignored_params}
        return [fully_shard(each, mesh=mesh, mp_policy=mp_policy, **options) for each in module]
    if not isinstance(module, Module) or type(module).forward is Module.forward:
        raise ValueError(f"fully_shard: expected a module that has a forward method, not {type(module).__name__}")
    if isinstance(module, FSDPModule):
        raise ValueError(f"fully_shard: this {type(module).__name__} is sharded already")
    if mesh is not None and mesh.ndim > 2:
        raise ValueError(f"fully_shard: the mesh must have one dimension or two, not {mesh.ndim}")
    group = own_group("fully_shard", mesh and mesh.get_group(-1))
    replicas = mesh.get_group(0) if mesh and mesh.ndim == 2 else None
    places: dict[Tensor, int] = {}
    homes, named, ignored = [], {}, set(ignored_params or ())
    for prefix, each in _own_modules(module):
        for key, tensor in (*each._parameters.items(), *each._buffers.items()):
            if is_lazy(tensor):
                raise RuntimeError(f"fully_shard: {prefix}{key} is uninitialized; call the module once first")
            if tensor is not None and tensor not in ignored:
                if key in each._parameters:
                    homes.append((each._parameters, key, places.setdefault(tensor, len(places))))
                if tensor._shard is None:  # a parameter that is tied to another module's may be sharded already
                    named[prefix + key] = tensor
    for line in filter(None, (replicas, group)):
        require_same_model(line, "fully_shard", named)
        copy_from(line, "the broadcast of a model's weights", list(named.values()))
    for parameter in places:
        if parameter._shard is None:
            shard = Shard(tuple(parameter.shape), group)
            part = shard.part_of(parameter.data)
            parameter.data, parameter.grad = part._laid_out_like(part._layout.packed()), None
            parameter.__class__, parameter._shard = ShardedParameter, shard
    reshards = reshard_after_forward is not False
    vars(module)["_unit"] = _Unit(f"a {type(module).__name__}", list(places), homes, replicas, mp_policy, reshards)
    module.__class__ = _sharded_class(type(module))  # type: ignore[arg-type]
    return module


def register_fsdp_forward_method(module: Module, method_name: str) -> None:
    """Have another method of a sharded module, such as `generate`, gather its parameters as a call does."""
    if isinstance(module, FSDPModule):
        setattr(module, method_name, functools.partial(module._sharded_call, getattr(module, method_name)))
