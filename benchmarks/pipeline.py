"""Decodes and augments JPEGs with Pipeline, PyTorch's DataLoader and tf.data.

Usage: python benchmarks/pipeline.py FOLDER_OF_JPEGS [--tensorflow PYTHON] [--workers N]

Each reads the files in a random order, takes a random resized crop of 224 x 224, mirrors half, and makes normalised
float32 batches of 64. tf.data decodes only the crop, and resizes without antialiasing, which is its fastest way.
Each runs in a process of its own; the figures are of the best of three passes, after one that warms up.
"""

import argparse
import math
import os
import random
import subprocess
import sys
import time
from pathlib import Path

SIDE, BATCH, PICTURES = 224, 64, 1920
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def coldpress_batches(files, workers):
    from coldpress.data import DecodePicture, Pipeline

    decode = DecodePicture(SIDE, augment=True, mean=MEAN, std=STD)
    return Pipeline(files).shuffle().map(decode, workers).batch(BATCH).prefetch()


def torch_batches(files, workers):
    import numpy as np
    import torch
    from PIL import Image

    mean, std = torch.tensor(MEAN)[:, None, None], torch.tensor(STD)[:, None, None]

    class Pictures(torch.utils.data.Dataset):
        """The calls that torchvision's ImageFolder and transforms make."""

        def __len__(self):
            return len(files)

        def __getitem__(self, index):
            image = Image.open(files[index]).convert("RGB")
            for _ in range(10):
                area, ratio = image.width * image.height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
                width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
                if width <= image.width and height <= image.height:
                    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
                    image = image.crop((left, top, left + width, top + height))
                    break
            image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image
            return (
                torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float().div_(255).sub_(mean).div_(std)
            )

    return torch.utils.data.DataLoader(Pictures(), BATCH, shuffle=True, num_workers=workers)


def tensorflow_batches(files, workers):
    import tensorflow as tf

    def load(path):
        content = tf.io.read_file(path)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(content), tf.zeros([1, 0, 4]), min_object_covered=0, max_attempts=10,
            aspect_ratio_range=(3 / 4, 4 / 3), area_range=(0.08, 1), use_image_if_no_bounding_boxes=True,
        )  # fmt: skip
        image = tf.image.decode_and_crop_jpeg(content, tf.concat([start[:2], size[:2]], 0), channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(image, (SIDE, SIDE)))
        return (image - 255 * tf.constant(MEAN)) / (255 * tf.constant(STD))

    return tf.data.Dataset.from_tensor_slices(files).shuffle(len(files)).map(load, workers).batch(BATCH).prefetch(2)


def measure(name, folder, workers):
    found = sorted(str(path) for path in Path(folder).rglob("*.jp*g"))
    batches = globals()[f"{name}_batches"]([found[n % len(found)] for n in range(PICTURES)], workers)
    passes = []
    for _ in range(4):
        wall, cpu = time.perf_counter(), sum(os.times()[:4])
        assert sum(len(batch) for batch in batches) == PICTURES
        passes.append((time.perf_counter() - wall, sum(os.times()[:4]) - cpu))
    wall, cpu = map(min, zip(*passes[1:]))
    print(f"{name:12}{PICTURES / wall:8,.0f} pictures a second{cpu / PICTURES * 1e3:8.2f} ms of CPU each")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("--tensorflow", default=sys.executable, help="a Python that has TensorFlow")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", choices=("coldpress", "torch", "tensorflow"))
    options = parser.parse_args()
    if options.only:
        return measure(options.only, options.folder, options.workers)
    for name, python in (("coldpress", sys.executable), ("torch", sys.executable), ("tensorflow", options.tensorflow)):
        command = [python, __file__, options.folder, "--workers", str(options.workers), "--only", name]
        finished = subprocess.run(command, capture_output=True, text=True)
        print(finished.stdout.strip() or f"{name:12}failed: {finished.stderr.strip()[-300:]}", flush=True)


if __name__ == "__main__":
    main()
