"""The layer that interleaves groups of channels."""

from __future__ import annotations

from .. import functional as F
from ._function_layer import FunctionLayer

__all__ = ["ChannelShuffle"]


class ChannelShuffle(FunctionLayer, function=F.channel_shuffle):
    def __init__(self, groups: int) -> None:
        self._keep(groups=groups)
