"""`Pipeline`."""

from __future__ import annotations

import copy
import dataclasses
import functools
import json
import numbers
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._formats.errors import InputError
from .._formats.images import PICTURE_SUFFIXES, files_under
from .._runtime.native import get_num_threads
from . import _ordering, _shards
from ._caching import Cache
from ._sources import Indexed, Streams, iterated
from ._stage import Cursor, Failure, Run, Stage
from ._working import Filter, Map, Prefetch

_STATE_VERSION = 1
_SHUFFLE_BUFFER = 1000


def _integer(method: str, name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"Pipeline.{method}: {name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def _function(method: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"Pipeline.{method}: expected a function, not {type(value).__name__}")
    return value


class Pipeline:
    """A source of items, and steps that each return a new pipeline. Each loop over one is an epoch.

    `source` is a sequence or a data set, any iterable, or a function that makes one. All randomness follows from
    `seed` and the epoch, whatever the threads do. docs/pipelines.md is the tutorial.
    """

    def __init__(self, source: Any, *, seed: int = 0) -> None:
        self._seed = _integer("__init__", "seed", seed, 0)
        self._stage = source if isinstance(source, Stage) else _source(source)
        self.classes: list[str] = []
        self._skipped: list[list[int]] = []  # a counter for each `skip_errors`
        self._forget()

    def _forget(self) -> None:
        self._epoch = 0  # the one under way, or else the next
        self._cursor: Cursor | None = None
        self._loaded: dict[str, Any] | None = None

    def _then(self, stage: Stage) -> Pipeline:
        following = copy.copy(self)
        following._stage = stage
        following._forget()
        return following

    @classmethod
    def from_folder(cls, folder: str | os.PathLike[str], pattern: str | None = None, *, seed: int = 0) -> Pipeline:
        """The files whose names match `pattern`; by default the pictures, or all if there are none.

        Where they lie in subfolders, an item is a path and the index of its subfolder in `classes`. Else it is a path.
        """
        root = Path(folder)
        files = files_under(root)
        if pattern is None:
            files = [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES] or files
        else:
            files = [path for path in files if path.match(pattern)]
        if not files:
            raise InputError(f"{root} has no files{f' that match {pattern}' if pattern else ''}")
        inner = [(str(path), path.relative_to(root).parts[0]) for path in files if path.parent != root]
        if 0 < len(inner) < len(files):
            warnings.warn(
                f"{len(files) - len(inner)} files in {root} are in no class's folder, and are left out", stacklevel=2
            )
        classes = {name: n for n, name in enumerate(dict.fromkeys(name for _, name in inner))}
        pipeline = cls(_Folder([(path, classes[name]) for path, name in inner] or list(map(str, files))), seed=seed)
        pipeline.classes = list(classes)
        return pipeline

    @classmethod
    def from_tfrecord(cls, paths: _shards.Paths, *, parse: bool = True, seed: int = 0) -> Pipeline:
        """Records, gzipped or not, from files, folders or patterns. Each one's checksum is checked.

        With `parse`, an item is a `tf.train.Example` as a dict: of int64 arrays, float32 arrays and lists of bytes.
        """
        read = functools.partial(_shards.read_tfrecord, parse=parse)
        return cls(_shards.streams("TFRecord", _shards.shard_files(paths, (".tfrec", "-of-")), read), seed=seed)

    @classmethod
    def from_tar(cls, paths: _shards.Paths, *, decode: bool = True, seed: int = 0) -> Pipeline:
        """Samples from tar shards: 7.jpg and 7.cls make `{"__key__": "7", "jpg": ..., "cls": ...}`.

        Values are bytes, but with `decode`, cls, txt, json and npy are read. A path may hold a range: `{000..099}`.
        """
        read = functools.partial(_shards.read_tar, decode=decode)
        return cls(_shards.streams("tar", _shards.shard_files(paths, (".tar", ".tgz")), read), seed=seed)

    def map(self, function: Callable[..., Any], workers: int | None = None, *, random: bool = False) -> Pipeline:
        """`function(item)`, on `workers` threads (by default, as many as Coldpress uses), and in order.

        Each item has its own stream of Coldpress's random numbers. With `random`, the function also gets a NumPy
        generator of its own. Python's and NumPy's global ones are shared, so what they give depends on timing.
        """
        count = get_num_threads() if workers is None else _integer("map", "workers", workers, 0)
        return self._then(Map(self._stage, _function("map", function), random, count))

    def filter(self, predicate: Callable[[Any], Any]) -> Pipeline:
        """The items for which `predicate` is true."""
        return self._then(Filter(self._stage, _function("filter", predicate)))

    def shuffle(self, buffer_size: int | None = None, *, seed: int = 0) -> Pipeline:
        """A new order in each epoch. `seed` is mixed with the pipeline's.

        A sequence or a folder is shuffled whole, in no memory, unless `buffer_size` is given. Otherwise shards are
        taken in a random order, and items are drawn from a buffer, by default of 1,000.
        """
        seed = _integer("shuffle", "seed", seed, 0)
        size = _SHUFFLE_BUFFER if buffer_size is None else _integer("shuffle", "buffer_size", buffer_size)

        def whole(stage: Stage) -> Stage | None:
            return stage.ordered("shuffle", seed) if isinstance(stage, Indexed) and buffer_size is None else None

        def by_shard(stage: Stage) -> Stage | None:
            return dataclasses.replace(stage, seed=seed) if type(stage) is Streams and len(stage.readers) > 1 else None

        stage = self._stage
        return self._then(stage.reordered(whole) or _ordering.Shuffle(stage.reordered(by_shard) or stage, size, seed))

    def shard(self, count: int, index: int) -> Pipeline:
        """Every `count`th item, from `index` on. Maps before it do no work on the others."""
        count, index = _integer("shard", "count", count), _integer("shard", "index", index, 0)
        if index >= count:
            raise ValueError(f"Pipeline.shard: index must be below the count of {count}, not {index}")

        def sharded(stage: Stage) -> Stage:
            if isinstance(stage, Indexed):
                return stage.ordered("shard", count, index)
            return _ordering.Shard(stage, count, index)

        return self._then(self._stage.reordered(sharded) or sharded(self._stage))

    def batch(
        self,
        batch_size: int,
        *,
        drop_last: bool = False,
        pad: float | None = None,
        collate: _ordering.Collate | None = None,
    ) -> Pipeline:
        """Stacks items into tensors, part by part. With `pad`, shorter ones are first filled out with that value."""
        if pad is not None and collate is not None:
            raise ValueError("Pipeline.batch: give pad or collate, not both")
        join = _function("batch", collate or (_ordering.stacked if pad is None else _ordering.padding(pad)))
        return self._then(_ordering.Batch(self._stage, _integer("batch", "batch_size", batch_size), drop_last, join))

    def bucket(
        self,
        batch_size: int,
        boundaries: Sequence[int] | None = None,
        *,
        length: Callable[[Any], int] = _ordering.first_length,
        drop_last: bool = False,
        pad: float = 0,
        collate: _ordering.Collate | None = None,
    ) -> Pipeline:
        """Batches of items of like `length`, padded to the longest of each. A bucket starts at each boundary.

        By default, the length is that of an item's first part, and lengths in a bucket differ by about a quarter.
        """
        edges = None if boundaries is None else tuple(sorted(_integer("bucket", "a boundary", n) for n in boundaries))
        size, join = (
            _integer("bucket", "batch_size", batch_size),
            _function("bucket", collate or _ordering.padding(pad)),
        )
        return self._then(_ordering.Bucket(self._stage, size, drop_last, join, edges, _function("bucket", length)))

    def cache(self, path: str | os.PathLike[str] | None = None) -> Pipeline:
        """Keeps the items of the first whole epoch, in memory or in a file. So shuffle and augment after it."""
        return self._then(Cache(self._stage, self._seed, None if path is None else Path(path)))

    def prefetch(self, count: int = 2) -> Pipeline:
        """Runs all the steps before it on a thread, up to `count` items ahead."""
        return self._then(Prefetch(self._stage, _integer("prefetch", "count", count)))

    def repeat(self, count: int | None = None) -> Pipeline:
        """`count` times, or for ever, each with new random numbers."""
        return self._then(
            _ordering.Repeat(self._stage, None if count is None else _integer("repeat", "count", count, 0))
        )

    def take(self, count: int) -> Pipeline:
        """The first `count` items."""
        return self._then(_ordering.Take(self._stage, _integer("take", "count", count, 0)))

    def skip_errors(self, report: Callable[[BaseException], None] | None = None) -> Pipeline:
        """Leaves out corrupt records, and items that a step before it failed on, where they would have raised.

        Each is counted in `skipped`, and given to `report`, which by default is a warning.
        """
        skipped = [0]

        def noted(error: BaseException) -> None:
            skipped[0] += 1
            if report is not None:
                report(error)
            else:
                warnings.warn(" ".join([f"Skipped an item: {error}.", *getattr(error, "__notes__", ())]), stacklevel=2)

        following = self._then(_ordering.SkipErrors(self._stage, noted))
        following._skipped = [*self._skipped, skipped]
        return following

    @property
    def skipped(self) -> int:
        """How many items `skip_errors` has left out, in all epochs."""
        return sum(count for (count,) in self._skipped)

    def __len__(self) -> int:
        if (length := self._stage.length()) is None:
            raise TypeError("this pipeline's length is not known until it has been read")
        return length

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(stage.describe() for stage in self._stage.chain())}, seed={self._seed})"

    def __iter__(self) -> Generator[Any, None, None]:
        self._epoch += self._cursor is not None  # that one was left unfinished
        loaded, self._loaded = self._loaded, None
        self._cursor = self._stage.start(Run(self._seed, (self._epoch,)), loaded)
        return self._values(self._cursor)

    def _values(self, cursor: Cursor) -> Generator[Any, None, None]:
        try:
            for _, value in cursor.items:
                if type(value) is Failure:
                    raise value.error
                yield value
            if self._cursor is cursor:
                self._epoch, self._cursor = self._epoch + 1, None
        finally:
            cursor.close()
            cursor.run.close()

    def set_epoch(self, epoch: int) -> None:
        """The next loop is that epoch, from its start, unless a position within it has been loaded."""
        if _integer("set_epoch", "epoch", epoch, 0) != self._epoch:
            self._loaded = None
        self._epoch, self._cursor = int(epoch), None

    def state_dict(self) -> dict[str, Any]:
        """The position after the last item that the latest loop was given. It is plain data, fit for JSON."""
        position = self._loaded if self._cursor is None else self._cursor.state()
        state = {"version": _STATE_VERSION, "pipeline": repr(self), "epoch": self._epoch, "position": position}
        return json.loads(json.dumps(state))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next loop goes on from that position, with the items that the saved one would have given."""
        if not isinstance(state_dict, Mapping) or not state_dict.keys() >= {"version", "pipeline", "epoch", "position"}:
            raise ValueError("Pipeline.load_state_dict: this is not what state_dict returns")
        if state_dict["version"] != _STATE_VERSION:
            raise ValueError(f"Pipeline.load_state_dict: version {state_dict['version']} needs a newer Coldpress")
        if state_dict["pipeline"] != repr(self):
            raise ValueError(
                f"Pipeline.load_state_dict: the state is of {state_dict['pipeline']}, but this is {self!r}"
            )
        self._epoch, self._cursor, self._loaded = state_dict["epoch"], None, copy.deepcopy(state_dict["position"])


class _Folder(Indexed):
    def identity(self) -> str:
        paths = (Path(item if isinstance(item, str) else item[0]) for item in self.source)
        return f"{self.describe()} {_shards.file_details(filter(Path.exists, paths))}"


def _source(source: Any) -> Stage:
    if isinstance(source, (str, bytes, os.PathLike)):
        raise TypeError("Pipeline: for files, use Pipeline.from_folder, from_tfrecord or from_tar")
    if isinstance(source, Mapping) or hasattr(source, "iloc"):
        raise TypeError(
            f"Pipeline: a {type(source).__name__} is not a sequence of items; give a list or an array of them"
        )
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and not is_stream:
        return Indexed(source)
    if isinstance(source, Iterable) or callable(source):
        return iterated(source)
    raise TypeError(
        f"Pipeline: expected a sequence, an iterable or a function that makes one, not {type(source).__name__}"
    )
