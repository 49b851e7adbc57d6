"""MiniLM from its ONNX file, compiled, against ONNX Runtime on the same threads.

python benchmarks/minilm.py [THREADS]    (needs huggingface_hub, to fetch the model)
"""

import sys
import time

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import coldpress

SHAPES = [(1, 16), (1, 128), (8, 64), (4, 384)]
ROUNDS, SECONDS = 3, 0.7


def fastest(function):
    times, end = [], time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    threads = int(sys.argv[1]) if sys.argv[1:] else coldpress.get_num_threads()
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    coldpress.set_num_threads(threads)
    coldpress.set_grad_enabled(False)
    model = coldpress.compile(coldpress.load_model(path))
    print(f"{threads} threads; best times in ms\n\nbatch  length  Coldpress  ONNX Runtime  largest difference")
    for shape in SHAPES:
        tokens = np.random.default_rng(0).integers(1000, 20000, shape)
        arrays = dict(zip(model.input_names, (tokens, np.ones_like(tokens), np.zeros_like(tokens))))
        tensors = [coldpress.tensor(array) for array in arrays.values()]
        results = [model(*tensors) for _ in range(5)]
        difference = np.abs(results[-1].numpy() - session.run(None, arrays)[0]).max()
        runs = (lambda: model(*tensors), lambda: session.run(None, arrays))
        ours, theirs = np.min([[fastest(run) for run in runs] for _ in range(ROUNDS)], 0) * 1e3
        print(f"{shape[0]:5} {shape[1]:7} {ours:10.2f} {theirs:13.2f} {difference:19.1e}")


if __name__ == "__main__":
    main()
