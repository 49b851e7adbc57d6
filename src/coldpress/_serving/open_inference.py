"""The Open Inference Protocol (KServe's v2), with Triton's binary tensors, classification, configuration and index."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.version import __version__
from . import tensors
from .batching import Version
from .catalog import FAILED, LOADING, READY, Catalog
from .faults import Refusal, quoted
from .messages import message
from .service import Call, Pending
from .signatures import BYTES, DEFAULT, Array, Signature, Spec, check_shape, signature_for, strings
from .tensors import KINDS, MAX_TENSORS

JSON_LENGTH = "Inference-Header-Content-Length"
SERVER_METADATA = {
    "name": "coldpress",
    "version": __version__,
    "extensions": ["binary_tensor_data", "classification", "model_configuration"],
}
_DTYPES = {kind.open_name: dtype for dtype, kind in KINDS.items()}
_STATES = {READY: "READY", LOADING: "LOADING"}
_NONE: dict[str, Any] = {}


def is_ready(catalog: Catalog, name: object, version: str | None) -> bool:
    with contextlib.suppress(Refusal):
        return catalog.find(name, version).engine.is_alive
    return False


def _described(spec: Spec, shape: Sequence[int]) -> dict[str, Any]:
    return {"name": spec.name, "datatype": KINDS[spec.dtype].open_name, "shape": shape}


def model_metadata(catalog: Catalog, name: object, version: str | None) -> dict[str, Any]:
    found = catalog.find(name, version)
    signature = found.signatures[DEFAULT]
    return {
        "name": found.model,
        "versions": [found.name] if version else [*map(str, sorted(catalog.model(name).loaded))],
        "platform": found.engine.platform,
        "inputs": [_described(spec, spec.shape) for spec in signature.inputs],
        "outputs": [_described(spec, spec.shape) for spec in signature.outputs],
    }


def model_config(catalog: Catalog, name: object, version: str | None) -> dict[str, Any]:
    """In Triton's terms, where the shapes of a batched model leave out the batch."""
    found = catalog.find(name, version)
    signature = found.signatures[DEFAULT]
    is_batched = not signature.unbatched

    def described(spec: Spec) -> dict[str, Any]:
        datatype = "STRING" if spec.dtype == BYTES else KINDS[spec.dtype].open_name
        return {"name": spec.name, "data_type": f"TYPE_{datatype}", "dims": spec.shape[is_batched:]}

    return {
        "name": found.model,
        "platform": found.engine.platform,
        "backend": "coldpress",
        "max_batch_size": found.max_batch if is_batched else 0,
        "input": [*map(described, signature.inputs)],
        "output": [*map(described, signature.outputs)],
        **({"dynamic_batching": {}} if is_batched else {}),
    }


def index(catalog: Catalog, only_ready: bool) -> list[dict[str, str]]:
    return [
        {
            "name": name,
            "version": str(status.number),
            "state": _STATES.get(status.state, "UNAVAILABLE"),
            "reason": status.reason if status.state == FAILED else "" if status.state in _STATES else "unloaded",
        }
        for name, model in sorted(catalog.models.items())
        for status in model.statuses()
        if status.state == READY or not only_ready
    ]


class _Given(NamedTuple):
    """An input as a transport has it. `content` is raw bytes, or a list of elements, or gRPC's typed contents."""

    name: Any
    datatype: Any
    shape: Any
    content: Any


class _Wanted(NamedTuple):
    number: int
    classes: int = 0
    is_binary: bool = False


def _array(spec: Spec, given: _Given) -> Array:
    kind, content = KINDS[spec.dtype], given.content
    if given.datatype != kind.open_name:
        raise Refusal(f"the input {spec.name!r} must be of {kind.open_name}, not {quoted(given.datatype)}")
    shape = tensors.checked_shape(spec, given.shape)
    if spec.holds and shape[1:] == [1]:  # Triton's users give each string a row
        shape = shape[:1]
    check_shape(spec, shape)
    if type(content) is list:
        values, nesting = tensors.flattened(spec, content)
        if len(nesting) > 1 and nesting != given.shape:
            raise Refusal(f"the data of the input {spec.name!r} is nested as {nesting}, but its shape is {shape}")
        return tensors.from_values(spec, values, shape)
    if isinstance(content, (bytes, memoryview)):
        return tensors.from_raw(spec, content, shape)
    if kind.open_field is None:
        raise Refusal(f"the input {spec.name!r} is of {kind.open_name}, so it must be sent in raw_input_contents")
    return tensors.from_values(spec, getattr(content, kind.open_field)[:], shape)


