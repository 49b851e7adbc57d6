"""Folders, TFRecord and tar shards, and decoding pictures."""

import gzip
import io
import itertools
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from coldpress._formats.images import read_image
from coldpress._formats.records import framed
from coldpress.data import DecodePicture, Pipeline

SAMPLES = Path(__file__).parents[1] / "samples"


def picture(width=90, height=60):
    small = np.random.default_rng(0).integers(0, 256, (12, 15, 3), np.uint8)
    return Image.fromarray(small).resize((width, height), Image.Resampling.BICUBIC)


def saved(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def test_examples_that_tensorflow_wrote():
    items = list(Pipeline.from_tfrecord(SAMPLES / "examples.tfrecord.gz"))
    assert [item["label"].tolist() for item in items] == [[-1], [0], [1]]
    assert items[2]["weights"].tolist() == [0.5, 2] and items[2]["weights"].dtype == np.float32
    assert items[2]["content"] == [bytes(range(256)) * 2 + b"end"]


def test_a_corrupt_record_is_named_and_the_rest_are_read(tmp_path):
    records = [bytes([n]) * (200 + n) for n in range(6)]
    content = bytearray(b"".join(map(framed, records)))
    content[300] ^= 1
    (tmp_path / "a.tfrecord").write_bytes(content[:-9])
    pipeline, faults = Pipeline.from_tfrecord(tmp_path, parse=False), []
    with pytest.raises(ValueError, match=r"a\.tfrecord, record 2 fails its checksum"):
        list(pipeline)
    assert list(pipeline.skip_errors(faults.append)) == [records[0], *records[2:5]]
    assert "from record 6 on: it ends too soon" in str(faults[1])


@pytest.mark.parametrize("kind", ["tfrecord", "tar"])
def test_shards_resume_anywhere(kind, tmp_path):
    for shard in range(3):
        records = [b"%d" % (shard * 10 + n) for n in range(7)]
        if kind == "tar":
            write_tar(tmp_path / f"0{shard}.tar", [(f"{int(n)}.cls", n) for n in records], "w:gz" if shard else "w")
        else:
            (tmp_path / f"0{shard}.tfrecord").write_bytes(
                (gzip.compress if shard else bytes)(b"".join(map(framed, records)))
            )

    def made():
        paths = f"{tmp_path}/{{00..02}}.{kind}"
        source = Pipeline.from_tar(paths) if kind == "tar" else Pipeline.from_tfrecord(paths, parse=False)
        return source.map(lambda item: item["cls"] if kind == "tar" else int(item), 2).repeat(2).shuffle(9).prefetch()

    whole = list(made())
    assert sorted(whole) == sorted([shard * 10 + n for shard in range(3) for n in range(7)] * 2)
    for place in range(len(whole)):
        first, second = made(), made()
        seen = list(itertools.islice(first, place))
        second.load_state_dict(first.state_dict())
        assert seen + list(second) == whole


def test_tar_samples_and_damage(tmp_path):
    path, jpeg = tmp_path / "shard.tar", saved(picture())
    write_tar(
        path,
        [
            (f"./d/{n}.{end}", data)
            for n in range(3)
            for end, data in (("JPG", jpeg), ("cls", b"4\n"), ("a.json", b"[1]"))
        ],
    )
    assert next(iter(Pipeline.from_tar(path))) == {"__key__": "d/0", "jpg": jpeg, "cls": 4, "a.json": [1]}
    (batch,) = Pipeline.from_tar(path).map(DecodePicture(8)).batch(3)
    assert batch["jpg"].shape == (3, 3, 8, 8) and batch["cls"].tolist() == [4, 4, 4]
    content = path.read_bytes()
    header = content.index(b"./d/2.cls")
    for damaged in (content[:header], content[: header - 900], content[:header] + b"x" + content[header + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cannot be read from sample 3 on"):
            list(Pipeline.from_tar(path))


def test_a_folder_of_classes_with_a_corrupt_picture(tmp_path):
    for name in ("cat/1.jpg", "dog/1.jpg", "dog/2.jpg", "dog/.hidden.jpg", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(saved(picture())[: 900 if name == "dog/2.jpg" else None])
    faults = []
    pipeline = (
        Pipeline.from_folder(tmp_path).map(DecodePicture(16, augment=True), 2).skip_errors(faults.append).batch(9)
    )
    ((pictures, labels),) = pipeline
    assert (pipeline.classes, labels.tolist(), pictures.shape) == (["cat", "dog"], [0, 1], (2, 3, 16, 16))
    assert pipeline.skipped == 1 and "2.jpg cannot be read" in str(faults[0])


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (13, 13), (60, 60), (90, 45), (700, 420)])
def test_resizing_is_pillows(size, guarded):
    image, decode = picture(*size), DecodePicture((22, 18), augment=True, mean=(0.1, 0.2, 0.3), std=0.5)
    boxes, choose = [], decode._box
    decode._box = lambda *sides: boxes.append(choose(*sides)) or boxes[-1]
    mirrored = set()
    for _ in range(12):
        found = (decode(image).numpy().transpose(1, 2, 0) * 0.5 + (0.1, 0.2, 0.3)) * 255
        left, top, width, height = boxes[-1]
        wanted = np.asarray(
            image.crop((left, top, left + width, top + height)).resize((18, 22), Image.Resampling.BILINEAR)
        )
        errors = [np.abs(found - each).max() for each in (wanted, wanted[:, ::-1])]
        assert min(errors) < 1.1
        mirrored.add(errors[1] < errors[0])
    assert len(mirrored) == 2 or size[0] < 4


def test_every_kind_of_picture_is_decoded_as_it_is_shown():
    turned = Image.Exif()
    turned[0x0112] = 6
    deep = Image.fromarray(np.asarray(picture().convert("L")).astype(np.uint16) * 257)
    for content in (
        saved(picture()),
        saved(picture(), progressive=True),
        saved(picture(), keep_rgb=True),
        saved(picture(), exif=turned),
        saved(picture().convert("L")),
        saved(picture().convert("CMYK")),
        saved(picture().convert("RGBA"), "PNG"),
        saved(deep, "PNG"),
    ):
        shown = read_image(io.BytesIO(content))
        left, top = (shown.width - 60) // 2, (shown.height - 60) // 2
        wanted = np.asarray(shown)[top : top + 60, left : left + 60].transpose(2, 0, 1) / 255
        np.testing.assert_allclose(DecodePicture(60)(content).numpy(), wanted, atol=1e-5)
    assert DecodePicture(60)(saved(picture(9000, 20))).shape == (3, 60, 60)
