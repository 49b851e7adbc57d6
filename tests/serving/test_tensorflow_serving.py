"""TensorFlow Serving's API, and a run's raw inputs."""

import base64
import json
import shutil
from pathlib import Path

import grpc
import numpy as np
import pytest
from onnx import helper
from support.servers import PATIENCE, SAMPLES, TABLE, WEIGHTS, serving, write_linear, write_onnx
from support.zoos import run_script

import coldpress
from coldpress._serving.messages import message

X = [[1, 2, 3, 4], [0.5, 0, 0, 0]]
Y = (np.array(X) @ WEIGHTS).tolist()
ROWS = [
    {"area": 40, "city": "köln", "sold": "2024-03-10", "price": 150.5},
    {"area": 210, "city": "北京", "sold": "2024-03-20", "price": 800.0},
    {"area": 120, "city": "bonn", "sold": "2024-03-14", "price": 460.0},
]


def answers_of(run, inputs):
    records = coldpress.load_model(SAMPLES / run).run.predict(inputs)
    return [
        {k: pytest.approx(v, 1e-4) if type(v) is float else v for k, v in record.items() if k != "file"}
        for record in records
    ]


def test_status_and_metadata(server):
    available = {"version": "7", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    for end in ("", "/versions/7", "/labels/stable"):
        assert server.ask(f"/v1/models/linear{end}").json == {"model_version_status": [available]}
    (failed,) = server.ask("/v1/models/%3Ci%3Eunfinished").json["model_version_status"]
    assert failed["state"] == "END" and "has no files yet" in failed["status"]["error_message"]
    metadata = server.ask("/v1/models/linear/labels/stable/metadata").json
    assert metadata["model_spec"] == {"name": "linear", "signature_name": "", "version": "7"}
    sizes = {"dim": [{"size": "-1", "name": ""}, {"size": "4", "name": ""}], "unknown_rank": False}
    signature = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert signature["inputs"] == {"x": {"dtype": "DT_FLOAT", "tensor_shape": sizes, "name": "x"}}
    for end in ("absent", "linear/versions/1", "linear/labels/canary", "absent/metadata"):
        assert server.ask(f"/v1/models/{end}").refusal[0] == 404


@pytest.mark.parametrize("end", ["", "/versions/7", "/labels/stable"])
def test_rows_and_columns_of_one_tensor(server, end):
    def predict(**request):
        reply = server.ask(f"/v1/models/linear{end}:predict", request)
        assert reply.headers["Coldpress-Model-Version"] == "7"
        return reply.json

    assert predict(instances=X) == predict(instances=[{"x": row} for row in X]) == {"predictions": Y}
    assert predict(inputs=X) == predict(inputs={"x": X}, signature_name="serving_default") == {"outputs": Y}


def test_rows_and_columns_of_several_tensors(server):
    rows = [{"ids": [1, 2], "flag": True}, {"flag": False, "ids": [0, 9]}]
    assert server.ask("/v1/models/lookup:predict", {"instances": rows}).json["predictions"] == [
        {"vectors": TABLE[row["ids"]].tolist(), "flipped": not row["flag"]} for row in rows
    ]
    columns = {"inputs": {"ids": [[4]], "flag": [True]}}
    assert server.ask("/v1/models/lookup:predict", columns).json == {
        "outputs": {"vectors": [[[8, 9]]], "flipped": [False]}
    }


def test_numbers_that_json_lacks(server):
    reply = server.ask("/v1/models/linear:predict", b'{"instances": [[0, Infinity, 0, 0], [NaN, 0, 0, 0]]}')
    assert reply.body == b'{"predictions":[[Infinity,Infinity,Infinity],[NaN,NaN,NaN]]}'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(server, encoding):
    assert server.ask("/v1/models/linear:predict", json.dumps({"inputs": X}).encode(encoding)).json == {"outputs": Y}


def test_a_picture_in_each_form(server):
    file = SAMPLES / "recipe/0.png"
    expected, coded = answers_of("run-v2-pictures", [file]), base64.b64encode(file.read_bytes()).decode()
    assert server.ask("/v1/models/pictures:answer", file.read_bytes()).json["answers"] == expected
    for instance in ({"b64": coded}, coded, {"image": {"b64": coded}}):
        assert server.ask("/v1/models/pictures:predict", {"instances": [instance]}).json["predictions"] == expected
    status, why = server.ask("/v1/models/pictures:answer", file.read_bytes()[:60]).refusal
    assert status == 400 and why.startswith("the input ")
    assert server.ask("/v1/models/pictures:predict", {"instances": [str(file)]}).refusal[0] == 400  # never a path


def test_rows_in_each_form(server):
    expected, columns = answers_of("run-v2-table", ROWS), {name: [row[name] for row in ROWS] for name in ROWS[0]}
    assert len({each["class"] for each in expected}) == 2
    assert server.ask("/v1/models/table:predict", {"instances": ROWS}).json["predictions"] == expected
    by_column = server.ask("/v1/models/table:predict", {"inputs": columns}).json["outputs"]
    assert by_column == {name: [each[name] for each in expected] for name in expected[0]}
    types = {"area": "INT64", "price": "FP64"}
    tensors = [{"name": k, "datatype": types.get(k, "BYTES"), "shape": [3], "data": v} for k, v in columns.items()]
    assert server.ask("/v2/models/table/infer", {"inputs": tensors}).json["outputs"][0]["data"] == by_column["class"]
    lines = [";".join(ROWS[0]), *(";".join(map(str, row.values())) for row in ROWS)]
    for content in ("\r\n".join(lines).encode("utf-8-sig"), json.dumps(ROWS).encode()):
        answers = server.ask("/v1/models/table:answer", content).json["answers"]
        assert [{name: each[name] for name in expected[0]} for each in answers] == expected
    status, why = server.ask("/v1/models/table:predict", {"instances": [{"area": 3}]}).refusal
    assert status == 400 and "lacks the columns" in why


def test_predict_over_grpc(server):
    def predict(shape, spec=(), **values):
        tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": size} for size in shape]}, **values}
        request = message("PredictRequest")(
            model_spec={"name": "linear", **dict(spec)}, inputs=[{"key": "x", "value": tensor}]
        )
        try:
            return (
                message("PredictResponse")
                .FromString(call(request.SerializeToString(), PATIENCE))
                .outputs[0]
                .value.float_val
            )
        except grpc.RpcError as error:
            return error.code().name

    with grpc.insecure_channel(server.grpc_address) as channel:
        call = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
        assert predict([2, 4], tensor_content=np.float32(X).tobytes()) == np.ravel(Y).tolist()
        assert predict([1, 4], {"version_label": "stable"}, float_val=[1, 2]) == ([1, 2, 2, 2] @ WEIGHTS).tolist()
        assert predict([1, 4], {"version": {"value": 0}}, float_val=[1]) == "NOT_FOUND"
        assert predict([1 << 30, 4], float_val=[1]) == "RESOURCE_EXHAUSTED"
        for values in ({"float_val": [1] * 5}, {"tensor_content": b"1234"}, {"dtype": 3, "int_val": [1]}):
            assert predict([1, 4], **values) == "INVALID_ARGUMENT"
        assert predict([-1, 4], float_val=[1]) == "INVALID_ARGUMENT"


@pytest.mark.full
def test_tensorflows_own_client(tmp_path):
    write_linear(tmp_path / "linear/3/model.onnx")
    (tmp_path / "linear/serving.json").write_text('{"labels": {"stable": 3}}')
    kinds = {name: (name, ["n"]) for name in ("float16", "float64", "int8", "uint16", "int32", "uint64")}
    nodes = [helper.make_node("Identity", [name], [f"same_{name}"]) for name in kinds]
    write_onnx(tmp_path / "kinds/1/model.onnx", nodes, kinds, {f"same_{name}": kind for name, kind in kinds.items()})
    saved = SAMPLES / "models/tensorflow/small_convnet.saved3"
    shutil.copytree(saved / "model", tmp_path / "saved/1700000000")
    shutil.copytree(SAMPLES / "run-v2-text", tmp_path / "text/1")
    with serving(tmp_path) as server:
        script = Path(__file__).with_name("tensorflow_client.py")
        found = json.loads(
            run_script("tensorflow-serving", script, server.grpc_address, server.address, saved / "io.npz")
        )
    assert found.pop("text") == [each["class"] for each in answers_of("run-v2-text", ["good", "very bad"])]
    assert found == {
        "linear": [Y, 3, Y[0] + Y[1]],
        "errors": ["NOT_FOUND", "NOT_FOUND", "INVALID_ARGUMENT", "INVALID_ARGUMENT"],
        "status": [[3, "AVAILABLE"]],
        "shape": [-1, 4],
    }


@pytest.mark.full
def test_every_kind_of_text_run(tmp_path):
    texts, kinds = ["Anna lives in Paris", "abc", "good"], ("text", "tags", "pairs", "plain")
    for kind in (*kinds, "style"):
        shutil.copytree(SAMPLES / f"run-v2-{kind}", tmp_path / kind / "1")
    with serving(tmp_path) as server:
        for kind in kinds:
            expected = answers_of(f"run-v2-{kind}", texts)
            assert server.ask(f"/v1/models/{kind}:predict", {"instances": texts}).json["predictions"] == expected
            assert server.ask(f"/v1/models/{kind}:answer", texts[0].encode("utf-16")).json["answers"] == expected[:1]
            assert server.ask(f"/v1/models/{kind}:answer", b"").refusal == (400, "a text is empty")
        x = coldpress.rand(1, 3, 16, 20)
        painted = server.ask("/v1/models/style:predict", {"inputs": x.tolist()}).json["outputs"]
    np.testing.assert_allclose(painted, coldpress.load_model(SAMPLES / "run-v2-style")(x).detach(), atol=1e-3)
