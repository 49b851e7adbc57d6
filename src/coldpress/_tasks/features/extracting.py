"""`FeatureExtractor`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ... import models, nn
from ..._base import dtypes
from ..._compiler.compiled import compile
from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..._formats.images import pictures_under
from ..._ops.creation import tensor
from ..._ops.joining import cat
from ..._readers.loading import blaming, read_graph
from ..._readers.module import LoadedModel
from ..opening import load_model
from ..pictures.customs import adjusted
from ..pictures.examples import in_parallel
from ..pictures.preparing import is_checkpoint
from ..pictures.preprocessing import Preprocessing, as_image, is_one_picture
from ..runs import is_run
from ..task import Array
from .pixels import usual_form
from .taps import GraphTaps, HeadTap, ModuleTaps, module_layers

POOLS = ("mean", "max", "flat")
_BATCH_PIXELS, _MOST_IN_BATCH = 16 * 224 * 224, 128
Features = Tensor | dict[str, Tensor]


def _opened(path: Any, names: Sequence[str], weights: Any, **options: Any) -> tuple[nn.Module, Any]:
    """The model; and for another framework's file its taps, since only what they need is opened."""
    if is_run(path) or is_checkpoint(os.fspath(path)):
        if options or (weights is not None and path not in models.list_models()):
            raise InputError(f"{path} takes no file of {'weights' if weights is not None else 'means'}")
        if weights is not None:
            return models.get_model(path, weights=weights), None
        return load_model(path) if is_run(path) else models.from_pretrained(path), None
    graph, format_name = read_graph(path, weights, **options)
    taps = GraphTaps(graph, names)
    graph.outputs = list(dict.fromkeys(taps.values))
    with blaming(path, weights):
        return LoadedModel(graph, format_name), taps


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    training = [layer for layer in model.modules() if layer.training]
    try:
        for layer in training:
            layer.training = False
        yield
    finally:
        for layer in training:
            layer.training = True


