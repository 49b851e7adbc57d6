"""An optimizer whose state is spread over the ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.state import enable_grad
from .._core.tensor import Tensor
from .._ranks.averaging import copy_from, require_same_model
from .._ranks.groups import own_group
from .._ranks.objects import gather_object
from ..optim.optimizer import Optimizer, ParamsT, _all_parameters

__all__ = ["ZeroRedundancyOptimizer"]
_NAME = "ZeroRedundancyOptimizer"


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if name not in ("params", "param_names")}


class ZeroRedundancyOptimizer(Optimizer):
    """Each rank runs `optimizer_class(..., **defaults)` on its share of the parameters, and sends them to the others.

    It is for use with `DistributedDataParallel`. A parameter is never split, so any optimizer that treats each by
    itself will do. `parameters_as_bucket_view` and `overlap_with_ddp` have no effect.
    """

    def __init__(
        self,
        params: ParamsT,
        optimizer_class: Callable[..., Optimizer],
        process_group: Any = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        self.process_group = own_group(_NAME, process_group)
        self.rank, self.world_size = self.process_group.rank(), self.process_group.size()
        self._shares: list[list[Tensor]] = [[] for _ in range(self.world_size)]
        self._own_groups: list[dict[str, Any]] = []
        self._consolidated: dict[int, Any] | None = None
        super().__init__(params, defaults)
        self.optim = optimizer_class(self._own_groups, **defaults)
        self.state, self.defaults = self.optim.state, self.optim.defaults
        self._take_settings()

    def _take_settings(self) -> None:
        for group, own in zip(self.param_groups, self.optim.param_groups):
            group.update(_settings(own))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Every rank must call it. The largest parameter goes first, each to the rank that has least."""
        super().add_param_group(param_group)
        parameters = param_group["params"]
        if any(parameter._shard is not None for parameter in parameters):
            raise ValueError(f"{_NAME}: after fully_shard, an ordinary optimizer's state is sharded already")
        require_same_model(self.process_group, _NAME, {f"parameter {n}": x for n, x in enumerate(parameters)})
        loads = [sum(x.numel() * x.requires_grad for x in share) for share in self._shares]
        for parameter in sorted(parameters, key=Tensor.numel, reverse=True):
            self._shares[place := loads.index(min(loads))].append(parameter)
            loads[place] += parameter.numel() * parameter.requires_grad
        mine = set(self._shares[self.rank])
        own = _settings(param_group) | {"params": [parameter for parameter in parameters if parameter in mine]}
        if hasattr(self, "optim"):
            self.optim.add_param_group(own)
            self._take_settings()
        else:
            self._own_groups.append(own)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Every rank must call it."""
        loss = None if closure is None else enable_grad()(closure)()
        for group, own in zip(self.param_groups, self.optim.param_groups):
            own.update(_settings(group))
        self.optim.step()
        self._consolidated = None
        for place, share in enumerate(self._shares):
            copy_from(self.process_group, f"the step of a {_NAME}", [x for x in share if x.requires_grad], place)
        return loss

    def _own_state_dict(self) -> dict[str, Any]:
        """All the groups, and the state of this rank's parameters."""
        return super().state_dict()

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Send all the state to the group's rank `to`, for its `state_dict`. Every rank must call it."""
        parts: Any = [None] * self.world_size
        gather_object(self._own_state_dict()["state"], parts, group=self.process_group, group_dst=to)
        if to == self.rank:
            self._consolidated = dict(sorted(item for part in parts for item in part.items()))

    def state_dict(self) -> dict[str, Any]:
        """What an ordinary optimizer's would be. `distributed.checkpoint` saves it without gathering it."""
        if self._consolidated is None:
            raise RuntimeError(
                "Optimizer state has not been consolidated on this rank since the last step. "
                f"Call consolidate_state_dict(to={self.rank}) on all ranks first"
            )
        return self._own_state_dict() | {"state": self._consolidated}

    def _owns(self) -> list[bool]:
        """For each parameter in order, whether its state is on this rank."""
        mine = set(self._shares[self.rank])
        return [parameter in mine for parameter in _all_parameters(self.param_groups)]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Each rank keeps its share, so the number of ranks need not be what it was."""
        mine = {key for key, owns in zip(_all_parameters(state_dict["param_groups"]), self._owns()) if owns}
        super().load_state_dict(state_dict | {"state": {k: v for k, v in state_dict["state"].items() if k in mine}})
        self.optim.state, self._consolidated = self.state, None
