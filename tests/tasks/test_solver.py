"""`coldpress train --solver`, against what Caffe's solvers made of the same recipe."""

import gzip
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest
from PIL import Image
from support import zoos
from support.commands import command

import coldpress
from coldpress._readers.caffe.blobs import SCHEMA
from coldpress._tasks.recipes.snapshots import stored_weights
from coldpress._tasks.recipes.solving import Solver

RECIPE = Path(__file__).parents[1] / "samples" / "recipe"
LISTED = 'type: "ImageData"', 'image_data_param { source: "list.txt"'
CROPPED = "scale: 0.01", "scale: 0.01 crop_size: 3 mirror: true"
SEPARATORS = " \t,;"


def train(*arguments):
    return command("train", *arguments)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def write_lmdb(folder, datums):
    with lmdb.open(str(folder), map_size=1 << 28) as database, database.begin(write=True) as writing:
        for number, fields in enumerate(datums):
            writing.put(b"%08d" % number, SCHEMA.new("Datum", **fields).SerializeToString())


def raw(pixels, label):
    return dict(zip(("channels", "height", "width"), pixels.shape), data=pixels.tobytes(), label=label)


def pictures():
    return [np.asarray(Image.open(RECIPE / f"{number}.png")).transpose(2, 0, 1)[::-1] for number in range(6)]


def trained(folder, name, *arguments):
    """All the weights after the last step, end to end."""
    result = train("--solver", folder / f"{name}.prototxt", "--out", folder / "out", *arguments)
    assert result.exit_code == 0, result.output
    (path,) = (folder / "out").glob(f"{name}_iter_6.caffemodel*")
    stored = stored_weights(path)
    return np.concatenate(
        [blob.ravel() for layer in ("conv", "norm", "scale", "left", "right") for blob in stored[layer]]
    )


def assert_as_caffe(folder, name, *arguments):
    found = trained(folder, name, *(arguments or ["--weights", folder / "first.caffemodel"]))
    np.testing.assert_allclose(found, np.load(folder / "trained.npz")[name], 1e-4, 1e-5)


@pytest.fixture
def recipe(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))  # snapshots go to the current folder
    shutil.copytree(RECIPE, tmp_path, dirs_exist_ok=True)
    for name in np.load(RECIPE / "trained.npz"):
        edit(tmp_path / f"{name}.prototxt", "snapshot_after_train: false", "")
    return tmp_path


def use_lmdb(recipe, datums):
    write_lmdb(recipe / "db", datums)
    edit(recipe / "net.prototxt", LISTED[0], 'type: "Data"')
    edit(recipe / "net.prototxt", LISTED[1], 'data_param { backend: LMDB source: "db"')


@pytest.mark.parametrize("name", ["sgd", "nesterov", "adagrad", "rmsprop", "adadelta", "adam"])
def test_each_solver_and_policy_gives_caffes_weights(recipe, name):
    assert_as_caffe(recipe, name)


@pytest.mark.parametrize("state", ["sgd_iter_3.solverstate", "adam_iter_3.solverstate.h5"])
def test_it_goes_on_from_caffes_snapshot(recipe, state):
    assert_as_caffe(recipe, state.partition("_")[0], "--snapshot", recipe / state)


@pytest.mark.parametrize("state", ["sgd_iter_3.solverstate", "adam_iter_3.solverstate.h5"])
def test_a_resumed_run_repeats_the_whole_one_whatever_is_random(recipe, state):
    edit(recipe / "net.prototxt", *CROPPED)
    edit(recipe / "net.prototxt", "batch_size: 4", "batch_size: 4 shuffle: true new_height: 4 new_width: 5")
    edit(recipe / "net.prototxt", '"TanH"', '"Dropout"')
    name = state.partition("_")[0]
    whole = trained(recipe, name)
    assert np.array_equal(whole, trained(recipe, name, "--snapshot", recipe / "out" / state))
    assert not np.array_equal(whole, trained(recipe, name, "--seed", 1))