def _column(given: _Given) -> list[Any]:
    if type(given.datatype) is not str or given.datatype not in _DTYPES:
        raise Refusal(f"the input {quoted(given.name)} has the unknown datatype {quoted(given.datatype)}")
    return _array(Spec(given.name, _DTYPES[given.datatype], (-1,), "text"), given).tolist()


def _inputs(version: Version, given: Sequence[_Given]) -> tuple[Signature, dict[str, Array]]:
    names = [each.name for each in given]
    if any(type(name) is not str for name in names) or len(set(names)) != len(names):
        raise Refusal("each input must have a name of its own")
    signature = signature_for(version.signatures, names)
    spec = signature.inputs[0] if signature.columns else None
    if spec is not None and names != [spec.name]:
        return signature, {spec.name: tensors.rows_of_columns(spec, {each.name: _column(each) for each in given})}
    return signature, {each.name: _array(signature.input(each.name), each) for each in given}


def _refuse_shared_memory(parameters: Mapping[str, Any]) -> None:
    if "shared_memory_region" in parameters:
        raise Refusal("shared memory is not supported; send the tensor in the request")


def _wanted(signature: Signature, asked: Sequence[tuple[Any, Mapping[str, Any]]], is_binary: bool) -> list[_Wanted]:
    wanted: list[_Wanted] = []
    for name, parameters in asked:
        _refuse_shared_memory(parameters)
        number, classes = signature.output_number(name), parameters.get("classification", 0)
        spec = signature.outputs[number]
        if type(classes) is not int or classes < 0 or (classes and (spec.dtype == BYTES or not spec.shape)):
            raise Refusal(f"the classification of {spec.name!r} must be a count, and is for a tensor of scores")
        if any(each.number == number for each in wanted):
            raise Refusal(f"the output {spec.name!r} is asked for twice")
        wanted.append(_Wanted(number, classes, bool(parameters.get("binary_data", is_binary))))
    return wanted or [_Wanted(number, 0, is_binary) for number in range(len(signature.outputs))]


def _output(signature: Signature, wanted: _Wanted, outputs: Sequence[Array]) -> tuple[Spec, Array]:
    spec, array = signature.outputs[wanted.number], outputs[wanted.number]
    if not wanted.classes or not array.size:
        return spec, array
    rows = array.reshape(len(array) if array.ndim > 1 else 1, -1).astype(float)
    best = np.argsort(-rows, kind="stable")[:, : wanted.classes]
    texts = [f"{row[number]:f}:{number}".encode() for row, numbers in zip(rows, best) for number in numbers]
    return Spec(spec.name, BYTES, ()), strings(texts, best.shape[array.ndim == 1 :])


def _shorten(call: Call, parameters: Mapping[str, Any]) -> None:
    """By Triton's `timeout`, in microseconds."""
    if timeout := parameters.get("timeout"):
        if type(timeout) is not int or not 0 < timeout < 1 << 64:
            raise Refusal(f"the timeout must be a whole number of microseconds, not {quoted(timeout)}")
        call.shorten(timeout / 1e6)


def _parameters(holder: dict[str, Any]) -> dict[str, Any]:
    if type(parameters := holder.get("parameters") or _NONE) is not dict:
        raise Refusal(f"parameters must be an object, not {quoted(parameters)}")
    return parameters


def _objects(request: dict[str, Any], key: str) -> list[dict[str, Any]]:
    found = request.get(key)
    if type(found) is not list or len(found) > MAX_TENSORS or any(type(each) is not dict for each in found):
        raise Refusal(f"the request must have {key!r}, a list of up to {MAX_TENSORS} objects")
    return found


def _split(body: bytes, declared: str | None) -> tuple[dict[str, Any], memoryview]:
    """The JSON, and the binary data after it."""
    if declared is None:
        return tensors.parsed(body), memoryview(b"")
    if not (declared.isascii() and declared.isdecimal() and len(declared) < 20 and int(declared) <= len(body)):
        raise Refusal(f"{JSON_LENGTH} is {quoted(declared)}, but the body has {len(body):,} bytes")
    return tensors.parsed(body[: int(declared)]), memoryview(body)[int(declared) :]


