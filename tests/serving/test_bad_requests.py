"""Each gets a refusal that names its fault, and the server goes on."""

import concurrent.futures
import copy
import gzip
import http.client
import json
import socket
import threading

import grpc
import numpy as np
import pytest
from support.servers import PATIENCE, TABLE, linear_request, reply_on, until

from coldpress._serving.messages import message

INFER, PREDICT = "/v2/models/linear/infer", "/v1/models/linear:predict"
GOOD = linear_request([[1, 2, 3, 4]])
LIMIT = 3 << 20


@pytest.fixture(autouse=True)
def goes_on(server):
    yield
    assert server.ask(INFER, GOOD).status == 200


def with_input(**changes):
    return {"inputs": [GOOD["inputs"][0] | changes]}


def head(path, *lines):
    return "\r\n".join([f"POST {path} HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"inputs": [', "not valid JSON"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        (b"[1]", "must be a JSON object"),
        pytest.param(b"[" * 500_000, "nested too deeply", id="lists"),
        pytest.param(b'{"a":' * 100_000, "nested too deeply", id="objects"),
        pytest.param(b'{"id": ' + b"9" * 100_000 + b"}", "not valid JSON", id="digits"),
        ({}, "must have 'inputs'"),
        ({"inputs": []}, "'x' is missing"),
        ({"inputs": GOOD["inputs"] * 2}, "a name of its own"),
        (with_input(shape=[1, 5]), "must have the shape [-1, 4], not [1, 5]"),
        (with_input(shape=[2, 4]), "has 4 elements, but its shape is [2, 4]"),
        (with_input(shape=[2**30, 4]), "has 4 elements"),
        (with_input(shape=[-1, 4]), "sizes from 0"),
        (with_input(shape=[0, 4], data=[]), "no rows"),
        (with_input(datatype="INT32"), "must be of FP32, not 'INT32'"),
        (with_input(data=[1, 2, 3, "4"]), "it holds '4'"),
        (with_input(data=[1, 2, 3, None]), "it holds null"),
        (with_input(data=[1, 2, 3, True]), "it holds True"),
        (with_input(data=[1, 2, 3, 1e300]), "out of range for float32"),
        (with_input(data=[[1, 2], [3, 4]]), "nested as [2, 2]"),
        (with_input(data=[[1, 2, 3], [4]]), "not all of one length"),
        (with_input(data=json.loads("[" * 40 + "]" * 40)), "more than 32 deep"),
        (with_input(parameters={"binary_data_size": 16}), "0 bytes are left"),
        (with_input(parameters={"shared_memory_region": "a"}), "shared memory is not supported"),
        (GOOD | {"outputs": [{"name": "z"}]}, "no output 'z'; it gives 'y'"),
    ],
)
def test_malformed_inference(server, body, words):
    status, why = server.ask(INFER, body).refusal
    assert status == 400 and words in why


@pytest.mark.parametrize(
    ("model", "body", "words"),
    [
        ("linear", {}, "either 'instances' or 'inputs'"),
        ("linear", {"instances": [], "inputs": []}, "either"),
        ("linear", {"instances": []}, "one or more"),
        ("linear", {"instances": [1, 2, 3, 4]}, "must have the shape [-1, 4], not [4]"),
        ("linear", {"instances": [{"x": [1, 2, 3, 4]}, {"z": 1}]}, "the same inputs"),
        ("linear", {"inputs": [[1, 2, 3, 4]], "signature_name": "other"}, "no signature 'other'"),
        ("lookup", {"inputs": [[1]]}, "each must be named"),
        ("lookup", {"inputs": {"ids": [[1.5]], "flag": [True]}}, "must be of int64, but it holds 1.5"),
        ("lookup", {"inputs": {"ids": [[1], [2]], "flag": [True]}}, "as many rows as each other"),
        ("pictures", {"instances": [{"b64": "?"}]}, "cannot be decoded"),
    ],
)
def test_malformed_prediction(server, model, body, words):
    status, why = server.ask(f"/v1/models/{model}:predict", body).refusal
    assert status == 400 and words in why


