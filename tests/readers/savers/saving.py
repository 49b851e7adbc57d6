"""What the scripts in this folder share. They run in each framework's own environment, on Python 3.6 or newer.

    python save_FRAMEWORK.py FOLDER [NAME...]

Each case becomes FOLDER/NAME, with the model's files, `case.json`, and its inputs and outputs in `io.npz`.
"""

import json
import sys
from pathlib import Path

import numpy as np


def normal(*shape):
    return np.random.standard_normal(shape).astype("float32")


def uniform(*shape):
    return np.random.uniform(0.1, 0.9, shape).astype("float32")


def integers(below, *shape):
    return np.random.randint(0, below, shape).astype("int64")


def corners(count, size):
    """Boxes (left, top, right, bottom) inside a square."""
    start = uniform(count, 2) * size / 2
    return np.concatenate([start, start + uniform(count, 2) * size / 2], 1)


def record(folder, load, inputs, outputs):
    arrays = {f"in{index:02}": x for index, x in enumerate(inputs)}
    arrays.update({f"out{index:02}": np.asarray(y) for index, y in enumerate(outputs)})
    np.savez_compressed(folder / "io.npz", **arrays)
    (folder / "case.json").write_text(json.dumps({"load": load}) + "\n")


def run(cases):
    """`cases` maps a name to a function that fills a folder. The names of single operators begin with `op-`."""
    root, wanted = Path(sys.argv[1]), sys.argv[2:]
    for name, save in cases.items():
        if not wanted or any(name.startswith(prefix) for prefix in wanted):
            print(name, flush=True)
            np.random.seed(0)
            (root / name).mkdir(parents=True, exist_ok=True)
            save(root / name)
