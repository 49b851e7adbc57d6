"""Starting the server, and draining it."""

from __future__ import annotations

import asyncio
import gc
import ipaddress
import signal
import socket
import ssl
import time
from typing import Any

import grpc
import uvloop

from .._formats.errors import InputError
from .._runtime.host import allow_most_open_files, use_one_heap
from . import logs
from .grpc_server import grpc_server
from .http_connections import Connections
from .http_server import Handler
from .service import Service
from .settings import Settings


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None or settings.tls_key is None:
        return None
    for path in (settings.tls_cert, settings.tls_key):
        path.read_bytes()  # OpenSSL's own error would not name the file
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password=lambda: b"")
    except ssl.SSLError as error:
        raise InputError(
            f"{settings.tls_cert} and {settings.tls_key} must be a certificate and its key, "
            f"in PEM and with no password ({error.reason or error})"
        ) from None
    return context


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listening_socket(host: str, port: int, option: str) -> socket.socket:
    try:
        family, *_, place = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        return socket.create_server(place, family=family, dualstack_ipv6=place[0] == "::")
    except (OSError, UnicodeError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {_address(host, port)}: {cause}; choose another --host or {option}"
        ) from None


def _bind(server: Any, host: str, settings: Settings) -> int:
    _listening_socket(host, settings.grpc_port, "--grpc-port").close()  # gRPC's own error names no cause
    address = _address(host, settings.grpc_port)
    if settings.tls_cert is None or settings.tls_key is None:
        return server.add_insecure_port(address)
    pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
    return server.add_secure_port(address, grpc.ssl_server_credentials([pair]))


async def _drain(service: Service, connections: Connections, rpc: Any) -> None:
    settings, service.is_draining = service.settings, True
    logs.tell("draining")
    await asyncio.sleep(settings.drain_delay)  # load balancers take a while to notice
    grace = settings.timeout + 1
    await asyncio.gather(connections.drain(time.monotonic() + grace), rpc.stop(grace))


async def _run(settings: Settings) -> int:
    loop, service, tls = asyncio.get_running_loop(), Service(settings), _tls_context(settings)
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signals.put_nowait, number)
    with _listening_socket(settings.host, settings.http_port, "--http-port") as bound:
        host, http_port = bound.getsockname()[:2]
        rpc = grpc_server(service)
        grpc_port = _bind(rpc, host, settings)
        connections = Connections(service, Handler(service), bound.dup(), tls)
    await rpc.start()
    page = f"http{'s' if tls else ''}://{_address(host, http_port)}/"
    logs.tell("listening", page=page, http_port=http_port, grpc_port=grpc_port)
    if settings.api_key is None and not ipaddress.ip_address(host).is_loopback:
        logs.warn("anyone who can reach this address can use the models; --api-key-file sets a key")
    gc.freeze()  # a full collection would otherwise walk all the libraries' objects, and stall every request
    gc.set_threshold(20_000)
    following, signalled = asyncio.create_task(service.catalog.follow()), asyncio.create_task(signals.get())
    try:
        await asyncio.wait([following, signalled], return_when=asyncio.FIRST_COMPLETED)
        if following.done():
            following.result()
        following.cancel()
        draining = asyncio.create_task(_drain(service, connections, rpc))
        await asyncio.wait([draining, asyncio.create_task(signals.get())], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await asyncio.gather(connections.drain(0), rpc.stop(None))
        await service.catalog.close()
    logs.tell("stopped")
    return signalled.result()


def serve(settings: Settings) -> int:
    """Until a signal comes, whose number it gives. A second one cuts the draining short."""
    use_one_heap()
    allow_most_open_files()
    with logs.logging_as_json():
        return uvloop.run(_run(settings))
