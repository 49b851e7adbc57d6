"""Data layers. A batch depends only on its number and the seed, so a run that is resumed goes on as it would have."""

from __future__ import annotations

import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..._formats.errors import InputError
from ..._formats.extras import required
from ..._formats.images import open_image
from ..._ops.creation import tensor
from ..._readers.caffe.blobs import SCHEMA, hdf5_array, read_mean
from ..._readers.caffe.network import Layer
from ..._readers.caffe.weights import fill
from ..._readers.files import Source
from ..._readers.graph import Array
from ..._readers.limits import within
from ..._readers.protobuf import parse_into
from ...nn import functional as F
from .settings import Recipe

Records = Iterator[Sequence[Any]]
_LISTED = re.compile(r"(.*?[^\s,;])[\s,;]+(-?\d+)")
_TRANSFORMS = {"scale", "mirror", "crop_size", "mean_file", "mean_value", "force_color", "force_gray"}
_SETTINGS = {
    "Data": {"source", "batch_size", "backend", "rand_skip", "prefetch", "force_encoded_color"},
    "ImageData": {"source", "batch_size", "rand_skip", "shuffle", "new_height", "new_width", "is_color", "root_folder"},
    "HDF5Data": {"source", "batch_size", "shuffle"},
    "DummyData": {"shape", "data_filler", "num", "channels", "height", "width"},
}
_MAX_BATCH = 1 << 20
_MAX_SIDE = 1 << 14


def lacks(layer: Layer) -> str:
    """What keeps a data layer from feeding a network, if anything does."""
    node = layer.node
    if node.operator not in _SETTINGS:
        return node.operator
    unknown = {*(node.attributes.keys() - _SETTINGS[node.operator]), *(layer.transform.keys() - _TRANSFORMS)}
    listed = ", ".join(sorted(unknown)) or node.refused
    return f"{node.operator} ({listed})" if listed else ""


