"""Starting, overload, a model's process dying, draining, TLS and the key, and the files for deployment."""

import concurrent.futures
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import types
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import kubernetes_validate
import numpy as np
import pytest
import yaml
from onnx import helper
from support.commands import command, parsed
from support.servers import PATIENCE, SAMPLES, WEIGHTS, reply_on, serving, triton, until, write_linear, write_onnx
from support.zoos import open_case

import coldpress
from coldpress._serving.http_server import _route
from coldpress._serving.messages import message
from coldpress._serving.repository import Repository
from coldpress._serving.settings import Recipe

DEPLOY = Path(__file__).parents[2] / "deploy"
ROW = {"area": 40, "city": "bonn", "sold": "2024-03-10", "price": 150}
TEXT = {"name": "row", "datatype": "BYTES", "shape": [1]}


def test_overload_a_crash_and_draining():
    """The model's process is stopped, so that requests wait for just as long as the test likes."""

    def ask(**parameters):
        return server.ask("/v2/models/m/infer", {"inputs": [TEXT | {"data": [ROW]}], "parameters": parameters})

    def over_grpc():
        request = message("InferRequest")(
            model_name="m", inputs=[TEXT | {"contents": {"bytes_contents": [json.dumps(ROW).encode()]}}]
        )
        return channel.unary_unary("/inference.GRPCInferenceService/ModelInfer").future(
            request.SerializeToString(), PATIENCE
        )

    def held_up():
        (child,) = server.children()
        os.kill(child, signal.SIGSTOP)
        assert ask(timeout=1_000_000).refusal == (504, "the request's deadline passed before it was answered")
        waiting = pool.submit(ask), over_grpc()
        until(lambda: server.metric("coldpress_queued_requests") == 2)
        return child, waiting

    options = "--name", "m", "--max-queue", 2, "--max-batch", 1, "--drain-delay", 0.5, "--log-requests"
    with (
        serving(SAMPLES / "run-v2-table", *options) as server,
        grpc.insecure_channel(server.grpc_address) as channel,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        child, (first, second) = held_up()
        assert (refused := ask()).refusal[0] == 429 and refused.headers["Retry-After"] == "1"
        assert over_grpc().code().name == "RESOURCE_EXHAUSTED"
        os.kill(child, signal.SIGKILL)
        assert (first.result().refusal[0], second.code().name) == (503, "UNAVAILABLE")
        server.await_event("loaded", count=2)
        assert ask().status == 200

        child, (first, second) = held_up()
        server.process.terminate()
        server.await_event("draining")

        def is_closed():
            try:
                assert server.ask("/v2/health/ready").status == 400
            except ConnectionError:
                return True

        until(is_closed)
        os.kill(child, signal.SIGCONT)
        assert (first.result().status, first.result().headers["Connection"], second.code().name) == (200, "close", "OK")
        assert server.process.wait(PATIENCE) == 0 and not Path(f"/proc/{child}").exists()
        assert {line["status"] for line in server.events("request", model="m")} == {200, 429, 503, 504}


def test_tls_and_the_key(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl, to make a certificate")
    cert, key, secret = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "secret"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -addext"
    subprocess.run([*making.split(), "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key], check=True)
    secret.write_text("open-sesame\r\n", "utf-8-sig")

    def status(path, **headers):
        request = urllib.request.Request(server.page + path, headers=headers)
        try:
            return urllib.request.urlopen(request, context=ssl.create_default_context(cafile=cert)).status
        except urllib.error.HTTPError as error:
            return error.code

    model, module, x = write_linear(tmp_path / "linear.onnx"), triton("grpc"), np.ones((1, 4), np.float32)
    with serving(model, "--tls-cert", cert, "--tls-key", key, "--api-key-file", secret) as server:
        paths = "", "v2/health/ready", "v2/models/linear", "v1/models/linear", "metrics", "status"
        assert [status(path) for path in paths] == [200, 200, 401, 401, 401, 401]
        assert status("status", Authorization="Bearer open-sesam") == 401
        assert (
            status("status", Authorization="Bearer open-sesame")
            == status("metrics", **{"X-API-Key": "open-sesame"})
            == 200
        )
        with pytest.raises(ConnectionError):
            server.ask("/v2/health/live")
        with module.InferenceServerClient(server.grpc_address, ssl=True, root_certificates=cert) as client:
            given = [module.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)]
            result = client.infer("linear", given, headers={"authorization": "Bearer open-sesame"})
            assert client.is_server_ready() and np.array_equal(result.as_numpy("y"), x @ WEIGHTS)
            with pytest.raises(module.InferenceServerException, match="UNAUTHENTICATED"):
                client.infer("linear", given)
        assert "open-sesame" not in json.dumps(server.events())


def test_connections_past_the_limit(tmp_path):
    with serving(tmp_path, "--max-connections", 2, "--read-timeout", PATIENCE) as server:
        assert server.page.startswith("http://127.0.0.1:")
        with server.connect() as first, server.connect():
            assert server.ask("/v2").refusal == (503, "there are too many connections; try again later")
            assert server.ask("/v2/health/live").status == 200
            first.sendall(b"GET /v2 HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert reply_on(first).status == 200
        until(lambda: server.ask("/v2").status == 200)


def failure_of(*arguments):
    words = [sys.executable, "-m", "coldpress", "serve", "--http-port", 0, "--grpc-port", 0, *arguments]
    finished = subprocess.run([*map(str, words)], capture_output=True, text=True, timeout=PATIENCE)
    assert finished.returncode == 1 and "Traceback" not in finished.stderr
    return finished.stderr.splitlines()[-1]


def test_one_model_that_cannot_be_served_ends_the_command(tmp_path):
    (tmp_path / "model.so").write_bytes(b"\x7fELF" + bytes(100))
    assert "machine code, which is never run" in failure_of(tmp_path / "model.so")


@pytest.mark.full
def test_what_stops_it_from_starting(tmp_path):
    (tmp_path / "empty").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for option in ("--http-port", "--grpc-port"):
            assert failure_of(tmp_path, option, taken.getsockname()[1]).endswith(
                f"in use; choose another --host or {option}"
            )
    assert "no such file" in failure_of(tmp_path / "absent")
    assert "must hold the API key" in failure_of(tmp_path, "--api-key-file", tmp_path / "empty")
    assert "must be a certificate" in failure_of(
        tmp_path, "--tls-cert", tmp_path / "empty", "--tls-key", tmp_path / "empty"
    )
    assert command("serve", tmp_path, "--tls-key", "a").exit_code == 2


@pytest.mark.parametrize(
    ("files", "given", "expected"),
    [
        (["net.onnx"], "net.onnx", {"net": [1]}),
        (["saved/saved_model.pb", "saved/variables/variables.index"], "saved", {"saved": [1]}),
        (["a/1/m", "a/010/m", "a/2.tmp/m", "a/config.pbtxt"], "a", {"a": [1, 10]}),
        (["a/1/m", "b c/2/m", "2024/3/m", ".git/4/m", "models.config"], ".", {"a": [1], "b c": [2], "2024": [3]}),
        (["README.md"], ".", {}),
    ],
)
def test_what_a_path_means(tmp_path, files, given, expected):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = Repository(types.SimpleNamespace(path=tmp_path / given, recipe=Recipe(), name=None)).scan()
    assert {name: sorted(model.versions) for name, model in found.items()} == expected


@pytest.mark.full
def test_every_format_gives_its_frameworks_answers(tmp_path):
    cases = {}
    for folder in (file.parent for file in SAMPLES.glob("models/*/*/io.npz")):
        name, (model, inputs, outputs) = f"{folder.parent.name}-{folder.name}", open_case(folder)
        shutil.copytree(folder, tmp_path / name / "1")
        shapes = {key: x.shape for key, x in zip(model.input_names, inputs)}
        (tmp_path / name / "serving.json").write_text(json.dumps({"shapes": shapes}))
        tolerance = json.loads((folder / "case.json").read_text()).get("tolerance", 2e-4)
        cases[name] = {key: x.tolist() for key, x in zip(shapes, inputs)}, outputs, tolerance
    with serving(tmp_path) as server:
        assert {line["engine"] for line in server.events("loaded")} == {"library", "compile"}
        for name, (inputs, expected, tolerance) in cases.items():
            outputs = server.ask(f"/v1/models/{name}:predict", {"inputs": inputs}).json["outputs"]
            for got, wanted in zip(outputs.values() if len(expected) > 1 else [outputs], expected, strict=True):
                np.testing.assert_allclose(got, wanted, 1e-4, tolerance * np.abs(wanted).max(), err_msg=name)


@pytest.mark.full
def test_on_another_device(tmp_path):
    try:
        coldpress.zeros(1, device="opencl")
    except (ImportError, RuntimeError) as error:
        pytest.skip(str(error))
    write_linear(tmp_path / "linear/1/model.onnx")
    shutil.copytree(SAMPLES / "run-v2-pictures", tmp_path / "pictures/1")
    file, x = SAMPLES / "recipe/0.png", np.arange(12).reshape(3, 4)
    (expected,) = coldpress.load_model(tmp_path / "pictures/1").run.predict([file])
    with serving(tmp_path, "--device", "opencl", "--max-batch", 2) as server:
        assert server.ask("/v1/models/linear:predict", {"inputs": x.tolist()}).json == {
            "outputs": (x @ WEIGHTS).tolist()
        }
        (answer,) = server.ask("/v1/models/pictures:answer", file.read_bytes()).json["answers"]
        assert answer == {"class": expected["class"], "probability": pytest.approx(expected["probability"], 1e-4)}
        assert ["libOpenCL" in Path(f"/proc/{child}/maps").read_text() for child in server.children()] == [True] * 2


@pytest.mark.full
def test_a_model_that_mixes_rows_is_left_unbatched(tmp_path):
    sides = {"x": ("f4", ["n"])}, {"y": ("f4", ["n"])}
    write_onnx(tmp_path / "m.onnx", [helper.make_node("Softmax", ["x"], ["y"], axis=0)], *sides)
    with serving(tmp_path / "m.onnx") as server, concurrent.futures.ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda rows: server.ask("/v1/models/m:predict", {"instances": [3] * rows}), [1, 2, 64] * 100)
        assert [reply.json["predictions"] for reply in replies] == [[1], [0.5] * 2, [1 / 64] * 64] * 100
        assert server.ask("/v2/models/m/config").json["max_batch_size"] == 0
        assert "not batched" in server.await_event("loaded")["notes"][0]


@pytest.mark.full
def test_a_short_request_for_more_memory_than_there_is(tmp_path):
    steps = [("Transpose", "x", "t"), ("MatMul", "xt", "p"), ("Softmax", "p", "s"), ("MatMul", "sx", "y")]
    nodes = [helper.make_node(op, list(inputs), [output]) for op, inputs, output in steps]
    write_onnx(tmp_path / "m.onnx", nodes, {"x": ("f4", ["n", 1])}, {"y": ("f4", ["n", 1])})
    with serving(tmp_path / "m.onnx") as server:
        status, why = server.ask("/v1/models/m:predict", {"inputs": [[1]] * 1_000_000}).refusal
        assert status == 413 and "and the limit is" in why
        assert server.ask("/v1/models/m:predict", {"inputs": [[1]] * 2}).json == {"outputs": [[1], [1]]}


def test_the_manifests_fit_kubernetes_schemas_and_the_server():
    folder = DEPLOY / "kubernetes"
    names = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    assert {*names, "kustomization.yaml"} == set(os.listdir(folder))
    found = {each["kind"]: each for name in names for each in yaml.safe_load_all((folder / name).read_text())}
    for manifest in found.values():
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(found["Service"] | {"spec": {"port": 1}}, "1.33", strict=True)
    pod = found["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    program, name, *words = json.loads((DEPLOY / "Dockerfile").read_text().split("ENTRYPOINT ")[1].splitlines()[0])
    options = parsed(name, words + container["args"])
    assert program == "coldpress" and options["host"] == "0.0.0.0"
    assert [port["containerPort"] for port in container["ports"]] == [options["http_port"], options["grpc_port"]]
    assert pod["terminationGracePeriodSeconds"] > options["drain_delay"] + options["timeout"]
    assert all(
        _route(container[f"{kind}Probe"]["httpGet"]["path"]).is_open for kind in ("startup", "readiness", "liveness")
    )