def places_in(value, path=()):
    yield path
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))


@pytest.mark.parametrize(
    ("path", "valid"),
    [
        (
            INFER,
            GOOD
            | {
                "id": "a",
                "parameters": {"timeout": 10**9},
                "outputs": [{"name": "y", "parameters": {"classification": 1}}],
            },
        ),
        ("/v1/models/lookup:predict", {"signature_name": "", "instances": [{"ids": [1], "flag": True}]}),
        ("/v1/models/table:predict", {"inputs": {"area": [1], "city": ["a"], "sold": [""], "price": [2]}}),
        ("/v2/models/table/infer", {"inputs": [{"name": "area", "datatype": "BYTES", "shape": [1], "data": ["1"]}]}),
    ],
)
def test_no_value_in_any_place_is_a_fault_of_the_servers(server, path, valid):
    for *above, last in filter(None, places_in(valid)):
        for value in (None, True, -1, 10**400, 0.5, float("nan"), "", "\ud800", [], [[]], {}, {"b64": 1}):
            holder = request = copy.deepcopy(valid)
            for key in above:
                holder = holder[key]
            holder[last] = value
            assert server.ask(path, request).status in (200, 400), request


@pytest.mark.parametrize(
    ("declared", "size", "data", "words"),
    [
        ("9999", 16, 16, "but the body has"),
        ("-1", 16, 16, "but the body has"),
        ("5", 16, 16, "not valid JSON"),
        (None, 32, 16, "16 bytes are left"),
        (None, 16, 20, "4 bytes more"),
        (None, 12, 12, "has 12 bytes, but its shape, [1, 4], needs 16"),
    ],
)
def test_lying_lengths(server, declared, size, data, words):
    text = json.dumps(with_input(data=None, parameters={"binary_data_size": size})).encode()
    status, why = server.ask(
        INFER, text + bytes(data), {"Inference-Header-Content-Length": declared or len(text)}
    ).refusal
    assert status == 400 and words in why


def test_a_string_with_a_lying_length(server):
    given = {"name": "image", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 6}}
    text = json.dumps({"inputs": [given]}).encode()
    reply = server.ask("/v2/models/pictures/infer", text + b"\xff" * 6, {"Inference-Header-Content-Length": len(text)})
    assert reply.refusal == (400, "a string in the input 'image' declares more bytes than there are")


def test_bodies_past_the_limit(server):
    too_large = 413, "the body is past the limit of 3,145,728 bytes"
    assert server.ask(INFER, json.dumps(GOOD).encode().ljust(LIMIT)).status == 200
    with server.connect() as connection:  # it is refused before any of it is sent
        connection.sendall(head(INFER, f"Content-Length: {LIMIT + 1}"))
        assert reply_on(connection).refusal == too_large
    with server.connect() as connection:
        connection.sendall(head(INFER, "Transfer-Encoding: chunked") + (b"100000\r\n" + bytes(1 << 20) + b"\r\n") * 4)
        assert reply_on(connection).refusal == too_large
    assert server.ask(INFER, gzip.compress(bytes(20 << 20), 1), {"Content-Encoding": "gzip"}).refusal == too_large
    assert server.ask(INFER, b"not gzip", {"Content-Encoding": "gzip"}).refusal[0] == 400
    assert server.ask(INFER, b"[" * LIMIT).refusal == (413, "the JSON has over 2,097,152 lists and objects")


