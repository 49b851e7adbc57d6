"""The Open Inference Protocol, through Triton's own clients and by hand."""

import queue

import grpc
import numpy as np
import pytest
from support.servers import PATIENCE, SAMPLES, TABLE, WEIGHTS, linear_request, triton

import coldpress
from coldpress._serving.messages import message

X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.fixture(params=["http", "grpc"])
def transport(request):
    return request.param


@pytest.fixture
def client(server, transport):
    address = server.address if transport == "http" else server.grpc_address
    with triton(transport).InferenceServerClient(address) as client:
        yield client


def inputs(transport, **arrays):
    module = triton(transport)
    return [
        module.InferInput(name, array.shape, triton("utils").np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


def test_health_and_metadata(client, transport):
    as_json = {"as_json": True} if transport == "grpc" else {}
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("linear", "7")
    assert not any(client.is_model_ready(*each) for each in [("linear", "1"), ("absent",), ("<i>unfinished",)])
    assert client.get_server_metadata(**as_json)["version"] == coldpress.__version__
    metadata = client.get_model_metadata("lookup", **as_json)
    found = [
        (each["name"], each["datatype"], [*map(int, each["shape"])])
        for each in metadata["inputs"] + metadata["outputs"]
    ]
    assert metadata["versions"] == ["1"] and found == [
        ("ids", "INT64", [-1, -1]), ("flag", "BOOL", [-1]), ("vectors", "FP32", [-1, -1, 2]), ("flipped", "BOOL", [-1]),
    ]  # fmt: skip
    config = client.get_model_config("linear", **as_json)
    config = config.get("config", config)
    assert (config["max_batch_size"], [*map(int, config["input"][0]["dims"])]) == (32, [4])
    index = client.get_model_repository_index(**as_json)
    states = {each["name"]: each["state"] for each in (index["models"] if as_json else index)}
    assert (states["linear"], states["<i>unfinished"]) == ("READY", "UNAVAILABLE")


@pytest.mark.parametrize("rows", [1, 2, 100])
def test_an_answer_names_its_version_and_request(client, transport, rows):
    x = np.resize(X, (rows, 4)) + np.arange(rows, dtype=np.float32)[:, None]
    result = client.infer("linear", inputs(transport, x=x), request_id="第一")
    np.testing.assert_array_equal(result.as_numpy("y"), x @ WEIGHTS, strict=True)
    response = result.get_response(**({"as_json": True} if transport == "grpc" else {}))
    assert (response["model_name"], response["model_version"], response["id"]) == ("linear", "7", "第一")


def test_several_inputs_and_chosen_outputs(client, transport):
    ids, flag, asked = np.array([[1, 9, 0], [3, 3, 2]]), np.array([True, False]), triton(transport).InferRequestedOutput
    result = client.infer("lookup", inputs(transport, flag=flag, ids=ids))
    assert np.array_equal(result.as_numpy("vectors"), TABLE[ids]) and result.as_numpy("flipped").tolist() == [
        False,
        True,
    ]
    assert (
        client.infer("lookup", inputs(transport, flag=flag, ids=ids), outputs=[asked("flipped")]).as_numpy("vectors")
        is None
    )
    best = client.infer("linear", inputs(transport, x=X), outputs=[asked("y", class_count=2)]).as_numpy("y")
    assert best.tolist() == [[b"54.000000:2", b"48.000000:1"], [b"158.000000:2", b"136.000000:1"]]


def test_errors_reach_the_client(client, transport):
    def refusal(*arguments):
        with pytest.raises(triton("utils").InferenceServerException) as caught:
            client.infer(*arguments)
        return caught.value.status(), caught.value.message()

    bad, unknown = ("400", "404") if transport == "http" else ("StatusCode.INVALID_ARGUMENT", "StatusCode.NOT_FOUND")
    assert refusal("absent", inputs(transport, x=X)) == (unknown, "there is no model 'absent'")
    assert refusal("linear", inputs(transport, x=X), "8")[0] == unknown
    assert refusal("linear", inputs(transport, x=X.T.copy())) == (
        bad,
        "the input 'x' must have the shape [-1, 4], not [4, 2]",
    )
    assert refusal("linear", inputs(transport, x=X.astype(float))) == (bad, "the input 'x' must be of FP32, not 'FP64'")
    assert refusal("linear", inputs(transport, z=X)) == (bad, "the model has no input 'z'; it takes 'x'")
    assert refusal("lookup", inputs(transport, ids=np.array([[10]]), flag=np.array([True])))[0] == bad


def test_a_run_takes_pictures_or_tensors(client, transport):
    files, model = sorted((SAMPLES / "recipe").glob("*.png"))[:3], coldpress.load_model(SAMPLES / "run-v2-pictures")
    result = client.infer("pictures", inputs(transport, image=np.array([file.read_bytes() for file in files], object)))
    expected = model.run.predict(files)
    assert result.as_numpy("class").tolist() == [each["class"].encode() for each in expected]
    np.testing.assert_allclose(result.as_numpy("probability"), [each["probability"] for each in expected], 1e-5)
    x = coldpress.rand(3, *model.run.config["preprocessing"]["shape"])
    logits = client.infer("pictures", inputs(transport, images=x.numpy())).as_numpy(model.output_names[0])
    np.testing.assert_allclose(logits, model(x).detach(), atol=1e-5)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("is_binary", [False, True])
def test_json_binary_and_compressed_bodies(server, compression, is_binary):
    module, x = triton("http"), np.array([[1, 2, 3, 4], [np.nan, 0, 0, 0]], np.float32)
    given = module.InferInput("x", x.shape, "FP32").set_data_from_numpy(x, binary_data=is_binary)
    wanted = [module.InferRequestedOutput("y", binary_data=not is_binary)]
    with module.InferenceServerClient(server.address) as client:
        result = client.infer("linear", [given], outputs=wanted, request_compression_algorithm=compression)
    np.testing.assert_array_equal(result.as_numpy("y"), x @ WEIGHTS)


def test_the_reply_is_as_the_specification_has_it(server):
    request = linear_request(X)
    request["inputs"][0]["data"] = X.tolist()  # it may be nested
    assert server.ask("/v2/models/linear/versions/7/infer", request).json == {
        "model_name": "linear",
        "model_version": "7",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [2, 3], "data": (X @ WEIGHTS).ravel().tolist()}],
    }
    assert [(reply.status, reply.body) for reply in map(server.ask, ["/v2/health/ready", "/v2/models/x/ready"])] == [
        (200, b""), (400, b""),
    ]  # fmt: skip


