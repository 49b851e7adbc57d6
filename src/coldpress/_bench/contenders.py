"""One contender's step, in a process of its own: `python -m coldpress._bench.contenders`, with `serve`'s arguments.

It prints a line of JSON once it has made its first calls, and another for each line that it is sent. Peers get their
fastest ordinary settings: the better layout, fused optimizers, frozen weights.
"""

from __future__ import annotations

import importlib
import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .._runtime import native
from .measuring import FIRST_CALLS, LARGE, ON_CPU, WORKLOADS, Setting
from .standard import training_step

Step = Callable[[], Any]
_ROUND_SECONDS = 0.4


def build(T: Any, workload: str) -> tuple[Any, ...]:
    """The model, with weights that are the same in every framework; its optimizer, two inputs, and the targets."""
    model, *rest = WORKLOADS[workload](T)
    optimizer, x, targets = rest if workload.startswith("train") else (None, rest[0], None)
    rng, gain = np.random.default_rng(0), 3 if optimizer else 6
    with T.no_grad():
        for key, p in sorted(model.named_parameters(), key=lambda item: item[0]):
            if p.ndim > 1 or "bias" in key:
                bound = (gain * p.shape[0] / p.numel()) ** 0.5 if p.ndim > 1 else 0.05
                p.copy_(T.from_numpy((rng.random(tuple(p.shape), np.float32) * 2 - 1) * np.float32(bound)))
    return model, optimizer, [x.numpy().copy(), x.numpy()[..., ::-1].copy()], targets


def framework_step(workload: str, contender: str, channels_last: bool = False, setting: Setting = ON_CPU) -> Step:
    framework, _, compiled = contender.partition("-")
    T = importlib.import_module(framework)
    T.set_flush_denormal(True)
    model, optimizer, arrays, targets = build(T, workload)
    device, batches = setting.device, setting.batches_of(workload)
    tensors = [T.tensor(np.concatenate([array] * batches), device=device) for array in arrays]
    targets = None if targets is None else T.cat([targets] * batches).to(device)
    model.to(device)
    T.backends.cudnn.benchmark = True
    if channels_last and tensors[0].ndim == 4:
        model.to(memory_format=T.channels_last)
        tensors = [x.contiguous(memory_format=T.channels_last) for x in tensors]
    inputs = itertools.cycle(tensors)
    if optimizer is None:
        forward = T.compile(model.eval()) if compiled else model.eval()
        return T.no_grad()(lambda: forward(next(inputs)).cpu().numpy())
    for group in optimizer.param_groups:
        group["fused"] = True
    forward = T.compile(model) if contender == "torch-compile" else model
    step = training_step(T, model, optimizer, forward, T.device(device).type if workload in LARGE else None)
    step = T.compile(step) if contender == "coldpress-compile" else step
    return lambda: step(next(inputs), targets).item()


def _onnx_step(workload: str, contender: str, folder: Path) -> Step:
    import torch

    model, _, arrays, _ = build(torch, workload)
    path, inputs = str(folder / "model.onnx"), itertools.cycle(arrays)
    if not os.path.exists(path):
        example = (torch.from_numpy(arrays[0]),)
        torch.onnx.export(model.eval(), example, path, dynamo=False, opset_version=17, input_names=["x"])
    if contender == "onnxruntime":
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = native.get_num_threads()
        session = onnxruntime.InferenceSession(path, options)
        return lambda: session.run(None, {"x": next(inputs)})[0]
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # keeps OpenVINO from reporting usage
    import openvino

    request = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return lambda: request.infer([next(inputs)])[0]


def _timed(step: Step) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = step()
    return time.perf_counter() - start, answer


def _step_of(workload: str, contender: str, folder: Path, setting: Setting) -> Step:
    def cost(channels_last: bool) -> float:
        step = framework_step(workload, contender, channels_last, setting)
        return min(_timed(step)[0] for _ in range(4))

    if contender == "jax":
        from .jax_models import runner

        return runner(workload)
    if contender in ("onnxruntime", "openvino"):
        return _onnx_step(workload, contender, folder)
    channels_last = min((True, False), key=cost) if contender == "torch" else contender == "torch-compile"
    return framework_step(workload, contender, channels_last, setting)


def serve(workload: str, contender: str, folder: str, device: str = "cpu", batches: str = "1") -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a peer prints stays out of the replies
    step = _step_of(workload, contender, Path(folder), Setting(device, int(batches)))
    seconds, answers = zip(*(_timed(step) for _ in range(FIRST_CALLS)))
    first = {"seconds": sum(seconds), "answers": None if contender == "jax" else np.ravel(answers).tolist()}
    print(json.dumps(first), file=replies)
    for _ in sys.stdin:
        times: list[float] = []
        while sum(times) < _ROUND_SECONDS or len(times) < 2:
            times.append(_timed(step)[0])
        print(json.dumps(statistics.median(times)), file=replies)


if __name__ == "__main__":
    serve(*sys.argv[1:])
