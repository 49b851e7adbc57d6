"""`coldpress serve` under load, on this machine's loopback address.

    python benchmarks/serving.py speed [--model resnet18] [--grpc] [--mlserver PATH/bin/mlserver]
    python benchmarks/serving.py swaps [--rate 2000]
    python benchmarks/serving.py overload [--grpc]

The server is pinned to one core, and this program, which makes the load, to another. The rival needs
`pip install fastapi uvicorn httptools onnxruntime`, and MLServer an environment of its own, with ONNX Runtime.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np
import orjson
import uvloop

import coldpress
from coldpress import models, nn
from coldpress._serving.messages import message

HERE = Path(__file__).resolve().parent
LOAD_CORE, SERVER_CORE = sorted(os.sched_getaffinity(0))[:2]
SHAPES = {"mlp": (1, 64), "resnet18": (1, 3, 224, 224)}
MIB, MOST_CONNECTIONS = 1 << 20, 1500
clock = time.perf_counter


def network(name, seed=0):
    coldpress.manual_seed(seed)
    if name == "resnet18":
        return models.resnet18().eval()
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))


def example(name):
    return np.random.default_rng(0).random(SHAPES[name], np.float32)


def write_model(name, folder, seed=0):
    """What it gives for the example."""
    folder.mkdir(parents=True)
    model, x = network(name, seed), coldpress.tensor(example(name))
    names = {"input_names": ["x"], "output_names": ["y"]}
    coldpress.onnx.export(model, (x,), folder / "model.onnx", dynamic_shapes=({0: "batch"},), **names)
    return model(x).detach().numpy().ravel()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server(NamedTuple):
    pid: int
    http_port: int
    grpc_port: int

    @property
    def memory(self):
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * resource.getpagesize() / MIB


@contextlib.contextmanager
def started(command, ports, folder, is_pinned=True, **environment):
    cores = {SERVER_CORE} if is_pinned else {SERVER_CORE, LOAD_CORE}
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(
            ["taskset", "-c", ",".join(map(str, cores)), *map(str, command)],
            env=os.environ | environment, cwd=folder, stdout=log, stderr=log,
        )  # fmt: skip
    try:
        deadline = clock() + 300
        while process.poll() is None and clock() < deadline:
            with contextlib.suppress(OSError):
                urllib.request.urlopen(f"http://127.0.0.1:{ports[0]}/v2/models/model/ready").close()
                break
            time.sleep(0.1)
        else:
            sys.exit(f"{command[0]} did not start:\n{(folder / 'log').read_text()[-2000:]}")
        yield Server(process.pid, *ports)
    finally:
        process.terminate()
        process.wait()


def ours(folder, *options, is_pinned=True):
    ports = free_port(), free_port()
    command = [sys.executable, "-m", "coldpress", "serve", folder / "model", "--threads", 1, *options]
    return started([*command, "--http-port", ports[0], "--grpc-port", ports[1]], ports, folder, is_pinned)


def fastapi(folder):
    ports = free_port(), 0
    command = [sys.executable, "-m", "uvicorn", "--factory", "serving_rivals:fastapi_app", "--app-dir", HERE]
    command += ["--port", ports[0], "--loop", "uvloop", "--http", "httptools", "--no-access-log"]
    return started(command, ports, folder, MODEL=str(folder / "model/1/model.onnx"))


def mlserver(folder, program, **batching):
    ports, home = (free_port(), free_port()), Path(tempfile.mkdtemp(dir=folder))
    settings = {"host": "127.0.0.1", "http_port": ports[0], "grpc_port": ports[1], "metrics_port": free_port()}
    (home / "settings.json").write_text(json.dumps(settings | {"parallel_workers": 0, "debug": False}))
    model = {"name": "model", "implementation": "serving_rivals.Runtime", **batching}
    (home / "model-settings.json").write_text(json.dumps(model))
    return started(
        [program, "start", home], ports, home, MODEL=str(folder / "model/1/model.onnx"), PYTHONPATH=str(HERE)
    )


class HttpClient(asyncio.Protocol):
    """As light as can be, so that the server is what is measured. A small tensor goes as JSON, a large one as bytes."""

    @staticmethod
    def request(x):
        given, headers, data = {"name": "x", "datatype": "FP32", "shape": x.shape}, "", b""
        if x.size < 1000:
            text = json.dumps({"inputs": [given | {"data": x.ravel().tolist()}]}).encode()
        else:
            text = json.dumps({"inputs": [given | {"parameters": {"binary_data_size": x.nbytes}}]}).encode()
            headers, data = f"Inference-Header-Content-Length: {len(text)}\r\n", x.tobytes()
        headers += f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(text + data)}\r\n"
        return f"POST /v2/models/model/infer HTTP/1.1\r\n{headers}\r\n".encode() + text + data

    @staticmethod
    def opened(reply):
        """The version, and the output."""
        reply = orjson.loads(reply)
        return reply.get("model_version"), np.array(reply["outputs"][0]["data"])

    @classmethod
    async def connect(cls, server):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", server.http_port))[1]

    def connection_made(self, transport):
        self.transport, self.received, self.reply = transport, b"", None

    def connection_lost(self, error):
        if self.reply is not None and not self.reply.done():
            self.reply.set_result(("closed", b""))

    def data_received(self, data):
        self.received += data
        head, ended, body = self.received.partition(b"\r\n\r\n")
        if ended and len(body) >= int(head.lower().partition(b"content-length:")[2].split()[0]):
            self.received = b""
            self.reply.set_result(("ok" if head[9:12] == b"200" else head[9:12].decode(), body))

    async def ask(self, request):
        if self.transport.is_closing():
            return "closed", b""
        self.reply = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return await self.reply

    async def close(self):
        self.transport.close()


class GrpcClient:
    @staticmethod
    def request(x):
        given = {"name": "x", "datatype": "FP32", "shape": x.shape}
        return message("InferRequest")(
            model_name="model", inputs=[given], raw_input_contents=[x.tobytes()]
        ).SerializeToString()

    @staticmethod
    def opened(reply):
        reply = message("InferResponse").FromString(reply)
        return reply.model_version, np.frombuffer(reply.raw_output_contents[0], np.float32)

    @classmethod
    async def connect(cls, server):
        self = cls()
        self.channel = grpc.aio.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.enable_http_proxy", 0)])
        self.call = self.channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        return self

    async def ask(self, request):
        try:
            return "ok", await self.call(request, timeout=60)
        except grpc.aio.AioRpcError as error:
            return error.code().name, b""

    async def close(self):
        await self.channel.close()


class Tally:
    def __init__(self, kind):
        self.kind, self.seconds, self.replies, self.rate = kind, collections.defaultdict(list), collections.Counter(), 0

    async def ask(self, client, request, start):
        outcome, reply = await client.ask(request)
        self.seconds[outcome].append(clock() - start)
        self.replies[reply] += outcome == "ok"
        return outcome

    def percentile(self, share, outcome="ok"):
        return 1000 * np.percentile(self.seconds[outcome], share)

    def check(self, expected):
        """That each answer is what its version gives. It returns the versions seen."""
        opened = [self.kind.opened(reply) for reply, count in self.replies.items() if count]
        for version, y in opened:
            np.testing.assert_allclose(y, expected[version or "1"], 1e-3, 1e-4 * np.abs(y).max())
        return {version for version, _ in opened}

    def __str__(self):
        others = "".join(f"; {len(each):,} got {name}" for name, each in self.seconds.items() if name != "ok")
        return (
            f"{self.rate:9,.1f} a second, p50 {self.percentile(50):7.2f} ms, p99 {self.percentile(99):7.2f} ms{others}"
        )


def after(seconds):
    end = clock() + seconds
    return lambda: clock() > end


async def closed_loop(kind, server, request, clients, is_over):
    """Each client sends its next request when it has its answer."""
    tally = Tally(kind)

    async def run(client):
        outcomes, first = [], clock()
        while not is_over() and "closed" not in outcomes[-1:]:
            outcomes.append(await tally.ask(client, request, clock()))
        tally.rate += outcomes.count("ok") / (clock() - first)
        await client.close()

    await asyncio.gather(*map(run, [await kind.connect(server) for _ in range(clients)]))
    return tally


async def open_loop(kind, server, request, rate, is_over):
    """Requests go at a steady rate, whatever became of the last, on as many connections as that takes."""
    tally, idle, running, first = Tally(kind), [], set(), clock()

    async def one():
        start, client = clock(), idle.pop() if idle else await kind.connect(server)
        if await tally.ask(client, request, start) in ("closed", "503"):
            await client.close()
        else:
            idle.append(client)

    for count in itertools.count():
        if is_over():
            break
        if (wait := first + count / rate - clock()) > 0 or not count % 16:
            await asyncio.sleep(max(wait, 0.001) if wait > 0 else 0)
        if len(running) < MOST_CONNECTIONS:
            running.add(task := asyncio.create_task(one()))
            task.add_done_callback(running.discard)
    await asyncio.gather(*running)
    tally.rate = len(tally.seconds["ok"]) / (clock() - first)
    await asyncio.gather(*(client.close() for client in idle))
    return tally


def in_process(name, seconds):
    """Rows a second under `compile`, at the best size of batch, on the server's core."""
    os.sched_setaffinity(0, {SERVER_CORE})
    model, best = coldpress.compile(network(name)), 0
    with coldpress.no_grad():
        for rows in (8, 32):
            x = coldpress.tensor(np.repeat(example(name), rows, 0))
            for _ in range(3):
                model(x)
            count, start, is_over = 0, clock(), after(seconds / 4)
            while not is_over():
                model(x)
                count += rows
            best = max(best, count / (clock() - start))
    os.sched_setaffinity(0, {LOAD_CORE})
    return best


