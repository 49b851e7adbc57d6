"""An exported ResNet-50: its size, its speed against `compile`, and its start against ONNX Runtime's.

    python benchmarks/library.py [--model resnet50] [--batch 1]

Starts are timed from the making of the process to its first answer, with the files in the page cache. ONNX Runtime's
leaves out starting Python and importing it. It needs a C compiler.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import coldpress
from coldpress import models

FIRST_ANSWER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(int count, char **words) {
    coldpress_model *model;
    coldpress_tensor input, output;
    if (coldpress_create(&model, NULL, atoi(words[1]))) return 1;
    coldpress_describe_input(0, &input, NULL);
    input.data = calloc(1, input.bytes);
    if (coldpress_run(model, &input, 1, &output, 1)) return 1;
    printf("%f\n", *(const float *)output.data);
    fflush(stdout);
    return 0;
}
"""
PEER = """
import sys, time, numpy, onnxruntime
onnxruntime.disable_telemetry_events()
options, x = onnxruntime.SessionOptions(), numpy.zeros((int(sys.argv[3]), 3, 224, 224), "float32")
options.intra_op_num_threads = int(sys.argv[2])
start = time.perf_counter()
session = onnxruntime.InferenceSession(sys.argv[1], options)
session.run(None, {session.get_inputs()[0].name: x})
print(time.perf_counter() - start)
"""


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def first_answer(command):
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        return time.perf_counter() - start


def steady_times(calls, rounds=12):
    """Each in turn, after the other's threads have gone to sleep."""
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.02)
            times[name] += [seconds(call) for _ in range(5)][1:]
    return {name: statistics.median(each) for name, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--batch", type=int, default=1)
    given = parser.parse_args()
    model, x = models.get_model(given.model).eval(), coldpress.randn(given.batch, 3, 224, 224)
    weights, threads = 4 * sum(each.numel() for each in model.parameters()), str(coldpress.get_num_threads())
    with tempfile.TemporaryDirectory() as name, coldpress.no_grad():
        folder, compiled = Path(name), coldpress.compile(model)
        calls = {"compile": lambda: compiled(x)}
        for title, file, shapes in (("fixed batch", "model.so", None), ("free batch", "free.so", {0: "batch"})):
            took = seconds(lambda: coldpress.export(model, x, folder / file, dynamic_shapes=shapes))
            beyond = (folder / file).stat().st_size - weights
            print(f"{title}: exported in {took:.1f} s, {beyond / 1000:,.0f} KB beyond its weights")
            calls[title] = lambda library=coldpress.load_library(folder / file): library(x)  # noqa: B008
        times = steady_times(calls)
        for title, each in times.items():
            print(f"{title}: {1000 * each:.1f} ms, {each / times['compile']:.3f} of compile's time")
        coldpress.export(model, x, folder / "model.onnx")
        (folder / "main.c").write_text(FIRST_ANSWER)
        subprocess.run(["cc", "-O2", "main.c", "model.so", "-Wl,-rpath,$ORIGIN", "-o", "main"], cwd=folder, check=True)
        peer = [sys.executable, "-c", PEER, folder / "model.onnx", threads, str(given.batch)]
        starts = [(first_answer([folder / "main", threads]), float(subprocess.check_output(peer))) for _ in range(7)]
        ours, theirs = map(statistics.median, zip(*starts))
        print(
            f"first answer: {1000 * ours:.0f} ms, ONNX Runtime {1000 * theirs:.0f} ms, a share of {ours / theirs:.2f}"
        )


if __name__ == "__main__":
    main()
