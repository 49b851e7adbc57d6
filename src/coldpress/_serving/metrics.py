"""What Prometheus is shown. Labels hold only names from the repository, so a client cannot add series."""

from __future__ import annotations

from typing import Any

import prometheus_client as prometheus

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_VERSION = ("model", "version")
CONTENT_TYPE = prometheus.CONTENT_TYPE_LATEST


class Metrics:
    def __init__(self) -> None:
        prometheus.disable_created_metrics()
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)

        def made(kind: Any, name: str, meaning: str, labels: tuple[str, ...] = _VERSION, **more: Any) -> Any:
            return kind(f"coldpress_{name}", meaning, labels, registry=self._registry, **more)

        counter, gauge, histogram = prometheus.Counter, prometheus.Gauge, prometheus.Histogram
        self._requests = made(counter, "requests", "Requests for inference.", (*_VERSION, "protocol", "status"))
        self.loads = made(counter, "loads", "Attempts to load a version.", ("model", "outcome"))
        self.connections = made(gauge, "http_connections", "Open HTTP connections.", ())
        self.refused_connections = made(counter, "http_connections_refused", "Those past the limit.", ())
        self.failed = made(gauge, "failed_versions", "Versions on disk that cannot be loaded.", ("model",))
        self.default = made(gauge, "default_version", "The version for requests that name none.", ("model",))
        self.request_seconds = made(histogram, "request_seconds", "From arrival to answer.", buckets=_SECONDS)
        self.batch_seconds = made(histogram, "batch_seconds", "Time to compute a batch.", buckets=_SECONDS)
        self.batch_rows = made(histogram, "batch_rows", "Rows in a batch.", buckets=_ROWS)
        self.queued = made(gauge, "queued_requests", "Requests that wait for their turn.")
        self._counts: dict[tuple[str, str, str, int], Any] = {}

    def count(self, key: tuple[str, str, str, int]) -> None:
        """By model, version, protocol and HTTP's status."""
        if (counter := self._counts.get(key)) is None:
            counter = self._counts[key] = self._requests.labels(*key)
        counter.inc()

    def forget(self, model: str, version: str) -> None:
        for key in [key for key in self._counts if key[:2] == (model, version)]:
            del self._counts[key]
            self._requests.remove(*key)
        for family in (self.request_seconds, self.batch_seconds, self.batch_rows, self.queued):
            family.remove(model, version)

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)
