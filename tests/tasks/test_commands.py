"""`coldpress train` and `coldpress predict`, as a user runs them."""

import gzip
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.commands import command

from coldpress._formats.idx import read_idx
from coldpress._tasks import run_folders, runs
from coldpress._tasks.jobs import SAMPLE_DATA
from coldpress._tasks.pictures.collection import TEST
from coldpress._tasks.pictures.idx_folders import find_idx

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
TEST_IMAGES, TEST_LABELS = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"
FILES = ["checkpoint.safetensors", "config.json", "logs", "metrics.json", "model.safetensors", "report.html"]
STORED_RUN = Path(__file__).parents[1] / "samples" / "run-v1"


def idx(array, code=8):
    return bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


@pytest.fixture
def folder(tmp_path):
    """Forty of the sample's pictures, not gzipped."""
    (tmp_path / "data").mkdir()
    for name in (IMAGES, LABELS, TEST_IMAGES, TEST_LABELS):
        (tmp_path / "data" / name).write_bytes(idx(read_idx(SAMPLE_DATA / f"{name}.gz")[:40]))
    return tmp_path / "data"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "fashion"
    result = command("train", "--model", "lenet", "--data", SAMPLE_DATA, "--epochs", 2, "--out", out)
    assert result.exit_code == 0 and "epoch 2/2: loss" in result.stdout
    assert all(word in result.stderr for word in ("samples/s", "loss", "left"))
    return out


def test_training_leaves_a_run(run):
    assert sorted(path.name for path in run.iterdir()) == FILES
    metrics, config = (json.loads((run / name).read_text()) for name in ("metrics.json", "config.json"))
    assert 0.72 < metrics["test_accuracy"] < 1 and (metrics["status"], metrics["steps"]) == ("finished", 142)
    assert (config["format_version"], config["classes"][8]) == (2, "Bag")
    assert metrics["epochs"][-1]["test_accuracy"] == metrics["test_accuracy"]


def test_predictions_agree_with_the_reported_accuracy(run, tmp_path):
    data = find_idx(SAMPLE_DATA)
    pictures, labels = data.pixels[data.parts == TEST], data.labels[data.parts == TEST]
    paths = [tmp_path / f"{number}.png" for number in range(len(labels))]
    for path, pixels in zip(paths, pictures):
        Image.fromarray(pixels[..., 0]).save(path)
    names = [json.loads(line)["class"] for line in command("predict", run, *paths, "--json").stdout.splitlines()]
    accuracy = np.mean([name == data.classes[label] for name, label in zip(names, labels, strict=True)])
    assert accuracy == pytest.approx(json.loads((run / "metrics.json").read_text())["test_accuracy"], abs=0.002)


def rotated(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90).save(path, "PNG", exif=exif)


def on_transparency(ink):
    return lambda image, path: Image.merge("LA", [Image.new("L", image.size, ink), image]).save(path, "PNG")


@pytest.mark.parametrize(
    "save",
    [
        lambda image, path: image.convert("RGB").save(path, "BMP"),
        lambda image, path: image.convert("CMYK").save(path, "JPEG", quality=98),
        lambda image, path: image.convert("P").save(path, "GIF"),
        lambda image, path: image.resize((280, 420), Image.Resampling.NEAREST).save(path, "WEBP", lossless=True),
        lambda image, path: Image.fromarray(np.asarray(image).astype("u2") * 257).save(path, "PNG"),
        lambda image, path: Image.fromarray(np.asarray(image).astype("f4") / 255).save(path, "TIFF"),
        lambda image, path: ImageOps.invert(image).save(path, "PNG"),
        on_transparency(0),
        on_transparency(255),
        rotated,
    ],
)
def test_a_picture_reads_alike_however_it_was_saved(save, run, tmp_path):
    clean = Image.open(SAMPLE_DATA / "bag.png")
    save(clean, tmp_path / "picture")
    task = runs.Run(run)._task
    (pixels,) = task.inputs([(tmp_path / "picture").read_bytes()])
    assert np.abs(pixels.numpy()[0, ..., 0].astype(int) - np.asarray(clean)).mean() < 6
    assert ": Bag (" in command("predict", run, tmp_path / "picture").stdout


