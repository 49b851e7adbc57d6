"""gRPC: the methods of both protocols, and the standard health check.

Each is served as if its request were a stream, which is the same on the wire. That way the key is checked before a
message is read, and a client who never sends one can be timed out.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from . import logs, open_inference, tensorflow_serving
from .faults import Fault, Refusal
from .http_connections import IDLE_SECONDS
from .messages import message
from .service import Call, Pending, Service

_OPEN, _PREDICTION = "inference.GRPCInferenceService", "tensorflow.serving.PredictionService"
_STREAM_WINDOW = 64  # requests of one stream that may be in progress


def _decoded(kind: str, content: bytes) -> Any:
    try:
        return message(kind).FromString(content)
    except DecodeError:
        raise Refusal("the message is damaged, truncated or nested too deeply") from None


def _as_refusal(error: Exception) -> Refusal:
    """A new one, since the traceback would keep the request's tensors until the garbage is collected."""
    if isinstance(error, Refusal):
        return Refusal(error.message, error.fault)
    logs.report("a request failed", error)
    return Refusal("the server failed; its log has the cause", Fault.BROKEN)


class _Methods:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings

    def _check_key(self, context: Any) -> None:
        if self._settings.api_key is not None:
            self._service.check_key(dict(context.invocation_metadata()))

    async def _request(self, context: Any, kind: str) -> Any:
        try:
            async with asyncio.timeout(self._settings.read_timeout):
                content = await context.read()
        except TimeoutError:
            raise Refusal("the message came too slowly", Fault.SLOW) from None
        if content is grpc.aio.EOF:
            raise Refusal("the call has no message")
        return _decoded(kind, content)

    def _unary(self, answer: Callable[[Any], Awaitable[Any]], is_open: bool = False) -> Any:
        async def handler(_: Any, context: Any) -> bytes:
            try:
                if not is_open:
                    self._check_key(context)
                return (await answer(context)).SerializeToString()
            except Exception as error:
                refusal = _as_refusal(error)
                context.set_code(grpc.StatusCode[refusal.fault.code])
                context.set_details(refusal.message)
                return b""

        return grpc.stream_unary_rpc_method_handler(handler)

    def telling(self, kind: str, tell: Callable[[Any], Any], is_open: bool = False) -> Any:
        async def answer(context: Any) -> Any:
            return tell(await self._request(context, kind))

        return self._unary(answer, is_open)

    def inferring(self, kind: str, protocol: str, start: Callable[[Call, Any], Pending]) -> Any:
        async def answer(context: Any) -> Any:
            with Call(self._service, protocol) as call:
                if (seconds := context.time_remaining()) is not None:
                    call.shorten(seconds)
                pending = start(call, await self._request(context, kind))
                return pending.reply(await pending.outputs)

        return self._unary(answer)

    async def _streamed(self, content: bytes) -> bytes:
        identifier = ""
        try:
            with Call(self._service, "v2-grpc") as call:
                request = _decoded("InferRequest", content)
                identifier = request.id if type(request.id) is str else ""
                pending = open_inference.infer_over_grpc(call, request)
                del request, content
                reply = {"infer_response": pending.reply(await pending.outputs)}
        except Exception as error:
            reply = {"error_message": _as_refusal(error).message, "infer_response": {"id": identifier}}
        return message("StreamResponse")(**reply).SerializeToString()

    async def stream(self, _: Any, context: Any) -> None:
        """Answers keep the order of the requests, and a request's fault does not end the stream."""
        try:
            self._check_key(context)
        except Refusal as refusal:
            await context.abort(grpc.StatusCode[refusal.fault.code], refusal.message)
        replies: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue(_STREAM_WINDOW)

        async def read() -> None:
            try:
                while (content := await asyncio.wait_for(context.read(), IDLE_SECONDS)) is not grpc.aio.EOF:
                    await replies.put(asyncio.create_task(self._streamed(content)))
            except (TimeoutError, grpc.aio.BaseError):
                pass
            await replies.put(None)

        reading = asyncio.create_task(read())
        try:
            while (reply := await replies.get()) is not None:
                await context.write(await reply)
        finally:
            reading.cancel()
            while not replies.empty():
                if reply := replies.get_nowait():
                    reply.cancel()


def _services(service: Service) -> dict[str, dict[str, Any]]:
    methods, catalog, flag = _Methods(service), service.catalog, message("Flag")

    def of_model(reply: Callable[[Any], Any], describe: Callable[..., Any]) -> Any:
        return methods.telling("Named", lambda request: reply(describe(catalog, request.name, request.version)))

    def health(_: Any) -> Any:
        return message("Health")(status="SERVING" if service.is_ready else "NOT_SERVING")

    return {
        _OPEN: {
            "ServerLive": methods.telling("Nothing", lambda _: flag(value=True), is_open=True),
            "ServerReady": methods.telling("Nothing", lambda _: flag(value=service.is_ready), is_open=True),
            "ServerMetadata": methods.telling(
                "Nothing", lambda _: message("ServerMetadata")(**open_inference.SERVER_METADATA)
            ),
            "ModelReady": of_model(lambda found: flag(value=found), open_inference.is_ready),
            "ModelMetadata": of_model(lambda found: message("ModelMetadata")(**found), open_inference.model_metadata),
            "ModelConfig": of_model(lambda found: message("ConfigResponse")(config=found), open_inference.model_config),
            "RepositoryIndex": methods.telling(
                "IndexRequest", lambda request: message("Index")(models=open_inference.index(catalog, request.ready))
            ),
            "ModelInfer": methods.inferring("InferRequest", "v2-grpc", open_inference.infer_over_grpc),
            "ModelStreamInfer": grpc.stream_stream_rpc_method_handler(methods.stream),
        },
        _PREDICTION: {
            "Predict": methods.inferring("PredictRequest", "tensorflow-grpc", tensorflow_serving.predict_over_grpc),
            "GetModelMetadata": methods.telling(
                "SpecRequest", lambda request: tensorflow_serving.metadata_over_grpc(catalog, request)
            ),
        },
        "tensorflow.serving.ModelService": {
            "GetModelStatus": methods.telling(
                "SpecRequest", lambda request: tensorflow_serving.status_over_grpc(catalog, request)
            ),
        },
        "grpc.health.v1.Health": {"Check": methods.telling("Nothing", health, is_open=True)},
    }


def grpc_server(service: Service) -> Any:
    """Not yet bound or started."""
    settings = service.settings
    options = {
        "grpc.so_reuseport": 0,  # or a second server would silently share the port
        "grpc.max_receive_message_length": settings.max_body,
        "grpc.max_send_message_length": -1,
        "grpc.max_allowed_incoming_connections": settings.max_connections,
        "grpc.server_handshake_timeout_ms": round(1000 * settings.read_timeout),
        "grpc.max_connection_idle_ms": 1000 * IDLE_SECONDS,
    }
    handlers = [grpc.method_handlers_generic_handler(name, each) for name, each in _services(service).items()]
    return grpc.aio.server(
        handlers=handlers, options=[*options.items()], maximum_concurrent_rpcs=settings.max_connections
    )