async def speed(folder, options, kind):
    expected, request = {"1": write_model(options.model, folder / "model/1")}, kind.request(example(options.model))
    servers = {"coldpress": lambda: ours(folder)}
    if kind is HttpClient:
        servers["FastAPI"] = lambda: fastapi(folder)
    if options.mlserver:
        servers["MLServer"] = lambda: mlserver(folder, options.mlserver)
        servers["MLServer, batching"] = lambda: mlserver(
            folder, options.mlserver, max_batch_size=16, max_batch_time=0.002
        )
    for name, start in servers.items():
        with start() as server:
            await closed_loop(kind, server, request, options.clients, after(1))
            tally = await closed_loop(kind, server, request, options.clients, after(options.seconds))
            alone = await closed_loop(kind, server, request, 1, after(1))
        if name == "coldpress" or kind is HttpClient:  # MLServer answers gRPC in another form
            tally.check(expected)
        print(f"{name:20}{tally}; one client, p50 {alone.percentile(50):.2f} ms", flush=True)
    print(f"{'in process':20}{in_process(options.model, options.seconds):9,.1f} a second")


async def swaps(folder, options, kind):
    count, request = options.swaps, kind.request(example(options.model))
    expected = {str(n): write_model(options.model, folder / "new" / str(n), seed=n) for n in range(1, count + 2)}
    shutil.copytree(folder / "new/1", folder / "model/1")

    def load(is_over):
        if options.rate:
            return open_loop(kind, server, request, options.rate, is_over)
        return closed_loop(kind, server, request, options.clients, is_over)

    async def swap():
        for number in range(2, count + 2):
            await asyncio.to_thread(shutil.copytree, folder / "new" / str(number), folder / "model" / str(number))
            async with asyncio.timeout(600):
                while f'"unloaded", "model": "model", "version": {number - 1}}}' not in (folder / "log").read_text():
                    await asyncio.sleep(0.05)

    with ours(folder, "--poll", 0.2, is_pinned=not options.unpinned) as server:
        await load(after(1))
        print(f"steady   {await load(after(options.seconds))}; {server.memory:.0f} MiB", flush=True)
        start, swapping = clock(), asyncio.create_task(swap())
        tally = await load(swapping.done)
        await swapping
        print(f"swapping {tally}; {server.memory:.0f} MiB")
    answers, versions = len(tally.seconds["ok"]), tally.check(expected)
    print(f"{count} swaps in {clock() - start:.0f} s; {answers:,} answers from {len(versions)} versions, each its own")