def test_typed_contents(server):
    given = {"name": "x", "datatype": "FP32", "shape": [2, 4], "contents": {"fp32_contents": X.ravel()}}
    service = triton("grpc.service_pb2")
    with grpc.insecure_channel(server.grpc_address) as channel:
        stub = triton("grpc.service_pb2_grpc").GRPCInferenceServiceStub(channel)
        reply = stub.ModelInfer(service.ModelInferRequest(model_name="linear", inputs=[given]), PATIENCE)
        health = channel.unary_unary("/grpc.health.v1.Health/Check")(b"", PATIENCE)
    assert reply.raw_output_contents == [(X @ WEIGHTS).tobytes()]
    assert health == message("Health")(status="SERVING").SerializeToString() == b"\x08\x01"


def test_a_stream_outlives_a_bad_request(server):
    results = queue.Queue()
    with triton("grpc").InferenceServerClient(server.grpc_address) as client:
        client.start_stream(lambda result, error: results.put(error or result))
        for x in (X, X[:, :2].copy(), 2 * X):
            client.async_stream_infer("linear", inputs("grpc", x=x))
        first, second, third = (results.get(timeout=PATIENCE) for _ in range(3))
        client.stop_stream()
    assert "must have the shape" in second.message()
    assert np.array_equal(first.as_numpy("y"), X @ WEIGHTS) and np.array_equal(third.as_numpy("y"), 2 * X @ WEIGHTS)


def test_metrics_count_requests_and_take_no_labels_from_clients(server):
    counted = 'coldpress_requests_total{model="linear",protocol="v2-http",status="200",version="7"}'
    before = server.metric(counted), server.metric('coldpress_batch_rows_sum{model="linear"')
    server.ask("/v2/models/linear/infer", linear_request(X))
    server.ask("/v2/models/made-up/infer", linear_request(X))
    assert (server.metric(counted), server.metric('coldpress_batch_rows_sum{model="linear"')) == (
        before[0] + 1,
        before[1] + 2,
    )
    assert server.metric('coldpress_failed_versions{model="<i>unfinished"}') == 1
    assert b"made-up" not in server.ask("/metrics").body
