"""HTTP connections, with limits on their number and on how slowly a client may send or read."""

from __future__ import annotations

import asyncio
import math
import socket
import time
from collections.abc import Awaitable, Callable
from ssl import SSLContext
from typing import Any

from aiohttp import web

from .service import Service
from .tensors import dumped

IDLE_SECONDS = 620  # longer than load balancers keep a connection, so that they are the ones to close it
_SWEEP_SECONDS = 0.25
_BACKLOG, _PROBES = 4096, 16


def error_response(status: int, message: str) -> Any:
    """Both protocols have this form."""
    return web.Response(status=status, body=dumped({"error": message}), content_type="application/json")


class Connection(web.RequestHandler):
    def __init__(self, server: Connections, read_timeout: float, is_surplus: bool) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(
            server, loop=loop, keepalive_timeout=IDLE_SECONDS, lingering_time=read_timeout, access_log=None
        )
        self._server, self._read_timeout = server, read_timeout
        self._headers_due = time.monotonic() + read_timeout
        self._is_idle, self.is_surplus = False, is_surplus
        self._unread: Any = None  # the body of a request that was refused, which may still be arriving
        self._unsent, self._sent_at = 0, 0.0
        self._socket: Any = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._socket = transport
        self._server.open.add(self)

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

    def log_exception(self, *args: Any, **named: Any) -> None:
        if not isinstance(named.get("exc_info"), web.RequestPayloadError):  # which the client has been told of
            super().log_exception(*args, **named)

    def drop(self) -> None:
        self._socket.abort()

    def drop_if_slow(self, now: float) -> None:
        unsent = self._socket.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent, self._sent_at = unsent, now
        if now > min(self._headers_due, self._sent_at + self._read_timeout):
            self.drop()


class Connections(web.Server):
    """Those of one listening socket, which it takes over."""

    def __init__(
        self,
        service: Service,
        handler: Callable[[Any], Awaitable[Any]],
        listener: socket.socket,
        tls: SSLContext | None,
    ) -> None:
        super().__init__(handler, handler_cancellation=True)  # so that a client who leaves gives up its place
        self._service, self._settings = service, service.settings
        self.open: set[Connection] = set()
        service.metrics.connections.set_function(self.open.__len__)
        self._sweeping = asyncio.create_task(self._sweep())
        self._opening: set[asyncio.Task[None]] = set()
        self._listener, self._tls = listener, tls
        listener.setblocking(False)
        listener.listen(_BACKLOG)
        self._listen()

    def _listen(self) -> None:
        if self._listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(self._listener.fileno(), self._accept)

    def _stop_listening(self) -> None:
        if self._listener.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._listener.fileno())

    def _accept(self) -> None:
        """All that wait. libuv takes one for each turn of the loop, so under load a probe would wait for seconds.

        Past the limit, a connection is told so and closed. Past twice the limit, it is just closed.
        """
        for _ in range(_BACKLOG):
            try:
                accepted, _ = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # there are no descriptors left
                self._stop_listening()
                asyncio.get_running_loop().call_later(0.1, self._listen)
                return
            count, most = len(self.open) + len(self._opening), self._settings.max_connections
            if count >= most:
                self._service.metrics.refused_connections.inc()
            if count >= 2 * most + _PROBES:
                accepted.close()
            else:
                self._opening.add(task := asyncio.create_task(self._open(accepted, is_surplus=count >= most)))
                task.add_done_callback(self._opening.discard)

    async def _open(self, accepted: socket.socket, is_surplus: bool) -> None:
        patience = self._settings.read_timeout
        secure: dict[str, Any] = {"ssl": self._tls, "ssl_handshake_timeout": patience} if self._tls else {}
        accepted.setblocking(False)
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: Connection(self, patience, is_surplus), accepted, **secure
            )
        except OSError:  # a handshake that failed
            accepted.close()

    async def _sweep(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(_SWEEP_SECONDS)
            for connection in list(self.open):
                connection.drop_if_slow(before)  # so that a stall of the server's own is not held against a client

    async def drain(self, deadline: float) -> None:
        """A connection that was idle gets a moment, in case a request is already on its way."""
        spent: set[Connection] = set()
        if self._listener.fileno() >= 0:
            self._accept()
            self._stop_listening()
            self._listener.close()
        while (self.open or self._opening) and time.monotonic() < deadline:
            before, spent = spent, {connection for connection in self.open if connection.is_spent}
            for connection in before & spent:
                connection.force_close()
            await asyncio.sleep(0.1)
        self._sweeping.cancel()
        for connection in list(self.open):
            connection.drop()
