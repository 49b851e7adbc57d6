"""HTTP: the routes, and reading a body within the limits."""

from __future__ import annotations

import asyncio
import base64
import functools
import hashlib
import importlib.resources
import re
import time
import urllib.parse
from collections.abc import Callable
from typing import Any, NamedTuple

from aiohttp import web

from . import logs, metrics, open_inference, own_api, tensorflow_serving, tensors
from .faults import Fault, Refusal, quoted
from .http_connections import error_response
from .service import Call, Service

_SLOWEST_BODY = 100_000  # bytes a second, beyond `read_timeout`
_JSON = "application/json"
_V2 = r"/v2/models/(?P<name>[^/]+)(?:/versions/(?P<version>[^/]+))?"
_V1 = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[^/:]+)|/labels/(?P<label>[^/:]+))?"


class _Route(NamedTuple):
    method: str
    handler: Callable[..., Any]
    protocol: str = ""  # of a route for inference
    is_open: bool = False  # whether it needs no key
    name: str = ""
    version: str | None = None
    label: str | None = None


def _json(value: Any) -> Any:
    return web.Response(body=tensors.dumped(value), content_type=_JSON)


def _flag(is_true: bool) -> Any:
    """The protocol has any 4xx mean false."""
    return web.Response(status=200 if is_true else 400)


@functools.cache
def _page() -> tuple[bytes, str]:
    """With the policy that lets only its own script and style run."""
    page = importlib.resources.files(__package__).joinpath("page.html").read_bytes()
    rules = ["default-src 'none'", "connect-src 'self'", "img-src blob: data:", "frame-ancestors 'none'"]
    for tag, content in re.findall(rb"<(script|style)>(.*?)</\1>", page, re.S):
        rules.append(f"{tag.decode()}-src 'sha256-{base64.b64encode(hashlib.sha256(content).digest()).decode()}'")
    return page, "; ".join(rules)


def _show_page(*_: Any) -> Any:
    page, rules = _page()
    return web.Response(body=page, content_type="text/html", headers={"Content-Security-Policy": rules})


def _show_metrics(service: Service, *_: Any) -> Any:
    return web.Response(body=service.metrics.text(), headers={"Content-Type": metrics.CONTENT_TYPE})


def _show_index(service: Service, _: _Route, body: bytes) -> Any:
    return _json(open_inference.index(service.catalog, bool(body and tensors.parsed(body).get("ready"))))


def _of_v2(describe: Callable[..., Any], reply: Callable[[Any], Any] = _json) -> _Route:
    return _Route("GET", lambda service, route, _: reply(describe(service.catalog, route.name, route.version)))


def _of_v1(describe: Callable[..., Any]) -> _Route:
    return _Route("GET", lambda service, to, _: _json(describe(service.catalog, to.name, to.version, to.label)))


_ROUTES = {
    f"{_V2}/infer": _Route("POST", open_inference.infer_over_http, "v2-http"),
    f"{_V1}:predict": _Route("POST", tensorflow_serving.predict_over_http, "tensorflow-rest"),
    f"{_V1}:answer": _Route("POST", own_api.answer_over_http, "answer"),
    "/v2/health/live": _Route("GET", lambda *_: _flag(True), is_open=True),
    "/v2/health/ready": _Route("GET", lambda service, *_: _flag(service.is_ready), is_open=True),
    "/v2": _Route("GET", lambda *_: _json(open_inference.SERVER_METADATA)),
    "/v2/repository/index": _Route("POST", _show_index),
    _V2: _of_v2(open_inference.model_metadata),
    f"{_V2}/ready": _of_v2(open_inference.is_ready, _flag),
    f"{_V2}/config": _of_v2(open_inference.model_config),
    _V1: _of_v1(tensorflow_serving.status),
    f"{_V1}/metadata": _of_v1(tensorflow_serving.metadata),
    "/metrics|/monitoring/prometheus/metrics": _Route("GET", _show_metrics),
    "/status": _Route("GET", lambda service, *_: _json(own_api.overview(service))),
    "": _Route("GET", _show_page, is_open=True),
}


@functools.lru_cache(512)
def _route(target: str) -> _Route:
    """A model's name is only ever looked up among those loaded. No path is made of it."""
    path = (target.partition("?")[0] if target.startswith("/") else urllib.parse.urlsplit(target).path).rstrip("/")
    path = re.sub("%3[aA](?=(predict|answer)$)", ":", path)
    for pattern, route in _ROUTES.items():
        if found := re.fullmatch(pattern, path):
            parts: dict[str, Any] = {key: urllib.parse.unquote(text) for key, text in found.groupdict().items() if text}
            return route._replace(**parts)
    if re.fullmatch(f"{_V1}:(classify|regress)", path):
        raise Refusal("classify and regress are not supported; use :predict")
    raise Refusal(f"there is nothing at {quoted(path)}", Fault.UNKNOWN)


