"""A solver's file: its settings, its networks, and the learning rate that they give."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..._formats.errors import InputError
from ..._readers.caffe.text import Message, parse
from ..._readers.files import Source

KINDS = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")
_LISTS = {
    "net", "net_param", "train_net", "train_net_param", "test_net", "test_net_param", "train_state", "test_state",
    "test_iter", "stepvalue", "solver_type", "weights",
}  # fmt: skip
_WITHOUT_EFFECT = {"solver_mode", "device_id", "debug_info", "layer_wise_reduce", "test_compute_loss", "snapshot_diff"}


@dataclasses.dataclass
class Settings:
    """The fields have Caffe's names and defaults."""

    type: str = "SGD"
    base_lr: float = 0.0
    lr_policy: str = "fixed"
    gamma: float = 0.0
    power: float = 0.0
    stepsize: int = 0
    momentum: float = 0.0
    momentum2: float = 0.999
    rms_decay: float = 0.99
    delta: float = 1e-8
    weight_decay: float = 0.0
    regularization_type: str = "L2"
    clip_gradients: float = -1.0
    max_iter: int = 0
    iter_size: int = 1
    test_interval: int = 0
    test_initialization: bool = True
    display: int = 0
    average_loss: int = 1
    snapshot: int = 0
    snapshot_prefix: str = ""
    snapshot_format: str = "BINARYPROTO"
    snapshot_after_train: bool = True
    random_seed: int = -1


class Network(NamedTuple):
    text: Message
    state: Message
    path: Path  # of the file that describes it
    batches: int = 0  # in one test


_POLICIES: dict[str, Callable[[Settings, int, int], float]] = {
    "fixed": lambda s, step, passed: 1,
    "step": lambda s, step, passed: s.gamma ** (step // s.stepsize),
    "multistep": lambda s, step, passed: s.gamma**passed,
    "exp": lambda s, step, passed: s.gamma**step,
    "inv": lambda s, step, passed: math.pow(1 + s.gamma * step, -s.power),
    "poly": lambda s, step, passed: math.pow(1 - step / s.max_iter, s.power),
    "sigmoid": lambda s, step, passed: (1 + math.tanh(s.gamma * (step - s.stepsize) / 2)) / 2,
}


def _choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    found = [choice for choice in choices if choice.lower() == value.lower()]
    if not found:
        raise InputError(f"`{name}` is {value!r}, but it must be one of {', '.join(choices)}")
    return found[0]


def _settings(text: Message) -> Settings:
    defaults = dataclasses.asdict(Settings())
    if "layer" in text or "layers" in text:
        raise InputError("it describes a network; give the solver that names it")
    if unknown := text.keys() - defaults.keys() - _LISTS - _WITHOUT_EFFECT:
        raise InputError(f"it has settings that are not supported: {', '.join(sorted(unknown))}")
    settings = Settings(**{name: text.one(name, default) for name, default in defaults.items()})
    settings.type = _choice("type", text.one("solver_type", settings.type), KINDS)
    for name, choices in (
        ("lr_policy", tuple(_POLICIES)), ("regularization_type", ("L2", "L1")),
        ("snapshot_format", ("BINARYPROTO", "HDF5")),
    ):  # fmt: skip
        setattr(settings, name, _choice(name, getattr(settings, name), choices))
    positive = ["max_iter", "iter_size", "average_loss", *["stepsize"] * (settings.lr_policy == "step")]
    for name in (*positive, "base_lr", "momentum", "weight_decay", "test_interval", "display", "snapshot"):
        if name in ("max_iter", "base_lr") and name not in text:
            raise InputError(f"it has no `{name}`")
        if not (name in positive) <= getattr(settings, name) < math.inf:
            raise InputError(f"`{name}` is {getattr(settings, name)}, but it must be at least {int(name in positive)}")
    if settings.momentum and settings.type in ("AdaGrad", "RMSProp"):
        raise InputError(f"{settings.type} takes no `momentum`")
    if max(settings.momentum, settings.momentum2, settings.rms_decay) >= 1:
        raise InputError("`momentum`, `momentum2` and `rms_decay` must be below 1")
    return settings


def _numbers(text: Message, name: str) -> list[int]:
    return [Message({name: [value]}).one(name, 0) for value in text.all(name)]


class Recipe:
    """A solver's file. The paths in it start from where Caffe was run, which was usually a folder above it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        source = Source(path)
        try:
            if not source.opening:
                raise InputError("it is not a text file")
            self.text = parse(source.text())
            self.settings = _settings(self.text)
            self.step_values = _numbers(self.text, "stepvalue")
            self.train, self.tests = self._networks()
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def places(self, name: str) -> list[Path]:
        return [folder / name.replace("\\", "/") for folder in (Path(), *self.path.absolute().parents)]

    def find(self, name: str) -> Path:
        for place in (*self.places(name), self.path.parent / Path(name.replace("\\", "/")).name):
            if name and "\0" not in name and place.exists():
                return place
        raise InputError(f"{name!r} is not in the current folder, nor in that of {self.path} or above it")

    def _described(self, name: str) -> list[tuple[Message, Path]]:
        found = [(text, self.path) for text in self.text.blocks(f"{name}_param")]
        for path in (self.find(str(each)) for each in self.text.all(name)):
            try:
                found.append((parse(Source(path).text()), path))
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
        return found

    def _networks(self) -> tuple[Network, list[Network]]:
        common, counts, states = (
            self._described("net"),
            _numbers(self.text, "test_iter"),
            self.text.blocks("test_state"),
        )
        trained, tested = common + self._described("train_net"), self._described("test_net")
        if len(trained) != 1:
            raise InputError("it must name one network to train, as `net` or `train_net`")
        tested += common * (len(counts) - len(tested))
        if len(counts) != len(tested) or len(states) not in (0, len(tested)) or min(counts, default=1) < 1:
            raise InputError("each test network needs a `test_iter` above 0, and a `test_state` if any has one")
        tests = [
            Network(text, Message({"phase": ["TEST"]} | state), path, count)
            for (text, path), state, count in zip(tested, states or [Message()] * len(counts), counts)
        ]
        state = Message({"phase": ["TRAIN"]} | self.text.block("train_state"))
        return Network(trained[0][0], state, trained[0][1]), tests

    def steps_passed(self, step: int) -> int:
        if self.settings.lr_policy == "step":
            return step // self.settings.stepsize
        return sum(value <= step for value in self.step_values)

    def rate(self, step: int) -> float:
        try:
            factor = _POLICIES[self.settings.lr_policy](self.settings, step, self.steps_passed(step))
            return float(self.settings.base_lr * factor)
        except (ArithmeticError, ValueError):
            raise InputError(f"{self.path}: its `lr_policy` gives no rate at iteration {step:,}") from None