def test_a_bad_picture_is_named_and_the_rest_go_on(run, tmp_path):
    (tmp_path / "cut.png").write_bytes((SAMPLE_DATA / "bag.png").read_bytes()[:200])
    (tmp_path / "code\x1b.eps").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    Image.new("1", (12_000, 12_000)).save(tmp_path / "huge.png")
    bad = [tmp_path / name for name in ("cut.png", "code\x1b.eps", "huge.png", "absent.png", "empty")]
    bad[-1].mkdir()
    result = command("predict", run, *bad, SAMPLE_DATA / "trouser.png")
    assert result.exit_code == 1 and "trouser.png: Trouser" in result.stdout and "\x1b" not in result.stderr
    for line, words in zip(
        result.stderr.splitlines(),
        ("cut.png", "is not a picture", "exceeds limit", "No such file", "directory", "5 inputs"),
        strict=True,
    ):
        assert words in line


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (IMAGES, lambda data: data[:-1], "is truncated: its header promises 40x28x28"),
        (IMAGES, lambda data: data[:9], "ends within its header"),
        (LABELS, lambda data: b"", "only 0 bytes"),
        (IMAGES, lambda data: data + b"\0", "holds more than"),
        (IMAGES, lambda data: gzip.compress(data)[:-20], "gzip stream ends early"),
        (IMAGES, lambda data: gzip.compress(data)[:-8] + bytes(8), "is damaged"),
        (IMAGES, lambda data: gzip.compress(gzip.compress(data)), "gzipped twice"),
        (IMAGES, lambda data: data[:4] + b"\xff" * 12, "damaged or too large"),
        (IMAGES, lambda data: b"<html>Not found</html>", "not an IDX file"),
        (IMAGES, lambda data: idx(np.zeros((0, 28, 28), "u1")), "holds no values"),
        (IMAGES, lambda data: idx(np.zeros(40, "u1")), "does not hold pictures"),
        (LABELS, lambda data: idx(np.zeros((40, 28, 28), "u1")), "does not hold labels"),
        (LABELS, lambda data: idx(np.arange(39, dtype="u1")), "has 39 labels"),
        (LABELS, lambda data: idx(np.full(40, 3, "u1")), "two classes"),
        (LABELS, lambda data: idx(np.arange(-1, 39).astype(">i4"), 12), "labels from -1"),
        (TEST_LABELS, lambda data: idx(np.full(40, 77, "u1")), "has the label 77"),
        (TEST_IMAGES, lambda data: idx(np.zeros((40, 20, 28), "u1")), "(20, 28, 1)"),
    ],
)
def test_a_bad_idx_file_is_named(name, change, message, folder, tmp_path):
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    result = command("train", "--data", folder, "--out", tmp_path / "run")
    assert result.exit_code == 1 and name in result.stderr and message in result.stderr
    assert not (tmp_path / "run").exists()


def test_files_are_found_as_people_keep_them(folder):
    clean = find_idx(folder)
    (folder / IMAGES).rename(folder / "Train-Images.idx3-ubyte")
    (folder / LABELS).rename(folder / f"{LABELS}.gz")
    (folder / f"{TEST_IMAGES} (1).gz").write_bytes(gzip.compress((folder / TEST_IMAGES).read_bytes()))
    (folder / f"._{IMAGES}").write_bytes(b"resource fork")
    (folder / "MNIST" / "raw").mkdir(parents=True)
    (folder / TEST_LABELS).rename(folder / "MNIST" / "raw" / "emnist-test-labels-idx1-ubyte")
    names = [f"类 {number}" for number in range(10)]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "gbk"):
        (folder / "Classes.TXT").write_bytes(("\r\n\r\n".join(names) + " \r\n").encode(encoding))
        found = find_idx(folder)
        assert found.classes == names and (found.pixels == clean.pixels).all()
        assert (found.labels == clean.labels).all()
    (folder / "other-train-labels-idx1-ubyte").write_bytes(idx(np.arange(40, dtype="u1")))
    with pytest.raises(ValueError, match="could both be the train labels"):
        find_idx(folder)


def test_colour_pictures_of_another_size(folder, tmp_path):
    for name in (IMAGES, TEST_IMAGES):
        (folder / name).write_bytes(idx(read_idx(folder / name)[:, :17, :23, None].repeat(3, 3)))
    assert command("train", "--data", folder, "--out", tmp_path / "run", "--epochs", 1).exit_code == 0
    assert command("predict", tmp_path / "run", SAMPLE_DATA / "bag.png").exit_code == 0


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--model", "vgg"], 1, "no model named 'vgg'; the choices are: convnet, lenet"),
        (["--lr", "1e30"], 1, "try a smaller --lr"),
        (["--lr", "nan"], 2, "not a positive number"),
        (["--epochs", "0"], 2, "--epochs"),
        (["--data", "nowhere"], 1, "nowhere does not exist"),
        (["--data", STORED_RUN, "--task", "pictures"], 1, "has no IDX file of train images"),
        (["--out", Path(__file__) / "run"], 1, "cannot write the run"),
    ],
)
def test_bad_options_get_a_plain_message(options, code, message, folder, tmp_path):
    result = command("train", "--data", folder, "--out", tmp_path / "run", *options)
    assert result.exit_code == code and message in result.stderr


