"""ResNet-50 in int8 against ONNX Runtime's: the time of one picture, and how often the top class stays float32's.

    python benchmarks/int8.py FOLDER_OF_JPEGS

The weights are `timm/resnet50.a1_in1k`. Both sides calibrate on every eighth picture, and are judged on all. ONNX
Runtime gets per-channel weights, with their full range and with the 7 bits that it advises without VNNI.
Needs torch, onnx, onnxruntime and huggingface_hub.
"""

from __future__ import annotations

import logging
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from PIL import Image
from safetensors.numpy import load_file

import coldpress
from coldpress._bench.standard import resnet

Run = Callable[[np.ndarray], np.ndarray]


def picture(path: Path) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    side = 0.95 * min(image.size)
    left, top = ((size - side) / 2 for size in image.size)
    pixels = np.asarray(image.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side))) / 255
    return ((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)[None].astype("f4", order="C")


def pretrained(T: Any) -> Any:
    model, weights = resnet(T, (3, 4, 6, 3), bottleneck=True), {}
    stored = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    parts = {"body.0": "conv1", "body.1": "bn1", "body.3": "conv2", "body.4": "bn2", "body.6": "conv3", "body.7": "bn3"}
    blocks = [f"layer{stage}.{block}" for stage, depth in enumerate((3, 4, 6, 3), 1) for block in range(depth)]
    layers = ["conv1", "bn1", "", "", *blocks, "", "", "fc"]
    for key in model.state_dict():
        number, *inner, leaf = key.split(".")
        part = parts.get(".".join(inner)) or ".".join(inner).replace("skip", "downsample")
        weights[key] = T.tensor(stored[".".join(filter(None, (layers[int(number)], part, leaf)))])
    model.load_state_dict(weights)
    return model.eval()


def ours(model: Any) -> Run:
    compiled = coldpress.no_grad()(coldpress.compile(model).__call__)
    return lambda x: compiled(coldpress.tensor(x)).numpy()


def theirs(folder: str, calibration: list[np.ndarray], reduce_range: bool) -> Run:
    batches = iter({"x": x} for x in calibration)
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    path = f"{folder}/{reduce_range}.onnx"
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        f"{folder}/float.onnx", path, reader, per_channel=True, reduce_range=reduce_range, activation_type=unsigned
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = coldpress.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: session.run(None, {"x": x})[0]


def seconds(run: Run, x: np.ndarray) -> float:
    time.sleep(0.25)  # lets the last one's threads stop spinning
    times = []
    for _ in range(10):
        start = time.perf_counter()
        run(x)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    logging.disable(logging.WARNING)
    onnxruntime.disable_telemetry_events()
    pictures, model = [picture(path) for path in sorted(Path(sys.argv[1]).rglob("*.jpg"))], pretrained(coldpress)
    runs = {"Coldpress float32": ours(model)}
    runs["Coldpress int8"] = ours(coldpress.quantize(model, map(coldpress.tensor, pictures[::8])))
    with tempfile.TemporaryDirectory() as folder:
        example = (torch.tensor(pictures[0]),)
        torch.onnx.export(pretrained(torch), example, f"{folder}/float.onnx", dynamo=False, input_names=["x"])
        runs["ONNX Runtime int8"] = theirs(folder, pictures[::8], False)
        runs["ONNX Runtime int8, 7-bit weights"] = theirs(folder, pictures[::8], True)
    classes = {name: np.array([run(x).argmax() for x in pictures]) for name, run in runs.items()}
    rounds = [[seconds(run, pictures[0]) for run in runs.values()] for _ in range(7)]
    for name, times in zip(runs, zip(*rounds)):
        kept = np.mean(classes[name] == classes["Coldpress float32"])
        print(f"{name:34} {statistics.median(times) * 1e3:6.1f} ms, top class kept on {kept:.1%} of {len(pictures)}")


if __name__ == "__main__":
    main()
