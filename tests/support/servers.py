"""`coldpress serve` in a process of its own, on free ports of the loopback address; and small models for it."""

import contextlib
import http.client
import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.zoos import environments_folder

SAMPLES = Path(__file__).parents[1] / "samples"
PATIENCE = 180  # seconds, for what takes a moment unless the machine is swamped
WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3)
TABLE = np.arange(20, dtype=np.float32).reshape(10, 2)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def write_onnx(path, nodes, inputs, outputs, **weights):
    """`inputs` and `outputs` have a dtype and a shape for each name."""

    def infos(values):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in values.items()
        ]

    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "graph", infos(inputs), infos(outputs), stored)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
    return path


def write_linear(path, shift=0.0):
    """y = x @ WEIGHTS + shift"""
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["y"])]
    sides = {"x": ("f4", ["n", 4])}, {"y": ("f4", ["n", 3])}
    return write_onnx(path, nodes, *sides, w=WEIGHTS, b=np.full(3, shift, np.float32))


def write_lookup(path):
    """vectors = TABLE[ids], and flipped = not flag"""
    nodes = [helper.make_node("Gather", ["table", "ids"], ["vectors"]), helper.make_node("Not", ["flag"], ["flipped"])]
    inputs = {"ids": ("i8", ["n", "length"]), "flag": ("?", ["n"])}
    return write_onnx(
        path, nodes, inputs, {"vectors": ("f4", ["n", "length", 2]), "flipped": ("?", ["n"])}, table=TABLE
    )


def linear_request(x):
    x = np.asarray(x, np.float32)
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}]}


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def refusal(self):
        """Its status and message. Both protocols give an error this form, and no other."""
        assert self.headers["Content-Type"].startswith("application/json") and self.json.keys() == {"error"}
        return self.status, self.json["error"]


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return Reply(response.status, response.headers, response.read())


class Server:
    def __init__(self, process, log_file):
        self.process, self._log_file = process, log_file
        listening = self.await_event("listening")
        self.port, self.page = listening["http_port"], listening["page"]
        self.address, self.grpc_address = f"127.0.0.1:{self.port}", f"127.0.0.1:{listening['grpc_port']}"

    def events(self, event=None, **fields):
        """Every line of the log must be JSON."""
        lines = [json.loads(line) for line in self._log_file.read_text().split("\n")[:-1]]
        return [line for line in lines if event in (None, line["event"]) and fields.items() <= line.items()]

    def await_event(self, event, count=1, **fields):
        until(lambda: self.process.poll() is not None or len(self.events(event, **fields)) >= count)
        found = self.events(event, **fields)
        assert len(found) >= count, self._log_file.read_text()
        return found[count - 1]

    def ask(self, path, body=None, headers=(), method=None):
        """A body that is not bytes goes as JSON."""
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=PATIENCE)) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, content, dict(headers))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def metric(self, start):
        """The sum of the series whose lines start so."""
        lines = self.ask("/metrics").body.decode().splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(start))

    def children(self):
        found = []
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                found += [int(pid)] * (int(parent) == self.process.pid and state != b"Z")
        return found


@contextlib.contextmanager
def serving(path, *options, **environment):
    """It has tried all its models. No request may make it fail, and it must end well."""
    command = [sys.executable, "-m", "coldpress", "serve", path, "--http-port", 0, "--grpc-port", 0, "--threads", 1]
    command += ["--poll", 0.1, "--load-priority", "normal", "--timeout", PATIENCE, *options]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([*map(str, command)], stderr=log, env=os.environ | environment)
        try:
            (server := Server(process, Path(log.name))).await_event("started")
            yield server
            process.terminate()
            assert process.wait(PATIENCE) == 0
            failures = [line["traceback"] for line in server.events() if "traceback" in line]
            assert not failures, failures[0]
        finally:
            process.kill()
            process.wait()


def triton(transport):
    """Its client, installed on demand and alone, since it would hold ml_dtypes back for all the other tests."""
    if not importlib.util.find_spec("tritonclient"):
        folder = environments_folder() / f"tritonclient-{os.environ.get('PYTEST_XDIST_WORKER', 'main')}"
        command = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--target",
            folder,
            "tritonclient==2.76.0",
        ]
        if not folder.is_dir() and subprocess.run(command, capture_output=True).returncode:
            pytest.skip("needs tritonclient")
        sys.path.append(str(folder))
    return importlib.import_module(f"tritonclient.{transport}")
