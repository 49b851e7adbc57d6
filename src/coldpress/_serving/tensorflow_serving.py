"""TensorFlow Serving's API: status, metadata and predict, over REST and gRPC."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import tensors
from .batching import Version
from .catalog import LOADING, READY, Catalog
from .faults import Fault, Refusal, quoted
from .messages import message
from .service import Call, Pending
from .signatures import BYTES, DEFAULT, FILE, Array, Signature, Spec, check_shape, names_of, signature_for
from .tensors import KINDS, MAX_TENSORS

_STATES = {READY: "AVAILABLE", LOADING: "LOADING"}
_METHOD = "tensorflow/serving/predict"
_DTYPES = {kind.tensorflow_number: dtype for dtype, kind in KINDS.items()}


def _statuses(catalog: Catalog, name: object, version: str | int | None, label: str | None) -> list[dict[str, Any]]:
    model = catalog.model(name)
    statuses = model.statuses()
    if version is not None or label:
        number = catalog.number(model, version, label)
        if not (statuses := [each for each in statuses if each.number == number]):
            raise Refusal(f"the model {model.name!r} has no version {number}", Fault.UNKNOWN)
    return [
        {
            "version": number,
            "state": _STATES.get(state, "END"),
            "status": {"error_code": "UNKNOWN" if reason else "OK", "error_message": reason},
        }
        for number, state, reason in statuses
    ]


def status(catalog: Catalog, name: object, version: str | None, label: str | None) -> dict[str, Any]:
    """Protobuf's JSON has 64-bit integers as strings."""
    listed = [each | {"version": str(each["version"])} for each in _statuses(catalog, name, version, label)]
    return {"model_version_status": listed}


def _public_signatures(version: Version) -> dict[str, Signature]:
    return {name: signature for name, signature in version.signatures.items() if name != FILE}