class Handler:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        self._arriving = 0  # bytes, of all the bodies that are being read

    async def __call__(self, request: Any) -> Any:
        connection = request.protocol
        connection.begin_request()
        try:
            route = _route(request.raw_path)
            if not route.is_open:  # probes must be answered, and are cheap
                self._service.check_key(request.headers)
                if connection.is_surplus:
                    raise Refusal("there are too many connections; try again later", Fault.UNAVAILABLE)
            if request.method != route.method and (request.method, route.method) != ("HEAD", "GET"):
                response = error_response(Fault.WRONG_METHOD.status, f"this address takes only {route.method}")
                response.headers["Allow"] = route.method
            elif route.protocol:
                response = await self._infer(request, route)
            else:
                response = route.handler(
                    self._service, route, await self._body(request) if route.method == "POST" else b""
                )
        except Refusal as refusal:
            response = self._refused(request, refusal)
        except ConnectionError:
            raise asyncio.CancelledError from None
        except Exception as error:
            logs.report("a request failed", error, path=request.raw_path[:200])
            response = error_response(Fault.BROKEN.status, "the server failed; its log has the cause")
        if self._service.is_draining or connection.is_surplus:
            response.force_close()
        connection.end_request(request.content)
        return response

    @staticmethod
    def _refused(request: Any, refusal: Refusal) -> Any:
        response = error_response(refusal.fault.status, refusal.message)
        if refusal.fault in (Fault.BUSY, Fault.UNAVAILABLE):
            response.headers["Retry-After"] = "1"
        elif refusal.fault is Fault.NO_KEY:
            response.headers["WWW-Authenticate"] = "Bearer"
        never_ends = refusal.fault in (Fault.SLOW, Fault.TOO_LARGE) or "Expect" in request.headers
        if request.content.exception() or (never_ends and not request.content.is_eof()):
            response.force_close()
        return response

    async def _infer(self, request: Any, route: _Route) -> Any:
        with Call(self._service, route.protocol) as call:
            version = call.find(route.name, route.version, route.label)
            version.check_room(self._settings.timeout)  # before the body is read, so that a refusal is cheap
            body = await self._body(request)
            version = call.find(route.name, route.version, route.label)  # it may have been replaced meanwhile
            pending = route.handler(call, version, body, request.headers)
            del body
            text, *blocks = pending.reply(await pending.outputs)
            headers = {"Content-Type": _JSON, "Coldpress-Model-Version": version.name}
            if blocks:
                headers |= {"Content-Type": "application/octet-stream", open_inference.JSON_LENGTH: str(len(text))}
                text = b"".join([text, *blocks])
            return web.Response(body=text, headers=headers)

    def _check_length(self, length: int) -> None:
        if length > self._settings.max_body:
            raise Refusal(f"the body is past the limit of {self._settings.max_body:,} bytes", Fault.TOO_LARGE)

    async def _body(self, request: Any) -> bytes:
        """It is counted as it comes, after any decompression, whatever length was declared."""
        content, headers = request.content, request.headers
        try:
            if content.is_eof() and "Content-Encoding" not in headers:
                self._check_length(len(body := content.read_nowait()))
                return body
            self._check_length(request.content_length or 0)
            if headers.get("Expect", "").lower() == "100-continue" and request.transport is not None:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            return await self._gathered(content)
        except web.RequestPayloadError as error:
            raise Refusal(f"the body cannot be decoded: {' '.join(str(error).split())}") from None

    async def _gathered(self, content: Any) -> bytes:
        chunks, length, start, patience = [], 0, time.monotonic(), self._settings.read_timeout
        try:
            while not content.at_eof():
                if not (chunk := content.read_nowait()):
                    async with asyncio.timeout(
                        min(patience, start + patience + length / _SLOWEST_BODY - time.monotonic())
                    ):
                        chunk = await content.readany()
                chunks.append(chunk)
                length += len(chunk)
                self._arriving += len(chunk)
                self._check_length(length)
                if self._arriving > self._settings.max_held:
                    raise Refusal("too many bodies are arriving at once; try again later", Fault.BUSY)
        except TimeoutError:
            raise Refusal(f"the body came too slowly, or stopped after {length:,} bytes", Fault.SLOW) from None
        finally:
            self._arriving -= length
        return b"".join(chunks)
