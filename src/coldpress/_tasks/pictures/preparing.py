"""From labelled pictures to a job: the splits, the network and the recipe."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ... import models, nn
from ..._formats.errors import InputError
from .. import networks
from ..classifying import check_classes, tell_of_rare_classes
from ..splitting import split_around
from ..task import Job, Recipe, Request, clipped
from . import choosing, probing
from .collection import PART_NAMES, TRAIN, Collection
from .examples import Picture, Pictures
from .preprocessing import Preprocessing
from .reading import readable

if TYPE_CHECKING:
    from .task import PictureTask

_SEEN_GREY, _SEEN_COLOUR, _SEEN_FINE_TUNING = 330_000, 700_000, 10_000  # pictures in a whole run, within limits
_PICTURES_FOR_SCALE = 16
_FEW = 5_000  # with fewer pictures, only the last layers are fine-tuned


def is_checkpoint(name: str) -> bool:
    """Whether `--pretrained` gives weights for one of our networks, and not a whole network."""
    path = Path(name)
    if path.is_dir():
        return any(path.glob("*.safetensors")) or any(path.glob("pytorch_model*.bin"))
    return not path.exists() or path.suffix.lower() in (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


def _for_file(path: str, request: Request, look: choosing.Look) -> Preprocessing:
    from ..._readers.loading import load_model
    from .customs import adjusted, form_of_file, takes_bytes

    model = load_model(path)
    if takes_bytes(model):
        raise InputError(
            f"{path} takes whole numbers, as a quantised network does, so it cannot be trained; "
            "give its version in floats, or use `coldpress features`"
        )
    form = form_of_file(model, path, min(*look.sides, 224), request.options.get("size"))
    if given := {name: request.options[name] for name in choosing.PIXEL_OPTIONS if name in request.options}:
        form = adjusted(form, given)
    return dataclasses.replace(form, crop=None if look.is_framed else 0.875)


def _with_files_scale(form: Preprocessing, train: Pictures, request: Request) -> Preprocessing:
    from .scales import with_remembered_scale

    path, fitted = str(request.pretrained or request.model), form
    if not request.options.keys() & {"scale", "mean", "std"}:
        fitted = with_remembered_scale(path, form, train.batch(train.sample(_PICTURES_FOR_SCALE), None)[0])
    if fitted is form and request.options.keys() & choosing.PIXEL_OPTIONS:
        request.say(f"Pixels: {form.described()}.")
    else:
        reason = "so this is assumed" if fitted is form else "but this fits its first batch norm"
        request.say(
            f"{Path(path).name} does not say how it takes pixels, {reason}: {fitted.described()}. "
            "--scale, --mean, --std and --bgr or --rgb change that."
        )
    return fitted


def _is_built_in(spec: str) -> bool:
    return spec.lower() in (*choosing.SMALL_NETWORKS, *models.list_models()) or not networks.is_own(spec)


def _is_model_file(request: Request) -> bool:
    from ..runs import is_run

    if request.pretrained is not None:
        return not (is_run(request.pretrained) or is_checkpoint(request.pretrained))
    return request.model is not None and not (_is_built_in(request.model) or networks.is_code(request.model))


def _network(request: Request, found: Collection) -> tuple[str, Preprocessing, nn.Module | None]:
    """Its name, the form that it takes, and the network itself if finding that form needed it."""
    look, spec = choosing.look_at(found), request.model
    if (stray := request.options.keys() & choosing.PIXEL_OPTIONS) and not _is_model_file(request):
        raise InputError(f"--{min(stray)} is only for another framework's file, as --model or --pretrained")
    if request.pretrained is not None:
        from ..runs import Run, is_run

        if is_run(request.pretrained):
            run = Run(request.pretrained)
            name, model, form = run._task.network, run.model, getattr(run._task, "preprocessing", None)
        elif is_checkpoint(request.pretrained):
            model = models.from_pretrained(request.pretrained)
            settings = getattr(model, "pretrained_config", {})
            name = settings.get("architecture", "")
            form = choosing.for_pretrained(settings, request, look) if "mean" in settings else None
        else:
            name, model, form = networks.OWN, None, _for_file(request.pretrained, request, look)
        if not isinstance(form, Preprocessing):
            raise InputError(f"{request.pretrained} is not a network for pictures; try timm/resnet18.a1_in1k")
        if spec is not None and spec.lower() != name:
            raise InputError(f"--pretrained {request.pretrained} decides the network, so leave out --model {spec}")
        return name, form, model
    if spec is None or _is_built_in(spec):
        name = (spec or "convnet").lower()
        return name, choosing.for_built_in(name, request, look), None
    if networks.is_code(spec):
        form, model = choosing.for_python(spec, len(found.classes), request, look)
        return networks.OWN, form, model
    return networks.OWN, _for_file(spec, request, look), None


def _splits(found: Collection, pictures: list[Picture], form: Preprocessing, request: Request) -> list[Pictures]:
    present = [found.classes[label] for label in np.unique(found.labels[found.parts == TRAIN])]
    check_classes(present, request.data)
    if found.files and (absent := set(found.classes) - set(present)):
        raise InputError(f"the class {min(absent)!r} has no picture to train on in {request.data}")
    parts, keys = [PART_NAMES[part] for part in found.parts], [picture.digest for picture in pictures]
    chosen = split_around(parts, request.seed, found.labels.tolist(), keys)
    return [Pictures([pictures[index] for index in indices], found.labels[indices], form) for indices in chosen]


def _with_new_head(task: PictureTask, model: nn.Module | None, request: Request) -> tuple[nn.Module, nn.Linear]:
    if model is None or task.network == networks.OWN:
        from ..runs import NETWORK, is_run
        from ..transplanting import with_outputs

        path = str(Path(str(request.pretrained), NETWORK) if is_run(request.pretrained) else request.pretrained)
        model = with_outputs(path, task.example_inputs()[0], len(task.classes), anew=True)
        return model, model.head
    fresh = task.build_model()
    name, head = [(name, each) for name, each in fresh.named_modules() if isinstance(each, nn.Linear)][-1]
    wanted = fresh.state_dict()
    kept = {key: value for key, value in model.state_dict().items() if key in wanted and not key.startswith(f"{name}.")}
    fresh.load_state_dict(wanted | kept)
    if getattr(model, "transform_input", False):  # torchvision's Inception has weights for another scale of pixels
        task.preprocessing = dataclasses.replace(task.preprocessing, mean=127.5, std=127.5)
    return fresh, head


def _fine_tuning(task: PictureTask, model: nn.Module, head: nn.Linear, train: Pictures, request: Request) -> Recipe:
    request.say("Fitting a new last layer to the pretrained features.")
    probing.fit_head(model, head, train)
    parameters = list(model.parameters())
    frozen = parameters[: 3 * (len(parameters) - 2) // 4] if len(train) < _FEW else []
    for parameter in frozen:
        parameter.requires_grad_(False)
    task.head, task.smoothing = head, 0.1
    request.say(f"Fine-tuning {'the last quarter of the layers' if frozen else 'every layer'}.")
    return Recipe(clipped(_SEEN_FINE_TUNING / len(train), 3, 6), 32, 1e-4, patience=3)


def _from_scratch(task: PictureTask, train: Pictures) -> Recipe:
    if task.network == "lenet":
        return Recipe(5, 64, 0.003)
    seen = _SEEN_GREY if task.preprocessing.shape[0] == 1 else _SEEN_COLOUR
    epochs, is_small = clipped(seen / len(train), 5, 60), task.network == "convnet"
    batch_size = 64 if len(train) > 2000 else 32
    return Recipe(epochs, batch_size, 0.003 if is_small else 0.001, 0.05, patience=max(5, epochs // 4))


def prepare(kind: type[PictureTask], request: Request, found: Collection) -> Job:
    if request.target is not None and not found.kind.startswith("the column"):
        raise InputError(f"--target names a column, but {request.data} holds pictures")
    check_classes(found.classes, request.data)
    request.say(f"Task: classifying {len(found.labels):,} pictures into {len(found.classes):,} classes ({found.kind}).")
    name, form, model = _network(request, found)
    pictures, kept = readable(found, np.arange(len(found.labels)), form, request)
    usable = dataclasses.replace(found, labels=found.labels[kept], parts=found.parts[kept])
    train, validation, test = splits = _splits(usable, pictures, form, request)
    is_unscaled = request.pretrained is None and (name != networks.OWN or networks.is_code(request.model))
    if found.files:
        tell_of_rare_classes(request.say, *((found.classes[n] for n in each.labels) for each in splits))
    if _is_model_file(request):
        form = _with_files_scale(form, train, request)
    task = kind(name, found.classes, probing.with_statistics(form, train, scales=is_unscaled))
    head = None
    if request.pretrained is not None:
        model, head = _with_new_head(task, model, request)
    elif name != networks.OWN:
        model = task.build_model()
    else:
        spec = str(request.model)
        model = networks.own_network(spec, task) if model is None else networks.checked(model, spec, task)
    networks.check_takes(model, request.pretrained or request.model or name, task)
    for each in splits:
        each.preprocessing = task.preprocessing
    train.moves = request.options.get("augment", True)
    train.mirrors = train.moves and probing.mirroring_keeps_classes(train)
    ways = ["random crops" if form.crop else "small shifts"] * train.moves + ["mirroring"] * train.mirrors
    request.say(
        f"Model: {request.pretrained or request.model or name}, on {'grey' if form.mode == 'L' else 'colour'} pictures "
        f"of {form.size[0]}x{form.size[1]}, with {' and '.join(ways) or 'no augmentation'}."
    )
    if head is None and found.files and len(train) < _FEW and min(form.size) >= 64:
        request.say("With so few photos, --pretrained timm/resnet18.a1_in1k will probably do much better.")
    recipe = _from_scratch(task, train) if head is None else _fine_tuning(task, model, head, train, request)
    # A run on IDX files has always recorded its test result for each epoch, and programs may read that.
    return Job(task, model, train, validation, test, recipe, tests_each_epoch=found.kind == "IDX files")