async def overload(folder, options, kind):
    expected, request = {"1": write_model(options.model, folder / "model/1")}, kind.request(example(options.model))
    with ours(folder) as server:
        capacity = await closed_loop(kind, server, request, options.clients, after(options.seconds / 2))
        print(f"before   {capacity}; {server.memory:.0f} MiB", flush=True)
        flood = asyncio.create_task(open_loop(kind, server, request, 5 * capacity.rate, after(2 * options.seconds)))
        memory = []
        for _ in range(8):
            await asyncio.sleep(options.seconds / 4)
            memory.append(f"{server.memory:.0f}")
        tally = await flood
        tally.check(expected)
        offered = sum(map(len, tally.seconds.values())) / (2 * options.seconds) / capacity.rate
        print(f"at {offered:.1f}x  {tally}; {', '.join(memory)} MiB")
        for name in tally.seconds.keys() - {"ok"}:
            middle, high = tally.percentile(50, name), tally.percentile(99, name)
            print(f"         {name} came in p50 {middle:.1f} ms, p99 {high:.1f} ms")
        await asyncio.sleep(2.5)
        recovered = await closed_loop(kind, server, request, options.clients, after(options.seconds / 2))
        print(f"after    {recovered}; {server.memory:.0f} MiB")


def main():
    trials = {"speed": speed, "swaps": swaps, "overload": overload}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--model", choices=SHAPES, default="mlp")
    parser.add_argument("--grpc", action="store_true")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--mlserver", help="its program")
    parser.add_argument("--swaps", type=int, default=20)
    parser.add_argument("--rate", type=float, help="for swaps: requests a second, in place of clients who never pause")
    parser.add_argument("--unpinned", action="store_true", help="for swaps: let the server use both cores")
    options = parser.parse_args()
    os.sched_setaffinity(0, {LOAD_CORE})
    coldpress.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(trials[options.trial](Path(folder), options, GrpcClient if options.grpc else HttpClient))


if __name__ == "__main__":
    main()