def test_a_client_who_asks_before_sending(server):
    body = json.dumps(GOOD).encode()
    with server.connect() as connection:
        connection.sendall(head(INFER, f"Content-Length: {len(body)}", "Expect: 100-continue"))
        assert connection.recv(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert reply_on(connection).status == 200


def test_slow_clients(server):
    """The server's limit is two seconds. A connection that is merely idle between requests outlasts it."""
    body, never = json.dumps(GOOD).encode(), threading.Event()
    whole = head(INFER, f"Content-Length: {len(body)}") + body
    with (
        server.connect() as idle, server.connect() as later, server.connect() as silent,
        server.connect() as in_head, server.connect() as in_body, grpc.insecure_channel(server.grpc_address) as channel,
    ):  # fmt: skip
        for connection in (idle, later):
            connection.sendall(whole)
            assert reply_on(connection).status == 200
        for connection, length in ((later, 20), (in_head, 20), (in_body, -5)):
            connection.sendall(whole[:length])
        call = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer").future(
            iter(never.wait, True), PATIENCE
        )
        assert reply_on(in_body).refusal == (408, f"the body came too slowly, or stopped after {len(body) - 5} bytes")
        assert [connection.recv(1) for connection in (later, silent, in_head)] == [b""] * 3
        assert (call.code().name, call.details()) == ("DEADLINE_EXCEEDED", "the message came too slowly")
        never.set()
        idle.sendall(whole)
        assert reply_on(idle).status == 200


def test_a_client_who_never_reads(server):
    body = json.dumps({"inputs": {"ids": [[9] * 900_000], "flag": [True]}}).encode()
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(head("/v1/models/lookup:predict", f"Content-Length: {len(body)}") + body)
        until(lambda: server.metric("coldpress_http_connections ") == 1)  # which is the one that asks
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply_on(connection)


@pytest.mark.parametrize(
    "path",
    [
        "/v2/models/../infer",
        "/v2/models/%2e%2e/infer",
        "/v2/models/..%2Flinear/infer",
        "/v2/models/a/../linear/infer",
        "/v2/models/linear/versions/../infer",
        "/v2/models/linear%00/infer",
        "/v2/models/%ff/infer",
        "/v1/models/..:predict",
        "/v1/models/linear/labels/..:predict",
        "/v1/models/linear:classify",
        "/../page.html",
        "/v2/models/" + "a" * 9000,
    ],
    ids=lambda path: path[:40],
)
def test_names_that_lead_nowhere(server, path):
    assert server.ask(path, GOOD).refusal[0] in (400, 404)


def test_what_is_not_http_or_not_allowed(server):
    assert server.ask(INFER).refusal == (405, "this address takes only POST")
    for content in (b"\x16\x03\x01 nonsense\r\n\r\n", head(INFER, "Content-Length: -5")):
        with server.connect() as connection:
            connection.sendall(content)
            assert reply_on(connection).refusal[0] == 400


def test_bad_messages_over_grpc(server):
    def request(name="linear", raws=(bytes(16),), **changes):
        given = {"name": "x", "datatype": "FP32", "shape": [1, 4]} | changes
        return message("InferRequest")(model_name=name, inputs=[given], raw_input_contents=raws).SerializeToString()

    cases = {
        request(): "OK",
        request()[:-3]: "INVALID_ARGUMENT",
        b"\x7b" * 100_000: "INVALID_ARGUMENT",  # groups within groups
        request(raws=[bytes(15)]): "INVALID_ARGUMENT",
        request(raws=[bytes(16)] * 2): "INVALID_ARGUMENT",
        request(raws=[]): "INVALID_ARGUMENT",
        request(shape=[1 << 60, 4]): "INVALID_ARGUMENT",
        request(raws=[bytes(LIMIT)]): "RESOURCE_EXHAUSTED",
        request("../linear"): "NOT_FOUND",
        request("北" * 100_000): "NOT_FOUND",
        request().replace(b"linear", b"\xff" * 6): "NOT_FOUND",
    }
    with grpc.insecure_channel(server.grpc_address) as channel:
        call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        assert [call.future(content, PATIENCE).code().name for content in cases] == [*cases.values()]


def test_one_bad_request_among_many(server):
    def look_up(index):
        reply = server.ask("/v1/models/lookup:predict", {"inputs": {"ids": [[index]], "flag": [True]}})
        return reply.json["outputs"]["vectors"][0][0] if reply.status == 200 else reply.status

    indices = np.random.default_rng(0).integers(0, 12, 200).tolist()
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        assert list(pool.map(look_up, indices)) == [TABLE[index].tolist() if index < 10 else 400 for index in indices]
