"""Run in TensorFlow's environment, with the server's gRPC and HTTP addresses and a sample's arrays."""

import json
import sys
import urllib.request

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

channel = grpc.insecure_channel(sys.argv[1])
stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)


def predict(model_spec, **inputs):
    request = predict_pb2.PredictRequest(model_spec=model_spec)
    for name, value in inputs.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
    try:
        return stub.Predict(request, 120)
    except grpc.RpcError as error:
        return error.code().name


def over_rest(path, message):
    """Strictly, so that the REST replies are held to TensorFlow's own messages."""
    return json_format.Parse(urllib.request.urlopen(f"http://{sys.argv[2]}/v1/models/{path}").read(), message)


def signature(name):
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": name}, metadata_field=["signature_def"]
    )
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert stub.GetModelMetadata(request, 120).metadata["signature_def"].Unpack(signatures)
    rest = json.load(urllib.request.urlopen(f"http://{sys.argv[2]}/v1/models/{name}/metadata"))
    assert json_format.ParseDict(rest["metadata"]["signature_def"], type(signatures)()) == signatures
    return signatures.signature_def["serving_default"]


for count in (1, 3):  # one element goes as a typed value, and more as bytes
    arrays = {name: np.arange(1, 1 + count).astype(name) for name in signature("kinds").inputs}
    for name, same in predict({"name": "kinds"}, **arrays).outputs.items():
        np.testing.assert_array_equal(tf.make_ndarray(same), arrays.pop(name.removeprefix("same_")), strict=True)
    assert not arrays

stored, (input_name,) = np.load(sys.argv[3]), signature("saved").inputs
(given,), (expected,) = ([stored[key] for key in stored if key.startswith(side)] for side in ("in", "out"))
reply = predict({"name": "saved", "signature_name": "serving_default"}, **{input_name: given})
np.testing.assert_allclose(tf.make_ndarray(reply.outputs["output_0"]), expected, atol=1e-5)

x = np.float32([[1, 2, 3, 4], [0.5, 0, 0, 0]])
reply = predict({"name": "linear", "version_label": "stable"}, x=x)
request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "linear"})
status = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request, 120)
assert over_rest("linear", type(status)()) == status
found = {
    "linear": [
        tf.make_ndarray(reply.outputs["y"]).tolist(),
        reply.model_spec.version.value,
        [*reply.outputs["y"].float_val],
    ],
    "errors": [
        predict({"name": "absent"}, x=x),
        predict({"name": "linear", "version": {"value": 1}}, x=x),
        predict({"name": "linear"}, x=x.astype(np.int32)),
        predict({"name": "linear", "signature_name": "other"}, x=x),
    ],
    "status": [[each.version, each.State.Name(each.state)] for each in status.model_version_status],
    "shape": [each.size for each in signature("linear").inputs["x"].tensor_shape.dim],
    "text": [
        each.decode() for each in predict({"name": "text"}, text=["good", "very bad"]).outputs["class"].string_val
    ],
}
print(json.dumps(found))