@pytest.mark.parametrize("encoded", [False, True])
def test_lmdb_feeds_what_the_list_does(recipe, encoded):
    files = ({"data": (RECIPE / f"{n}.png").read_bytes(), "label": n % 3, "encoded": True} for n in range(6))
    use_lmdb(recipe, files if encoded else (raw(pixels, n % 3) for n, pixels in enumerate(pictures())))
    assert_as_caffe(recipe, "sgd")


def test_hdf5_feeds_what_the_list_does(recipe):
    centre = coldpress.load_model(recipe / "net.prototxt", recipe / "first.caffemodel", "data")
    data = centre(coldpress.tensor(np.stack(pictures()))).numpy()
    for name, rows in (("a.h5", slice(0, 5)), ("b.h5", slice(5, 6))):
        with h5py.File(recipe / name, "w") as file:
            file["data"], file["label"] = data[rows], np.arange(6)[rows] % 3
    (recipe / "list.txt").write_text("a.h5\nb.h5\n")
    edit(recipe / "net.prototxt", LISTED[0], 'type: "HDF5Data"')
    edit(recipe / "net.prototxt", "image_data_param", "hdf5_data_param")
    assert_as_caffe(recipe, "sgd", "--snapshot", recipe / "sgd_iter_3.solverstate")


def test_a_list_may_be_typed_or_saved_in_other_ways(recipe):
    (recipe / "list.txt").write_text("".join(f"{n}.png{SEPARATORS[n % 4]}{n % 3} \r\n\r\n" for n in range(6)), "utf-16")
    assert_as_caffe(recipe, "sgd")


def test_tests_crop_the_middle_and_are_reported(recipe):
    edit(recipe / "net.prototxt", CROPPED[0], "crop_size: 3")
    edit(recipe / "net.prototxt", 'mean_file: "mean.binaryproto"', "mean_value: [1, 2, 3]")
    edit(recipe / "sgd.prototxt", "max_iter", "test_iter: 3 test_interval: 4 display: 5 max_iter")
    batch, labels = Solver(recipe / "sgd.prototxt").tests[0].batch()
    assert np.array_equal(batch.numpy(), np.stack(pictures())[:4, :, :3, 1:4] - np.arange(1, 4)[:, None, None])
    assert labels.tolist() == [0, 1, 2, 0]
    output = train("--solver", recipe / "sgd.prototxt").output
    assert re.findall(r"Iteration (\d), test: .*accuracy = ", output) == ["0", "4", "6"]
    assert re.findall(r"Iteration (\d): loss = .* lr = ", output) == ["0", "5"]


def test_a_renamed_layer_is_learned_anew(recipe):
    edit(recipe / "net.prototxt", "num_output: 3", "num_output: 5")
    arguments = "--solver", recipe / "sgd.prototxt", "--weights", recipe / "first.caffemodel"
    assert "rename the layer" in train(*arguments).output
    edit(recipe / "net.prototxt", 'name: "left"', 'name: "new"')
    edit(recipe / "net.prototxt", 'name: "right"', 'name: "newer"')
    assert "start from their fillers: new, newer" in train(*arguments).output


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("sgd.prototxt", "momentum:", "momentun:", "not supported: momentun"),
        ("sgd.prototxt", '"inv"', '"plateau"', "`lr_policy` is 'plateau'"),
        ("sgd.prototxt", "max_iter: 6", 'max_iter: "6"', "`max_iter` must be a whole number"),
        ("sgd.prototxt", "net.prototxt", "lost.prototxt", "'lost.prototxt' is not in the current folder"),
        ("sgd.prototxt", "base_lr: 0.05", "base_lr: 1e30", "try a smaller `base_lr`"),
        ("net.prototxt", '"TanH"', '"Odd"', "not supported: Odd"),
        ("net.prototxt", "scale: 0.01", "distort_param { }", r"ImageData \(distort_param\)"),
        ("net.prototxt", "scale: 0.01", "crop_size: 9", "smaller than `crop_size`"),
        ("net.prototxt", "num_output: 4", "num_output: 4000000000", "size in bytes"),
        ("net.prototxt", "kernel_size: 3", 'kernel_size: "3"', "the layer 'conv'"),
        ("list.txt", "0.png 0", "file label", "line 1 of"),
        ("list.txt", "5.png", "list.txt", "cannot be read as a picture"),
        ("list.txt", "5.png 2", "5.png 7", "out of (range|bounds)"),
    ],
)
def test_a_fault_in_the_recipe_is_named(recipe, file, old, new, message):
    edit(recipe / file, old, new)
    result = train("--solver", recipe / "sgd.prototxt")
    assert result.exit_code == 1 and re.search(message, result.output), result.output