class FeatureExtractor(nn.Module):
    """A network, run only as far as an inner layer. Call it with what the network takes, or `extract` pictures.

    `model` is a module, a run, another framework's file (with `weights`), or whatever `models.from_pretrained` takes.
    `layer` is one of `layer_names`, or a list of them for a dict of results; None is what enters the classifier.
    `pool` makes a vector of each example's result: the "mean" or "max" over its positions, or all of it, "flat".

    The rest say how pictures are prepared, where the model's own way is not wanted: the middle `crop` of the shorter
    side is resized to `size`; pixels run from 0 to `scale`; `mean` is subtracted, and `std` divides.

    Until its own `train()` is called, it runs the network in evaluation mode, whichever mode that is left in.
    """

    def __init__(
        self,
        model: nn.Module | str | os.PathLike[str],
        layer: str | Sequence[str] | None = None,
        *,
        pool: str | None = None,
        weights: str | os.PathLike[str] | None = None,
        size: int | Sequence[int] | None = None,
        crop: float | None = None,
        scale: float | None = None,
        mean: float | Sequence[float] | str | os.PathLike[str] | None = None,
        std: float | Sequence[float] | None = None,
        bgr: bool | None = None,
        channels_last: bool | None = None,
    ) -> None:
        super().__init__()
        self.training, self.pool, self._gives_dict = False, pool, isinstance(layer, list | tuple)
        names: list[Any] = list(layer or ()) if isinstance(layer, list | tuple | None) else [layer]
        if not all(isinstance(name, str) for name in names) or (self._gives_dict and not names):
            raise TypeError(f"FeatureExtractor: layer must be a name or a list of names, not {layer!r}")
        if pool not in (None, *POOLS):
            raise InputError(f"pool must be one of {', '.join(POOLS)} or None, not {pool!r}")
        names, taps = list(dict.fromkeys(names)), None
        options = {"mean": mean} if isinstance(mean, str | os.PathLike) else {}  # Caffe's reader opens such a file
        given = {"size": size, "crop": crop, "scale": scale, "mean": None if options else mean, "std": std, "bgr": bgr}
        given["channels_last"] = channels_last
        self._given = {key: value for key, value in given.items() if value is not None}
        self._name = os.fspath(model) if isinstance(model, str | os.PathLike) else type(model).__name__
        if isinstance(model, str | os.PathLike):
            model, taps = _opened(model, names, weights, **options)
        elif not isinstance(model, nn.Module):
            raise TypeError(f"FeatureExtractor: expected a module, a name or a path, not {type(model).__name__}")
        elif weights is not None or options:
            raise InputError("a file of weights or of means goes with a model's file, not with a module")
        if taps is None and isinstance(model, LoadedModel):
            taps = GraphTaps(model._graph, names)
        self.model, self._taps = model, taps or (ModuleTaps(model, names) if names else HeadTap())

    @property
    def layers(self) -> list[str]:
        """The names of those chosen."""
        return list(self._taps.names)

    @property
    def layer_names(self) -> list[str]:
        """All that could be chosen."""
        return self._taps.choices if isinstance(self._taps, GraphTaps) else module_layers(self.model)

    def extra_repr(self) -> str:
        return f"{', '.join(self.layers)}, pool={self.pool}"

    def _pooled(self, result: Tensor, inputs: Sequence[Any]) -> Tensor:
        """Channels are last in a sequence, and in a picture wherever they were in the model's input."""
        if self.pool is None or result.ndim == 2:
            return result
        if self.pool == "flat" or result.ndim < 2:
            return result.reshape(len(result) if result.ndim else 1, -1)
        shape: Sequence[int] = getattr(inputs[0], "shape", ()) if inputs else ()
        is_last = result.ndim == 3 or (len(shape) == 4 and shape[1] not in (1, 3) and shape[3] in (1, 3))
        if result.ndim == 3 and isinstance(self._taps, ModuleTaps) and len(shape) == 3:
            is_last = not any(isinstance(layer, nn.Conv1d) for layer in self.model.modules())
        positions = tuple(
            range(1, result.ndim - 1) if self._given.get("channels_last", is_last) else range(2, result.ndim)
        )
        result = result if result.is_floating_point() else result.float()
        return result.mean(positions) if self.pool == "mean" else result.amax(positions)

    def _results(self, *inputs: Any, **named: Any) -> list[Tensor]:
        with contextlib.nullcontext() if self.training else _evaluating(self.model):
            return [self._pooled(result, inputs) for result in self._taps(self.model, inputs, named)]

    def _as_asked(self, results: Iterable[Tensor]) -> Features:
        return dict(zip(self.layers, results)) if self._gives_dict else next(iter(results))

    def forward(self, /, *inputs: Any, **named: Any) -> Features:
        return self._as_asked(self._results(*inputs, **named))

    @functools.cached_property
    def _form(self) -> Preprocessing:
        return adjusted(usual_form(self.model, self._name), self._given)

    def _pixels(self, picture: Any) -> Array | InputError:
        try:
            if is_one_picture(picture) and picture.dtype == np.uint8:
                picture = as_image(np.atleast_3d(picture))
            elif isinstance(picture, str | os.PathLike):
                picture = self._form.read(picture)
            elif not isinstance(picture, Image.Image):
                raise InputError(f"expected a path, a Pillow picture or an array of bytes, not {picture!r:.60}")
        except InputError as error:
            return error
        return self._form.with_usual_ground(self._form.cut(picture))

    @no_grad()
    def _of_pixels(self, pixels: Tensor) -> list[Tensor]:
        values = self._form(pixels).contiguous()
        declared = self.model._graph.inputs[0].dtype if isinstance(self.model, LoadedModel) else None
        if declared is not None and np.dtype(declared).kind in "iu":
            values = values.round().to(dtypes.from_numpy(np.dtype(declared)))
        elif declared is None:
            values = values.to(next((x.dtype for x in self.model.parameters() if x.is_floating_point()), values.dtype))
        with _evaluating(self.model):
            return self._results(values)

    def _batches(self, pictures: Sequence[Any]) -> Iterator[tuple[list[InputError | None], list[Tensor]]]:
        """For each picture of a batch, why it is left out, if it is; and the features of the others."""
        size = min(max(_BATCH_PIXELS // math.prod(self._form.size), 1), _MOST_IN_BATCH)
        run, supply = compile(self._of_pixels), in_parallel(self._pixels, pictures)

        def attempt(pixels: Array) -> list[Tensor]:
            with contextlib.suppress(*(RuntimeError, ValueError) if len(pixels) > 1 else ()):
                results = run(tensor(pixels))
                if all(result.shape[:1] == (len(pixels),) for result in results):
                    return results
                if len(pixels) == 1:
                    return [result if result.shape[:1] == (1,) else result[None] for result in results]
            parts = zip(*[attempt(each[None]) for each in pixels])  # some files take only one picture at a time
            return [cat(part) for part in parts]

        while chunk := list(itertools.islice(supply, size)):
            usable = [each for each in chunk if not isinstance(each, InputError)]
            try:
                results = attempt(np.stack(usable)) if usable else []
            except (RuntimeError, TypeError) as error:
                raise InputError(f"{self._name} does not take pictures of {self._form.described()}: {error}") from error
            yield [each if isinstance(each, InputError) else None for each in chunk], results

    def extract(self, pictures: Any) -> Features:
        """A row for each of `pictures`: files, Pillow pictures or arrays of bytes. A folder gives its files, sorted."""
        is_one = isinstance(pictures, str | os.PathLike | Image.Image) or is_one_picture(pictures)
        given: list[Any] = [pictures] if is_one else list(pictures)
        is_folder = [isinstance(each, str | os.PathLike) and os.path.isdir(each) for each in given]
        found = [
            x for each, folder in zip(given, is_folder) for x in (pictures_under(Path(each)) if folder else [each])
        ]
        if not found:
            raise InputError(f"there are no pictures in {pictures}")
        batches = []
        for faults, results in self._batches(found):
            if fault := next(filter(None, faults), None):
                raise fault
            batches.append(results)
        return self._as_asked(map(cat, zip(*batches)))