def test_a_run_is_repeatable_and_is_not_replaced_unasked_or_by_halves(folder, tmp_path, monkeypatch):
    arguments = ("train", "--data", folder, "--out", tmp_path / "run", "--epochs", 1)

    def weights():
        return (tmp_path / "run" / runs.WEIGHTS).read_bytes()

    command(*arguments)
    first = weights()
    assert "already holds a run" in command(*arguments, "--seed", 1).stderr
    assert command(*arguments, "--overwrite").exit_code == 0 and weights() == first

    def full_disk(path, _):
        raise OSError(28, "No space left on device", str(path))

    monkeypatch.setattr(run_folders, "write_atomically", full_disk)
    assert "No space left" in command(*arguments, "--overwrite", "--seed", 1).stderr
    assert weights() == first and sorted(path.name for path in (tmp_path / "run").iterdir()) == FILES


@pytest.mark.parametrize(
    ("moment", "number"), [("compiling", signal.SIGINT), ("training", signal.SIGINT), ("training", signal.SIGTERM)]
)
def test_a_signal_stops_training_and_leaves_a_loadable_run(moment, number, tmp_path):
    cache = {"COLDPRESS_CACHE_DIR": str(tmp_path / "cache")} if moment == "compiling" else {}
    arguments = [
        sys.executable,
        "-m",
        "coldpress",
        "train",
        "--data",
        SAMPLE_DATA,
        "--out",
        tmp_path / "run",
        "--epochs",
        "999",
        "--model",
        "lenet",
    ]
    with subprocess.Popen(
        arguments, env=os.environ | cache, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            next(line for line in process.stdout if ("to train on" if moment == "compiling" else "epoch 1/") in line)
            time.sleep(0.2)
            process.send_signal(number)
            errors = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "Stopped after" in errors and "Traceback" not in errors
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (metrics["status"], metrics["test_accuracy"]) == ("interrupted", None) and metrics["steps"] < 500
    assert command("predict", tmp_path / "run", SAMPLE_DATA / "bag.png").exit_code == 0


def test_a_run_stored_in_format_1_still_opens():
    lines = command(
        "predict", STORED_RUN, SAMPLE_DATA / "bag.png", SAMPLE_DATA / "trouser.png", "--json"
    ).stdout.splitlines()
    answers = [(answer["class"], answer["probability"]) for answer in map(json.loads, lines)]
    assert answers == [("Bag", pytest.approx(0.98422, abs=1e-4)), ("Trouser", pytest.approx(0.99992, abs=1e-4))]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", lambda data: data[:50], "not valid JSON"),
        ("config.json", lambda data: b"[]", "not the configuration"),
        ("config.json", lambda data: data.replace(b'"format_version": 1', b'"format_version": 9'), "upgrade Coldpress"),
        ("config.json", lambda data: data.replace(b'"classes"', b'"kinds"'), "it has no 'classes'"),
        ("config.json", lambda data: data.replace(b'"Bag",', b""), "size mismatch for fc2.weight"),
        ("model.safetensors", lambda data: data[:-5], "is damaged"),
    ],
)
def test_a_damaged_run_is_named(name, change, message, tmp_path):
    shutil.copytree(STORED_RUN, tmp_path / "run")
    (tmp_path / "run" / name).write_bytes(change((STORED_RUN / name).read_bytes()))
    result = command("predict", tmp_path / "run", SAMPLE_DATA / "bag.png")
    assert result.exit_code == 1 and name in result.stderr and message in result.stderr


@pytest.mark.full
def test_two_epochs_of_mnist(shared, tmp_path):
    assert (
        command("train", "--model", "lenet", "--data", shared("data/mnist"), "--epochs", 2, "--out", tmp_path).exit_code
        == 0
    )
    assert json.loads((tmp_path / "metrics.json").read_text())["test_accuracy"] >= 0.985