def test_a_cut_database_is_refused(recipe):
    use_lmdb(recipe, [raw(pictures()[0], 0)] * 500)
    (recipe / "db" / "data.mdb").write_bytes((recipe / "db" / "data.mdb").read_bytes()[:20_000])
    assert "truncated" in train("--solver", recipe / "sgd.prototxt").output


def test_a_state_of_another_solver_is_refused(recipe):
    output = train("--solver", recipe / "adam.prototxt", "--snapshot", recipe / "sgd_iter_3.solverstate").output
    assert "another type of solver" in output


@pytest.mark.parametrize("arguments", ["--solver s --lr 1", "--weights w --data d --out o", "--out o", "--data d"])
def test_options_that_do_not_go_together_are_bad_usage(arguments):
    assert train(*arguments.split()).exit_code == 2


def test_ctrl_c_leaves_a_snapshot(recipe):
    edit(recipe / "rmsprop.prototxt", "max_iter: 6", "max_iter: 1000000 display: 1000000")
    command = [sys.executable, "-m", "coldpress", "train", "--solver", recipe / "rmsprop.prototxt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("Iteration 0")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert len(list(recipe.glob("rmsprop_iter_*"))) == 2


@pytest.mark.full
@pytest.mark.parametrize("state", ["sgd_iter_3.solverstate", "adam_iter_3.solverstate.h5"])
def test_caffe_goes_on_from_our_snapshot(recipe, state):
    name = state.partition("_")[0]
    edit(recipe / "net.prototxt", "batch_size: 4", "batch_size: 6")  # Caffe starts its data again
    ours = trained(recipe, name, "--weights", recipe / "first.caffemodel")
    code = f"""import caffe, numpy
solver = caffe.get_solver("{name}.prototxt"); solver.restore("out/{state}"); solver.step(3)
numpy.save("theirs", numpy.concatenate([b.data.ravel() for blobs in solver.net.params.values() for b in blobs]))"""
    zoos.run_script("caffe", "-c", code, cwd=recipe)
    np.testing.assert_allclose(ours, np.load(recipe / "theirs.npy"), 1e-4, 1e-5)


@pytest.mark.full
def test_the_lenet_recipe_reaches_99_percent(shared, tmp_path, monkeypatch):
    examples, mnist = shared("models/caffe-recipes/examples/mnist"), shared("data/mnist")
    (tmp_path / "examples" / "mnist").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    for stem, name in (("train", "train"), ("t10k", "test")):
        images, labels = (gzip.decompress(path.read_bytes()) for path in sorted(mnist.glob(f"{stem}-*")))
        images, labels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 1, 28, 28), list(labels[8:])
        write_lmdb(f"examples/mnist/mnist_{name}_lmdb", map(raw, images, labels))
    output = train("--solver", examples / "lenet_solver.prototxt").output
    assert float(re.search(r"Iteration 10000, test: accuracy = ([\d.]+)", output)[1]) >= 0.99
    model = coldpress.load_model(examples / "lenet.prototxt", "examples/mnist/lenet_iter_10000.caffemodel")
    with coldpress.no_grad():
        assert (model(coldpress.tensor(images) / 256).argmax(1).numpy() == labels).mean() >= 0.99
