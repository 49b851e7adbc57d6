import gzip
import hashlib
import http.server
import io
import os
import pickle
import shutil
import tarfile
import threading
import zipfile

import numpy as np
import pytest
from PIL import Image

import coldpress as T
from coldpress._tasks.jobs import SAMPLE_DATA
from coldpress.vision import datasets, transforms
from coldpress.vision.datasets import utils


@pytest.fixture
def server(monkeypatch):
    """Serves its `files` on the loopback interface. One whose name starts with "cut" stops half-way."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = served.files.get(self.path[1:])
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", str(len(body or b"") * (2 if self.path.startswith("/cut") else 1)))
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "*")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.url = {}, f"http://127.0.0.1:{served.server_port}/"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def md5(data):
    return hashlib.md5(data).hexdigest()


def tarred(files, **members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            for field, value in members.items():
                setattr(info, field, value)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def test_mnist_is_downloaded_once_from_the_mirror_that_works(server, tmp_path, monkeypatch):
    server.files = {path.name: path.read_bytes() for path in SAMPLE_DATA.glob("*.gz")}
    monkeypatch.setattr(datasets.FashionMNIST, "mirrors", [f"{server.url}gone/", server.url])
    monkeypatch.setattr(datasets.FashionMNIST, "resources", [(name, md5(data)) for name, data in server.files.items()])
    with pytest.raises(RuntimeError, match=r"Dataset not found.*download=True"):
        datasets.FashionMNIST(tmp_path)
    test = datasets.FashionMNIST(tmp_path, False, transforms.ToTensor(), str, download=True)
    raw = {name: gzip.decompress(data) for name, data in server.files.items()}
    image, target = test[3]
    assert (image * 255).round().to(T.uint8).numpy().tobytes() == raw["t10k-images-idx3-ubyte.gz"][16:][
        3 * 784 : 4 * 784
    ]
    assert target == str(raw["t10k-labels-idx1-ubyte.gz"][8 + 3]) and test.class_to_idx["Bag"] == 8
    assert len(os.listdir(tmp_path / "FashionMNIST" / "raw")) == 8 and "Split: Test" in repr(test)
    server.files = {}
    assert datasets.FashionMNIST(tmp_path, download=True)[0][0].mode == "L"


def test_the_real_mnist(shared, tmp_path):
    shutil.copytree(shared("data/mnist"), tmp_path / "MNIST" / "raw")
    test = datasets.MNIST(str(tmp_path), train=False)
    assert (len(test), test.data.dtype, test.targets[:5].tolist()) == (10_000, T.uint8, [7, 2, 1, 0, 4])


def python_2_pickle(pixels, labels, key):
    """As the real files are: strings of bytes, and NumPy's old module path."""
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R(K\1K%cM\0\x0c\x86" % len(labels)
        + b"cnumpy\ndtype\nU\2u1K\0K\1\x87R(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb\x89T"
    )
    data = pixels.size.to_bytes(4, "little") + pixels.tobytes() + b"tb"
    listed = b"U%c%b](%be" % (len(key), key, b"".join(b"K%c" % label for label in labels))
    return b"\x80\2}(U\4data" + array + data + listed + b"u."


