"""What the two transports share: the catalog, the key, and the account that is kept of each request."""

from __future__ import annotations

import asyncio
import hmac
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import logs
from .batching import Version
from .catalog import Catalog
from .faults import Fault, Refusal
from .metrics import Metrics
from .settings import Settings
from .signatures import Array, Signature


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.catalog = Catalog(settings, self.metrics)
        self.is_draining = False

    @property
    def is_ready(self) -> bool:
        return self.catalog.is_serving and not self.is_draining

    def check_key(self, headers: Mapping[str, str]) -> None:
        """`headers` must be found by names in lower case."""
        if (key := self.settings.api_key) is not None:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            offered = headers.get("x-api-key") or (token.strip() if scheme.lower() == "bearer" else "")
            if not hmac.compare_digest(offered.encode("utf-8", "replace"), key.encode()):
                raise Refusal("the API key is missing or wrong; send 'Authorization: Bearer KEY'", Fault.NO_KEY)


class Pending(NamedTuple):
    """A request in the queue. What it was parsed from need not be kept."""

    outputs: asyncio.Future[list[Array]]
    reply: Callable[[list[Array]], Any]


class Call:
    """One request for inference. It is a context, whose end is counted and logged."""

    __slots__ = ("_protocol", "_service", "_start", "deadline", "version")

    def __init__(self, service: Service, protocol: str) -> None:
        self._service, self._protocol, self._start = service, protocol, time.monotonic()
        self.deadline = self._start + service.settings.timeout
        self.version: Version | None = None

    def find(self, name: object, version: str | int | None, label: str | None = None) -> Version:
        self.version = self._service.catalog.find(name, version, label)
        return self.version

    def shorten(self, seconds: float) -> None:
        self.deadline = min(self.deadline, self._start + seconds)

    def submit(self, signature: Signature, inputs: Mapping[str, Array]) -> asyncio.Future[list[Array]]:
        assert self.version is not None
        return self.version.submit(signature, inputs, self.deadline)

    def __enter__(self) -> Call:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        version, seconds = self.version, time.monotonic() - self._start
        if error is None:
            status = 200
        elif isinstance(error, Refusal):
            status = error.fault.status
        else:
            status = (
                Fault.GONE if isinstance(error, (asyncio.CancelledError, ConnectionError)) else Fault.BROKEN
            ).status
        model, number = ("", "") if version is None else (version.model, version.name)
        self._service.metrics.count((model, number, self._protocol, status))
        if error is None and version is not None:
            version.request_seconds.observe(seconds)
            version.answered += 1
        if self._service.settings.log_requests or status == Fault.BROKEN.status:
            about = {"model": model or None, "version": version and version.number, "protocol": self._protocol}
            cause = {} if error is None else {"error": str(error)}
            logs.tell("request", **about, status=status, seconds=round(seconds, 6), **cause)