def metadata(catalog: Catalog, name: object, version: str | None, label: str | None) -> dict[str, Any]:
    def infos(specs: Sequence[Spec]) -> dict[str, Any]:
        return {
            spec.name: {
                "dtype": KINDS[spec.dtype].tensorflow_name,
                "tensor_shape": {"dim": [{"size": str(n), "name": ""} for n in spec.shape], "unknown_rank": False},
                "name": spec.name,
            }
            for spec in specs
        }

    found = catalog.find(name, version, label)
    signatures = {
        key: {"inputs": infos(signature.inputs), "outputs": infos(signature.outputs), "method_name": _METHOD}
        for key, signature in _public_signatures(found).items()
    }
    return {
        "model_spec": {"name": found.model, "signature_name": "", "version": found.name},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


def _signature(version: Version, name: Any, input_names: Sequence[object]) -> Signature:
    if name is None or name == "" or name == DEFAULT:
        return signature_for(version.signatures, input_names)
    known = _public_signatures(version)
    if type(name) is not str or name not in known:
        raise Refusal(f"the model has no signature {quoted(name)}, only {', '.join(map(repr, known))}")
    return known[name]


def _is_named(value: Any) -> bool:
    return type(value) is dict and not tensors.is_base64_object(value)


def _from_json(spec: Spec, value: Any) -> Array:
    values, shape = tensors.flattened(spec, value)
    if spec.holds and shape[1:] == [1]:
        shape = shape[:1]
    check_shape(spec, shape)
    return tensors.from_values(spec, values, shape)


def _inputs(version: Version, signature_name: Any, content: Any, is_by_row: bool) -> tuple[Signature, dict[str, Array]]:
    if is_by_row and (type(content) is not list or not content):
        raise Refusal(f"'instances' must be a list of one or more, not {quoted(content)}")
    first = content[0] if is_by_row else content
    names = list(first) if _is_named(first) else []
    signature = _signature(version, signature_name, names)
    if signature.columns and names != [(spec := signature.inputs[0]).name]:
        if names and not is_by_row:
            columns = {name: value if type(value) is list else [value] for name, value in content.items()}
            return signature, {spec.name: tensors.rows_of_columns(spec, columns)}
        rows = content if type(content) is list else [content]
        return signature, {spec.name: tensors.from_values(spec, rows, [len(rows)])}
    if not _is_named(first):
        if len(signature.inputs) != 1:
            raise Refusal(f"the model takes {names_of(signature.inputs)}, so each must be named")
        return signature, {signature.inputs[0].name: _from_json(signature.inputs[0], content)}
    specs = [*map(signature.input, names)]
    if is_by_row:
        if any(type(each) is not dict or each.keys() != first.keys() for each in content):
            raise Refusal("every instance must name the same inputs")
        content = {name: [each[name] for each in content] for name in names}
    return signature, {spec.name: _from_json(spec, content[spec.name]) for spec in specs}


def as_rows(signature: Signature, outputs: Sequence[Array]) -> list[dict[str, Any]]:
    columns = [tensors.as_plain(spec, array, opens_json=True) for spec, array in zip(signature.outputs, outputs)]
    # An array of one axis would give NumPy's own scalars, which only one of the two writers of JSON takes.
    rows = zip(*(each.tolist() if getattr(each, "ndim", 0) == 1 else each for each in columns))
    return [dict(zip((spec.name for spec in signature.outputs), row)) for row in rows]


def predict_over_http(call: Call, version: Version, body: bytes, headers: Mapping[str, str]) -> Pending:
    request = tensors.parsed(body)
    if (is_by_row := "instances" in request) == ("inputs" in request):
        raise Refusal("the request must have either 'instances' or 'inputs'")
    content = request["instances" if is_by_row else "inputs"]
    signature, inputs = _inputs(version, request.get("signature_name"), content, is_by_row)

    def replied(outputs: list[Array]) -> list[bytes]:
        if is_by_row and (len({each.shape[:1] for each in outputs}) > 1 or not outputs[0].ndim):
            raise Refusal("the outputs do not have as many rows as each other; ask with 'inputs', not 'instances'")
        if len(outputs) == 1:
            result = tensors.as_plain(signature.outputs[0], outputs[0], opens_json=True)
        elif is_by_row:
            result = as_rows(signature, outputs)
        else:
            result = {spec.name: tensors.as_plain(spec, each, True) for spec, each in zip(signature.outputs, outputs)}
        return [tensors.dumped({"predictions" if is_by_row else "outputs": result})]

    return Pending(call.submit(signature, inputs), replied)


def _named_by(spec: Any) -> tuple[str, int | None, str | None]:
    return spec.name, spec.version.value if spec.HasField("version") else None, spec.version_label or None


def _from_proto(spec: Spec, proto: Any, max_bytes: int) -> Array:
    kind = KINDS[spec.dtype]
    if proto.dtype != kind.tensorflow_number:
        given = KINDS[_DTYPES[proto.dtype]].tensorflow_name if proto.dtype in _DTYPES else f"type {proto.dtype}"
        raise Refusal(f"the input {spec.name!r} must be of {kind.tensorflow_name}, not {given}")
    shape = tensors.checked_shape(spec, [each.size for each in proto.tensor_shape.dim[: tensors.MAX_RANK + 1]])
    if spec.holds and shape[1:] == [1]:
        shape = shape[:1]
    check_shape(spec, shape)
    if spec.dtype != BYTES and (content := proto.tensor_content):
        return tensors.from_raw(spec, content, shape)
    values, count = getattr(proto, kind.tensorflow_field)[:], math.prod(shape)
    if spec.dtype == BYTES or len(values) > count:
        return tensors.from_values(spec, values, shape)
    if count * kind.numpy.itemsize > max_bytes:
        raise Refusal(f"the shape {shape} of the input {spec.name!r} is past the limit on a request", Fault.TOO_LARGE)
    bits = Spec(spec.name, "uint16", ()) if kind.tensorflow_field == "half_val" else spec
    array = np.zeros(count, kind.numpy)
    array[: len(values)] = tensors.from_values(bits, values, [len(values)]).view(kind.numpy)
    if values:  # TensorFlow leaves out the repeats of the last one
        array[len(values) :] = array[len(values) - 1]
    return array.reshape(shape)


def _shape(shape: Sequence[int]) -> dict[str, Any]:
    return {"dim": [{"size": size} for size in shape]}


def _as_proto(spec: Spec, array: Array) -> dict[str, Any]:
    """With typed values, as TensorFlow Serving gives them, since many clients read `float_val` itself."""
    kind = KINDS[spec.dtype]
    values = (array.view(np.uint16) if kind.tensorflow_field == "half_val" else array).ravel().tolist()
    return {"dtype": kind.tensorflow_number, "tensor_shape": _shape(array.shape), kind.tensorflow_field: values}


def predict_over_grpc(call: Call, request: Any) -> Pending:
    version = call.find(*_named_by(request.model_spec))
    if max(len(request.inputs), len(request.output_filter)) > MAX_TENSORS:
        raise Refusal(f"the request names over {MAX_TENSORS} tensors")
    given, max_bytes = {each.key: each.value for each in request.inputs}, version.settings.max_body
    signature = _signature(version, request.model_spec.signature_name, list(given))
    if signature.columns and list(given) != [(row := signature.inputs[0]).name]:
        specs = [Spec(str(name), _DTYPES.get(each.dtype, BYTES), (-1,), "text") for name, each in given.items()]
        most = min(max_bytes // max(len(specs), 1), 8 * tensors.MAX_STRINGS)
        columns = {spec.name: _from_proto(spec, each, most).tolist() for spec, each in zip(specs, given.values())}
        inputs = {row.name: tensors.rows_of_columns(row, columns)}
    else:
        inputs = {name: _from_proto(signature.input(name), each, max_bytes) for name, each in given.items()}
    numbers = sorted(set(map(signature.output_number, request.output_filter))) or range(len(signature.outputs))
    model_spec = {"name": version.model, "version": {"value": version.number}}
    model_spec["signature_name"] = request.model_spec.signature_name or DEFAULT

    def replied(outputs: list[Array]) -> Any:
        specs = signature.outputs
        named = [{"key": specs[n].name, "value": _as_proto(specs[n], outputs[n])} for n in numbers]
        return message("PredictResponse")(model_spec=model_spec, outputs=named)

    return Pending(call.submit(signature, inputs), replied)


def status_over_grpc(catalog: Catalog, request: Any) -> Any:
    return message("StatusResponse")(model_version_status=_statuses(catalog, *_named_by(request.model_spec)))


def metadata_over_grpc(catalog: Catalog, request: Any) -> Any:
    def infos(specs: Sequence[Spec]) -> list[dict[str, Any]]:
        return [
            {
                "key": name,
                "value": {"name": name, "dtype": KINDS[dtype].tensorflow_number, "tensor_shape": _shape(shape)},
            }
            for name, dtype, shape in ((spec.name, spec.dtype, spec.shape) for spec in specs)
        ]

    if set(request.metadata_field) != {"signature_def"}:
        raise Refusal("metadata_field must be 'signature_def', which is the only one")
    version = catalog.find(*_named_by(request.model_spec))
    signatures = [
        {"key": key, "value": {"inputs": infos(each.inputs), "outputs": infos(each.outputs), "method_name": _METHOD}}
        for key, each in _public_signatures(version).items()
    ]
    packed = {
        "type_url": "type.googleapis.com/tensorflow.serving.SignatureDefMap",
        "value": message("SignatureMap")(signature_def=signatures).SerializeToString(),
    }
    return message("MetadataResponse")(
        model_spec={"name": version.model, "version": {"value": version.number}},
        metadata=[{"key": "signature_def", "value": packed}],
    )
