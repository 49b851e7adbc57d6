"""Training one model in several processes, each on its share of every batch."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from ..._base import trees
from ..._core.state import thread
from ..._core.tensor import Tensor
from ..._ranks.averaging import BUCKET_BYTES, Averager, copy_from, require_same_model
from ..._ranks.groups import ProcessGroup, own_group
from ..._ranks.objects import from_all
from ..modules.module import Module
from ..parameter import is_lazy

__all__ = ["DistributedDataParallel"]
_NAME = "DistributedDataParallel"


def _share_buffers(group: ProcessGroup, module: Module, ignored: set[str]) -> None:
    buffers = [buffer for name, buffer in module.named_buffers() if name not in ignored]
    copy_from(group, "the broadcast of a model's buffers", buffers)


class DistributedDataParallel(Module):
    """Calls `module`, and has each `backward()` average its gradients over the ranks of `process_group`.

    All ranks start with rank 0's weights and, if `broadcast_buffers`, have its buffers after each backward pass.
    Gradients travel in buckets of up to `bucket_cap_mb` megabytes, while the rest are still being computed. If
    `device_ids` names a device, inputs are moved to it.

    Unused parameters are always found, and `.grad` always views a bucket, so PyTorch's other options have no effect.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Any = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        device_mesh: Any = None,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"{_NAME}: expected a module, not {type(module).__name__}")
        if bucket_cap_mb is not None and not 0 <= bucket_cap_mb < math.inf:
            raise ValueError(f"{_NAME}: bucket_cap_mb must be a number of megabytes, not {bucket_cap_mb}")
        self.module, self.device_ids, self.broadcast_buffers = module, device_ids, broadcast_buffers
        self.process_group = own_group(_NAME, device_mesh.get_group() if device_mesh else process_group)
        self.bucket_bytes_cap = BUCKET_BYTES if bucket_cap_mb is None else int(bucket_cap_mb * (1 << 20))
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self.require_backward_grad_sync = True
        named = {**dict(module.named_parameters()), **dict(module.named_buffers())}
        named = {name: tensor for name, tensor in named.items() if name not in self.parameters_to_ignore}
        if any(map(is_lazy, named.values())):
            raise RuntimeError(f"{_NAME}: the module has uninitialized parameters; call it once first")
        if any(tensor._shard is not None for tensor in named.values()):
            raise RuntimeError(f"{_NAME}: the module is sharded, and fully_shard averages its gradients already")
        if init_sync:
            require_same_model(self.process_group, _NAME, named)
        if not any(tensor.requires_grad for tensor in named.values()):
            raise RuntimeError(
                f"{_NAME} is not needed when a module doesn't have any parameter that requires a gradient"
            )
        if init_sync:
            own = () if broadcast_buffers else dict(module.named_buffers())
            shared = [tensor for name, tensor in named.items() if name not in own]
            copy_from(self.process_group, "the broadcast of a model's weights", shared)
        self._follow()

    def _follow(self) -> None:
        self._trained = [x for name, x in self.module.named_parameters() if name not in self.parameters_to_ignore]
        self._frozen = [x for x in self._trained if not x.requires_grad]
        self._averager = Averager(
            self.process_group, [x for x in self._trained if x.requires_grad], self.bucket_bytes_cap
        )
        self._joining = False
        if self.broadcast_buffers:
            self._averager.after = functools.partial(
                _share_buffers, self.process_group, self.module, self.parameters_to_ignore
            )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_averager": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._follow()

    @property
    def device(self) -> Any:
        return self._trained[0].device

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if thread.grad_enabled:
            if any(parameter._requires_grad for parameter in self._frozen):
                self._take_in_thawed()
            self._averager.switch(self.require_backward_grad_sync)
            if self._joining and self.require_backward_grad_sync:
                self._who_goes_on(True)
        if self.device_ids:
            inputs, kwargs = trees.mapped(lambda x: x.to(self.device) if isinstance(x, Tensor) else x, (inputs, kwargs))
        return self.module(*inputs, **kwargs)

    def _take_in_thawed(self) -> None:
        old, joining = self._averager, self._joining
        old.switch(False)
        self._follow()
        self._averager.sent_as, self._averager.hook, self._joining = old.sent_as, old.hook, joining

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Within it, gradients only add up on each rank. The first pass after it averages the sums."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        self._averager.switch(False)
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def register_comm_hook(self, state: Any, hook: Callable[[Any, Any], Any]) -> None:
        """Have `hook(state, bucket)` average each bucket. It returns a future of the result.

        Those of `distributed.algorithms.ddp_comm_hooks.default_hooks` overlap the backward pass; others run after it.
        """
        if not callable(hook):
            raise TypeError("register_comm_hook: the hook must be callable")
        is_built_in = hasattr(hook, "sends_as") and state in (None, self.process_group)
        self._averager.sent_as = hook.sends_as if is_built_in else None  # type: ignore[attr-defined]
        self._averager.hook = None if is_built_in else functools.partial(hook, state)

    def _who_goes_on(self, goes_on: bool) -> list[bool]:
        return from_all(self.process_group, "a step within join()", goes_on)

    @contextlib.contextmanager
    def join(self, enable: bool = True) -> Iterator[None]:
        """Put round a training loop in which the ranks may take different numbers of steps.

        A rank that has finished adds zeros to the others' gradients, and all end with the weights of the last. The
        loop may hold no other collectives, such as `SyncBatchNorm`'s.
        """
        self._joining = enable
        try:
            yield
        finally:
            self._joining = False
        if not enable:
            return
        self._averager.switch(True)
        idle_steps = 0
        while any(self._who_goes_on(False)):
            idle_steps += 1
            self.module.zero_grad()
            self._averager.average()
        everyones = from_all(self.process_group, "the end of join()", idle_steps)
        copy_from(self.process_group, "the broadcast of a model's weights", self._trained, everyones.index(0))