@pytest.mark.parametrize("kind", [datasets.CIFAR10, datasets.CIFAR100])
def test_cifar(kind, server, tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    batch = python_2_pickle(pixels, [1, 0], kind._label_key.encode())
    assert np.array_equal(pickle.loads(batch, encoding="latin1")["data"], pixels)
    files = dict.fromkeys((*kind._train_files, kind._test_file), batch)
    files[kind.meta["filename"]] = pickle.dumps({kind.meta["key"]: ["cat", "dog"]})
    server.files["a.tar.gz"] = tarred({f"{kind.base_folder}/{name}": data for name, data in files.items()})
    monkeypatch.setattr(kind, "url", f"{server.url}a.tar.gz")
    monkeypatch.setattr(kind, "tgz_md5", md5(server.files["a.tar.gz"]))
    train = kind(tmp_path, download=True)
    assert (len(train), train[0][1], train.classes) == (2 * len(kind._train_files), 1, ["cat", "dog"])
    assert np.array_equal(transforms.PILToTensor()(train[1][0]).flatten().numpy(), pixels[1])
    for content in (batch[:-50], f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR.".encode()):
        (tmp_path / kind.base_folder / kind._test_file).write_bytes(content)
        with pytest.raises(RuntimeError, match="is damaged"):
            kind(tmp_path, train=False)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "message"), [("gone", "404"), ("cut", "stopped after 4 of 8 bytes"), ("other", "invalid hash value")]
)
def test_a_failed_download_leaves_no_file(name, message, server, tmp_path):
    server.files = {"cut": b"half", "other": b"changed"}
    with pytest.raises(RuntimeError, match=message):
        utils.download_url(server.url + name, tmp_path, md5=md5(b"expected"))
    assert not os.listdir(tmp_path)


def test_nothing_is_unpacked_outside_the_folder(tmp_path):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("../escaped", "x")
    for data, message in (
        (tarred({"../escaped": b"x"}), "outside"),
        (tarred({str(tmp_path / "escaped"): b"x"}), "outside"),
        (zipped.getvalue(), "outside"),
        (tarred({"link": b""}, type=tarfile.SYMTYPE, linkname=".."), "a link"),
        (tarred({"a": bytes(range(256)) * 99})[:-200], "damaged"),
        (b"<html>", "damaged"),
    ):
        (tmp_path / "archive").write_bytes(data)
        with pytest.raises(RuntimeError, match=message):
            utils.extract_archive(tmp_path / "archive", tmp_path / "inside")
        assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["archive"]


def test_a_folder_for_each_class(tmp_path):
    for name in ("dog/b.png", "dog/a.JPG", "dog/more/c.bmp", "猫/d.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (3, 2), 9).save(tmp_path / name)
    (tmp_path / "dog" / "notes.txt").write_text("none")
    (tmp_path / "dog" / "._b.png").write_text("left by macOS")
    (tmp_path / "dog" / "more" / "loop").symlink_to(tmp_path / "dog")
    folder = datasets.ImageFolder(tmp_path, transforms.PILToTensor())
    assert [os.path.basename(path) for path, _ in folder.imgs] == ["a.JPG", "b.png", "c.bmp", "d.png"]
    assert (folder.classes, folder.targets, folder[3][0].tolist()) == (["dog", "猫"], [0, 0, 0, 1], [[[9] * 3] * 2] * 3)
    with pytest.raises(FileNotFoundError, match="classes 猫"):
        datasets.DatasetFolder(tmp_path, str, ".txt")
    assert len(datasets.DatasetFolder(tmp_path, str, ".txt", allow_empty=True)) == 1
    with pytest.raises(FileNotFoundError, match="any class folder"):
        datasets.ImageFolder(tmp_path / "猫")
    for content in (
        (tmp_path / "dog" / "b.png").read_bytes()[:45],
        b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n",
    ):
        (tmp_path / "dog" / "b.png").write_bytes(content)
        with pytest.raises(OSError, match=r"b\.png"):
            folder[1]


def test_photographs_are_augmented_in_workers(shared):
    augment = [transforms.RandomResizedCrop(32), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    flowers = datasets.ImageFolder(shared("data/flower-photos"), transforms.Compose(augment))
    first, second = T.utils.data.DataLoader(flowers, 4, sampler=[0] * 8, num_workers=2)
    assert len(flowers.classes) == 5 and first[0].shape == (4, 3, 32, 32) and not first[0].equal(second[0])


def test_fake_data_depends_only_on_the_index():
    samples = [(image.tobytes(), target) for image, target in datasets.FakeData(3, (3, 4, 5), 7)]
    image, target = datasets.FakeData(3, (3, 4, 5), 7, random_offset=1)[1]
    assert len(set(samples)) == 3 and samples[2] == (image.tobytes(), target) and image.size == (5, 4)