def _decoded(file: Any, name: str, is_colour: bool | None) -> Array:
    """(channels, height, width), with blue first."""
    try:
        with open_image(file) as image:
            is_colour = Image.getmodebase(image.mode) != "L" if is_colour is None else is_colour
            pixels = np.asarray((ImageOps.exif_transpose(image) or image).convert("RGB" if is_colour else "L"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read as a picture: {error}") from None
    return pixels.transpose(2, 0, 1)[::-1] if is_colour else pixels[None]


@functools.cache
def _database(path: Path, changed: int) -> Any:
    """LMDB lets a process open each only once."""
    lmdb = required("lmdb")
    try:
        database = lmdb.open(str(path), subdir=False, readonly=True, lock=False)
    except lmdb.Error as error:
        raise InputError(f"{path} is truncated, damaged or not an LMDB file ({error})") from None
    # The file is mapped into memory, where reading past its end would kill the process.
    if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > path.stat().st_size:
        database.close()
        raise InputError(f"{path} is truncated")
    return database


class Feed:
    """One data layer's batches, from the one numbered `start` on."""

    def __init__(self, layer: Layer, recipe: Recipe, is_training: bool, seed: Sequence[int], start: int) -> None:
        self.recipe, self.is_training, self.seed, self.number = recipe, is_training, seed, start
        self.node, self.transform, self.settings = layer.node, layer.transform, layer.node.attributes
        self.size = within(self.settings.get("batch_size", 1), _MAX_BATCH, "`batch_size`")
        if not self.size:
            raise InputError("`batch_size` is 0")
        mean_file, values = self.transform.get("mean_file"), self.transform.get("mean_value")
        if mean_file and values:
            raise InputError("it has both a `mean_file` and a `mean_value`")
        self.mean = (
            read_mean(Source(recipe.find(mean_file))) if mean_file else np.float32(values or 0).reshape(-1, 1, 1)
        )
        readers: dict[str, Callable[[int], Records]] = {
            "Data": self._lmdb,
            "ImageData": self._list,
            "HDF5Data": self._hdf5,
        }
        skipped = int(self._random(0, 0).integers(self.settings.get("rand_skip") or 1))
        self.records = (
            readers[self.node.operator](start * self.size + skipped) if self.node.operator in readers else None
        )
        self.ahead = self._batch()

    def _random(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, purpose, number])

    def _source(self) -> Path:
        return self.recipe.find(self.settings.get("source", ""))

    def _order(self, count: int, *which: int) -> Sequence[int]:
        if not count:
            raise InputError(f"{self._source()} is empty")
        is_shuffled = self.settings.get("shuffle")
        return (
            np.random.default_rng([*self.seed, 1, *which]).permutation(count).tolist() if is_shuffled else range(count)
        )

    def _lmdb(self, start: int) -> Records:
        path = self._source()
        if (path / "CURRENT").exists():
            raise InputError(f"{path} is a LevelDB database, which is not supported; write the data as LMDB")
        path = (path / "data.mdb" if path.is_dir() else path).resolve()
        database, datum = _database(path, Source(path).path.stat().st_mtime_ns), SCHEMA.new("Datum")
        is_colour = self.transform.get("force_color") or self.settings.get("force_encoded_color") or None
        start %= len(self._order(database.stat()["entries"]))
        while True:
            with database.begin() as reading:
                key = None
                for key, value in itertools.islice(reading.cursor(), start, None):
                    name = f"the record {key.decode(errors='replace')!r} of {path}"
                    parse_into(datum, value)
                    if datum.encoded:
                        grey = self.transform.get("force_gray")
                        yield _decoded(io.BytesIO(datum.data), name, False if grey else is_colour), datum.label
                        continue
                    values = np.frombuffer(datum.data, np.uint8) if datum.data else np.float32(datum.float_data)
                    if not 0 < values.size == datum.channels * datum.height * datum.width:
                        raise InputError(f"{name} is not a Datum whose values fill its sizes")
                    yield values.reshape(datum.channels, datum.height, datum.width), datum.label
            if key is None:
                raise InputError(f"{path} is damaged")
            start = 0

    def _lines(self) -> list[tuple[int, str]]:
        lines = enumerate(Source(self._source()).text().splitlines(), 1)
        return [(number, line.strip()) for number, line in lines if line.strip()]

    def _beside_list(self, name: str) -> Path:
        near = self._source().parent / name.replace("\\", "/")
        try:
            return self.recipe.find(name) if Path(name).exists() or not near.exists() else near
        except (OSError, ValueError) as error:
            raise InputError(f"{self._source()}: {error}") from None

    def _list(self, start: int) -> Records:
        entries = []
        for number, line in self._lines():
            if (match := _LISTED.fullmatch(line)) is None:
                raise InputError(f"line {number} of {self._source()} is not a picture's path and then its label")
            entries.append((self.settings.get("root_folder", "") + match[1].strip('"'), int(match[2])))
        size = [within(self.settings.get(name, 0), _MAX_SIDE, f"`{name}`") for name in ("new_height", "new_width")]
        if any(size) != all(size):
            raise InputError("`new_height` and `new_width` must be given together")
        first, start = divmod(start, len(self._order(len(entries), 0)))
        for epoch in itertools.count(first):
            for name, label in (entries[index] for index in self._order(len(entries), epoch)[start:]):
                pixels = _decoded(self._beside_list(name), name, bool(self.settings.get("is_color", True)))
                if all(size) and list(pixels.shape[1:]) != size:
                    resized = F.interpolate(tensor(pixels.copy()).float()[None], size, mode="bilinear")
                    pixels = resized[0].round().numpy()
                yield pixels, label
            start = 0

    def _hdf5(self, start: int) -> Records:
        def arrays(path: Path) -> list[Array]:
            with required("h5py").File(path) as file:
                found = [hdf5_array(file, top, path.stat().st_size) for top in self.node.outputs]
            if len({len(array) for array in found}) > 1:
                raise InputError(f"the arrays of {path} differ in length")
            return found

        paths, load = [self._beside_list(line) for _, line in self._lines()], functools.lru_cache(1)(arrays)
        first, start = divmod(start, len(self._order(sum(len(load(path)[0]) for path in paths), 0)))
        for epoch in itertools.count(first):
            for number in self._order(len(paths), epoch):
                columns = load(paths[number])
                for row in self._order(len(columns[0]), epoch, number + 1)[start:]:
                    yield [column[row] for column in columns]
                start = max(start - len(columns[0]), 0)

    def _transformed(self, pictures: Sequence[Array]) -> Array:
        random, crop, found = self._random(2, self.number), self.transform.get("crop_size"), []
        for picture in pictures:
            if any(own not in (1, size) for own, size in zip(self.mean.shape, picture.shape)):
                raise InputError(f"its mean has the shape {self.mean.shape}, but a picture has {picture.shape}")
            picture = picture - self.mean
            if crop:
                spare = np.array(picture.shape[1:]) - crop
                if spare.min() < 0:
                    raise InputError(f"a picture of shape {picture.shape} is smaller than `crop_size`, {crop}")
                top, left = random.integers(spare + 1) if self.is_training else spare // 2
                picture = picture[:, top : top + crop, left : left + crop]
            found.append(picture[..., ::-1] if self.transform.get("mirror") and random.integers(2) else picture)
        if len(shapes := {picture.shape for picture in found}) > 1:
            raise InputError(f"its pictures differ in shape, as {shapes.pop()} and {shapes.pop()} do")
        return np.stack(found) * np.float32(self.transform.get("scale", 1))

    def _made_up(self) -> list[Array]:
        old = zip(*(self.settings.get(name, ()) for name in ("num", "channels", "height", "width")))
        shapes = [shape.get("dim", ()) for shape in self.settings.get("shape", ())] or list(old)
        tops, fillers, random = self.node.outputs, self.settings.get("data_filler", [{}]), self._random(3, self.number)
        return [fill(top, shapes[at % len(shapes)], fillers[at % len(fillers)], random) for at, top in enumerate(tops)]

    def _batch(self) -> list[Array]:
        if self.records is None:
            return self._made_up()
        columns = list(zip(*itertools.islice(self.records, self.size)))
        if len(columns) < len(self.node.outputs):
            raise InputError(f"it has {len(self.node.outputs)} tops, but gives only pictures and labels")
        first = np.array(columns[0], np.float32) if self.node.operator == "HDF5Data" else self._transformed(columns[0])
        return [first, *(np.array(column, np.float32) for column in columns[1 : len(self.node.outputs)])]

    def next(self) -> list[Array]:
        batch, self.number = self.ahead, self.number + 1
        self.ahead = self._batch()
        return batch
