"""Models as WebAssembly against onnxruntime-web, on one thread under Node: `python benchmarks/wasm.py [MODEL ...]`.

Both run in one process and take turns, on the same weights and input. Each time includes copying the input in and the
output out. V8's quick compiler is off, since the peer is slow to leave it. The peer is installed from npm into
`--peer` if it is not there.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import coldpress as T
from coldpress import models, nn

MODELS = {
    "mobilenet_v2": (models.mobilenet_v2, 224),
    "resnet18": (models.resnet18, 224),
    "style_small": (models.StyleNetwork.small, 256),
}


def prepared(name):
    """With its norms' statistics measured, since otherwise a new network's values fade until they are denormal."""
    T.manual_seed(0)
    build, size = MODELS[name]
    model = build()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with T.no_grad():
        model(T.rand(2, 3, size, size))
    return model.eval(), T.rand(1, 3, size, size)


def written(name, folder):
    """Returns the library's size without its weights."""
    model, image = prepared(name)
    for suffix in ("wasm", "onnx"):
        T.export(model, (image,), folder / f"{name}.{suffix}")
    image.numpy().tofile(folder / f"{name}.input")
    return T.export(model, (image,), folder / "bare.wasm", side_file=True).files[-1].stat().st_size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--peer", type=Path, default=Path(tempfile.gettempdir()) / "coldpress-onnxruntime-web")
    parser.add_argument("--seconds", type=float, default=6, help="for each model")
    options = parser.parse_args()
    if not (options.peer / "node_modules" / "onnxruntime-web").is_dir():
        subprocess.run(["npm", "install", "--prefix", options.peer, "onnxruntime-web"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        extra = {name: written(name, Path(folder)) for name in options.models}
        script = Path(__file__).with_suffix(".mjs")
        command = [
            "node",
            "--no-liftoff",
            script,
            folder,
            options.peer.absolute(),
            str(options.seconds),
            *options.models,
        ]
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    for row in map(json.loads, lines):
        times = (
            f"{clock} {row[clock][0]:.1f} ms against {row[clock][1]:.1f} ({row[clock][1] / row[clock][0]:.2f}x)"
            for clock in ("wall", "cpu")
        )
        print(
            f"{row['name']}: {'; '.join(times)} for onnxruntime-web {row['version']};"
            f" {extra[row['name']] / 1000:.0f} KB beyond its weights; they differ by {row['difference']:.0e}"
        )


if __name__ == "__main__":
    main()
