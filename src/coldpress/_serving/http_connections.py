"""HTTP connections, with limits on their number and on how slowly a client may send or read."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from .service import Service
from .tensors import dumped

IDLE_SECONDS = 620  # longer than load balancers keep a connection, so that they are the ones to close it
_SWEEP_SECONDS = 0.25


def error_response(status: int, message: str) -> Any:
    """Both protocols have this form."""
    return web.Response(status=status, body=dumped({"error": message}), content_type="application/json")


class Connection(web.RequestHandler):
    def __init__(self, server: Connections, read_timeout: float) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(
            server, loop=loop, keepalive_timeout=IDLE_SECONDS, lingering_time=read_timeout, access_log=None
        )
        self._server, self._read_timeout = server, read_timeout
        self._headers_due = time.monotonic() + read_timeout
        self._is_idle = self.is_surplus = False
        self._unread: Any = None  # the body of a request that was refused, which may still be arriving
        self._unsent, self._sent_at = 0, 0.0
        self._socket: Any = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._socket = transport
        self._server.admit(self)

    def connection_lost(self, error: BaseException | None) -> None:
        self._server.open.discard(self)
        super().connection_lost(error)

    def data_received(self, data: bytes) -> None:
        if self._is_idle and data and self._unread.is_eof():
            self._is_idle, self._headers_due = False, time.monotonic() + self._read_timeout
        super().data_received(data)

    def begin_request(self) -> None:
        self._is_idle, self._headers_due = False, math.inf

    def end_request(self, body: Any) -> None:
        self._is_idle, self._unread = True, body

    @property
    def is_spent(self) -> bool:
        """Whether it is between requests, with all its answers sent."""
        return self._is_idle and not self._socket.get_write_buffer_size()

    def handle_error(self, request: Any, status: int = 500, exc: Any = None, message: str | None = None) -> Any:
        """For what is not HTTP at all, which needs no traceback in the log."""
        response = error_response(status, f"the request is not valid HTTP: {message}"[:300])
        response.force_close()
        return response

    def drop(self) -> None:
        self._socket.abort()

    def drop_if_slow(self, now: float) -> None:
        unsent = self._socket.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent, self._sent_at = unsent, now
        if now > min(self._headers_due, self._sent_at + self._read_timeout):
            self.drop()


class Connections(web.Server):
    """The protocol factory for a listening socket."""

    def __init__(self, service: Service, handler: Callable[[Any], Awaitable[Any]]) -> None:
        super().__init__(handler, handler_cancellation=True)  # so that a client who leaves gives up its place
        self._service, self._settings = service, service.settings
        self.open: set[Connection] = set()
        service.metrics.connections.set_function(self.open.__len__)
        self._sweeping = asyncio.create_task(self._sweep())

    def __call__(self) -> Connection:
        return Connection(self, self._settings.read_timeout)

    def admit(self, connection: Connection) -> None:
        """Past the limit, one is told so and closed. Past twice the limit, it is just closed."""
        self.open.add(connection)
        if len(self.open) > self._settings.max_connections:
            self._service.metrics.refused_connections.inc()
            connection.is_surplus = True
            if len(self.open) > 2 * self._settings.max_connections:
                connection.drop()

    async def _sweep(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(_SWEEP_SECONDS)
            for connection in list(self.open):
                connection.drop_if_slow(before)  # so that a stall of the server's own is not held against a client

    async def drain(self, deadline: float) -> None:
        """A connection that was idle gets a moment, in case a request is already on its way."""
        spent: set[Connection] = set()
        while self.open and time.monotonic() < deadline:
            before, spent = spent, {connection for connection in self.open if connection.is_spent}
            for connection in before & spent:
                connection.force_close()
            await asyncio.sleep(0.1)
        self._sweeping.cancel()
        for connection in list(self.open):
            connection.drop()