def _given_in(request: dict[str, Any], binary: memoryview) -> list[_Given]:
    given, start = [], 0
    for each in _objects(request, "inputs"):
        name, content, parameters = each.get("name"), each.get("data"), _parameters(each)
        _refuse_shared_memory(parameters)
        if (size := parameters.get("binary_data_size")) is not None:
            if type(size) is not int or not 0 <= size <= len(binary) - start:
                left = f"{len(binary) - start:,} bytes are left"
                raise Refusal(f"the binary_data_size of the input {quoted(name)} is {quoted(size)}, but {left}")
            content, start = binary[start : start + size], start + size
        elif type(content) is not list:
            raise Refusal(f"the input {quoted(name)} must have a list as its 'data', or a binary_data_size")
        given.append(_Given(name, each.get("datatype"), each.get("shape"), content))
    if start != len(binary):
        raise Refusal(f"the body has {len(binary) - start:,} bytes more than its inputs declare")
    return given


def infer_over_http(call: Call, version: Version, body: bytes, headers: Mapping[str, str]) -> Pending:
    """Its reply is the JSON, and any binary tensors after it."""
    request, binary = _split(body, headers.get(JSON_LENGTH))
    reply: dict[str, Any] = {"model_name": version.model, "model_version": version.name}
    if (identifier := request.get("id")) is not None:
        if type(identifier) is not str:
            raise Refusal(f"the id must be a string, not {quoted(identifier)}")
        reply["id"] = identifier
    parameters = _parameters(request)
    _shorten(call, parameters)
    signature, inputs = _inputs(version, _given_in(request, binary))
    asked = _objects(request, "outputs") if request.get("outputs") else ()
    is_binary = bool(parameters.get("binary_data_output"))
    wanted = _wanted(signature, [(each.get("name"), _parameters(each)) for each in asked], is_binary)

    def replied(outputs: list[Array]) -> list[bytes]:
        listed, blocks = [], []
        for each in wanted:
            spec, array = _output(signature, each, outputs)
            listed.append(entry := _described(spec, array.shape))
            if each.is_binary:
                blocks.append(tensors.as_raw(array))
                entry["parameters"] = {"binary_data_size": len(blocks[-1])}
            else:
                entry["data"] = tensors.as_plain(spec, array.ravel())
        reply["outputs"] = listed
        return [tensors.dumped(reply), *blocks]

    return Pending(call.submit(signature, inputs), replied)


def _chosen(parameters: Sequence[Any]) -> dict[str, Any]:
    if len(parameters) > MAX_TENSORS:
        raise Refusal(f"there are over {MAX_TENSORS} parameters")
    return {each.key: value for each in parameters for _, value in each.value.ListFields()}


def infer_over_grpc(call: Call, request: Any) -> Pending:
    version, raws = call.find(request.model_name, request.model_version), request.raw_input_contents
    if max(len(request.inputs), len(request.outputs)) > MAX_TENSORS:
        raise Refusal(f"the request names over {MAX_TENSORS} tensors")
    for each in request.inputs:
        _refuse_shared_memory(_chosen(each.parameters))
    if raws and (len(raws) != len(request.inputs) or any(each.contents.ByteSize() for each in request.inputs)):
        raise Refusal("raw_input_contents must have one entry for each input, and then no input may have contents")
    _shorten(call, _chosen(request.parameters))
    given = [
        _Given(each.name, each.datatype, each.shape[: tensors.MAX_RANK + 1], raws[number] if raws else each.contents)
        for number, each in enumerate(request.inputs)
    ]
    signature, inputs = _inputs(version, given)
    wanted = _wanted(signature, [(each.name, _chosen(each.parameters)) for each in request.outputs], True)
    if type(identifier := request.id) is not str:
        raise Refusal("the id is not valid UTF-8")

    def replied(outputs: list[Array]) -> Any:
        reply = message("InferResponse")(model_name=version.model, model_version=version.name, id=identifier)
        for each in wanted:
            spec, array = _output(signature, each, outputs)
            reply.outputs.add(**_described(spec, array.shape))
            reply.raw_output_contents.append(tensors.as_raw(array))
        return reply

    return Pending(call.submit(signature, inputs), replied)
