"""What `coldpress serve` is told, and the limits that follow from it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a model is opened and batched."""

    weights: Path | None = None
    layers: Sequence[str] = ()
    shapes: Mapping[Any, Sequence[int]] = dataclasses.field(default_factory=dict)
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    max_batch: int = 32


@dataclasses.dataclass(frozen=True)
class Settings:
    path: Path
    recipe: Recipe
    name: str | None
    host: str
    http_port: int
    grpc_port: int
    device: str
    threads: int | None
    max_queue: int
    max_body: int  # bytes
    max_connections: int
    timeout: float
    read_timeout: float
    poll: float
    load_priority: str
    drain_delay: float
    tls_cert: Path | None
    tls_key: Path | None
    api_key: str | None = dataclasses.field(repr=False)
    log_requests: bool

    @property
    def max_held(self) -> int:
        """Bytes of the bodies that are arriving, and again of each version's queue."""
        return 8 * self.max_body
