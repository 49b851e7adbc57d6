"""From a capture to the files of a library."""

from __future__ import annotations

import dataclasses
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.layout import Layout
from .._base.symbolic import Point, bounds, symbols_of
from .._base.version import __version__
from .._capture.probing import FreeSize
from .._capture.program import CaptureError, Program
from .._formats.errors import InputError
from . import objects
from .assembling import Assembly
from .constants import Constants
from .exploring import Range
from .graphs import Variant, variants_of
from .header import binding_beside, header_text
from .image import Texts, features_needed
from .linking import link
from .planning import Plan, plan_of
from .platforms import Platform
from .preparing import Preparation
from .runtime import layout
from .runtime.interface import functions_for
from .runtime.layout import DTYPES, Edition, Image
from .weights import Weights, checksum, side_file

UNSTATED_MOST = 1 << 20  # of a free size
# Of address space for the arena, where no maxima are stated. Only what is used is touched.
_MOST_UNASKED_BYTES = 1 << 30
_MOST_EMBEDDED_BYTES = 3 << 29  # code reaches only 2 GB


@dataclasses.dataclass
class Subject:
    """A captured model."""

    program: Program
    free: Sequence[FreeSize]
    ranges: Sequence[Range]
    input_names: Sequence[str]
    output_names: Sequence[str]
    about: dict[str, Any]  # more for the description


@dataclasses.dataclass(frozen=True)
class Options:
    platform: Platform
    precision: str = "float32"
    side_file: bool = False
    prefix: str = "coldpress"


def _described(name: str, own: Layout) -> dict[str, Any]:
    if own.dtype._name not in DTYPES or len(own.shape) > layout.MAX_RANK:
        raise CaptureError(
            f"{name!r} is {own}, but a library takes and gives real numbers, in up to {layout.MAX_RANK} dimensions"
        )
    shape = [str(size) if symbols_of(size) else size for size in own.shape]
    return {
        "name": name,
        "dtype": own.dtype._name,
        "shape": shape,
        "most": [int(bounds(size)[1]) for size in own.shape],
    }


def _tensor_words(texts: Texts, tensor: dict[str, Any]) -> list[int]:
    shape = [size if type(size) is int else -1 for size in tensor["shape"]]
    size = -1 if -1 in shape else math.prod(shape) * dtypes.by_name(tensor["dtype"]).itemsize
    padded = [*shape, *[0] * layout.MAX_RANK][: layout.MAX_RANK]
    return [DTYPES[tensor["dtype"]], len(shape), *padded, size, texts.offset_of(tensor["name"], None)]


def _reservations(plans: Sequence[Plan], subject: Subject, platform: Platform) -> tuple[int, int]:
    """The arena's size for the example, and what to reserve if it can be had."""
    usual = most = 0
    for plan in plans:
        if plan.variant.refusal is None:
            domain = plan.variant.domain
            point = Point(domain.usual)
            if all(point(condition) == outcome for condition, outcome in plan.variant.guards.items()):
                usual = usual or point(plan.arena_bytes)
            sizes = sum((np.log1p(column) for column in domain.columns.values()), np.zeros(domain.count))
            some = domain.where(np.r_[np.argsort(sizes)[-200:], : domain.count : max(domain.count // 200, 1)])
            most = max(most, int(np.max(some.evaluator()(plan.arena_bytes))))
    if any(each.most == UNSTATED_MOST for each in subject.ranges):
        most = min(most, 0 if platform.system == "wasm" else _MOST_UNASKED_BYTES)
    return usual, max(usual, min(most, 1 << 40))


def _description(subject: Subject, variants: Sequence[Variant], options: Options, path: Path) -> dict[str, Any]:
    working = [variant for variant in variants if variant.refusal is None]
    replay, sizes = working[0].replay, {}
    for number, each in enumerate(subject.free):
        taken = np.concatenate([list(variant.domain.columns.values())[number] for variant in working])
        is_limited = len(working) < len(variants)
        own = subject.ranges[number]
        least, most = (int(taken.min()), int(taken.max())) if is_limited or own.step > 1 else (own.least, own.most)
        sizes[each.name] = {"least": least, "most": most, "step": own.step}
    return {
        "interface": layout.INTERFACE_VERSION,
        "coldpress": __version__,
        "target": options.platform.name,
        "prefix": options.prefix,
        "inputs": [_described(name, access.layout) for name, access in zip(subject.input_names, replay.inputs)],
        "outputs": [_described(name, access.layout) for name, access in zip(subject.output_names, replay.outputs)],
        "sizes": sizes,
        "weights": {"precision": options.precision, "file": f"{path.name}.weights" if options.side_file else None},
        **subject.about,
    }


def _edition(
    subject: Subject,
    variants: Sequence[Variant],
    platform: Platform,
    kernels: objects.Kernels,
    weights: Weights,
    texts: Texts,
) -> list[int]:
    machine = kernels.target, platform.threads
    plans = [plan_of(variant, machine, kernels) for variant in variants]
    preparation = Preparation(plans, weights, machine, kernels)
    assembly = Assembly(subject.input_names, len(subject.output_names), texts)
    examples = [value.layout for value in subject.program.inputs]
    code, measuring = assembly.code(preparation, plans, examples, subject.free, subject.ranges)
    least, most = (max(size, preparation.arena_bytes) for size in _reservations(plans, subject, platform))
    words = {
        Edition.NAME: texts.offset_of(kernels.target.name),
        Edition.CODE: texts.add(code.tobytes()),
        Edition.MEASURING: measuring,
        Edition.REGISTERS: texts.add_words(assembly.registers.initial),
        Edition.REGISTER_COUNT: len(assembly.registers.initial),
        Edition.MOST_ARGUMENTS: assembly.most_arguments,
        Edition.SCRATCH_BYTES: kernels.scratch_bytes,
        Edition.KEPT_BYTES: preparation.kept_bytes,
        Edition.LEAST_ARENA: least,
        Edition.MOST_ARENA: most,
        **dict(enumerate(features_needed(kernels.target), Edition.FEATURES)),
    }
    return [words[word] for word in range(Edition.WORDS)]


def build(subject: Subject, path: Path, options: Options) -> tuple[dict[Path, bytes], dict[str, Any]]:
    """The content of each file, with the library's last; and its description."""
    constants, platform, limit = Constants(), options.platform, sys.getrecursionlimit()
    kernels, weights, texts, editions = objects.Kernels(), Weights(constants, options.precision), Texts(), []
    sys.setrecursionlimit(max(limit, 20_000))  # an arena's offsets nest as deep as its buffers are stacked
    try:
        variants = variants_of(subject.program, subject.free, subject.ranges, constants)
        description = _description(subject, variants, options, path)
        for kernels.target in platform.editions:
            editions += _edition(subject, variants, platform, kernels, weights, texts)
    finally:
        sys.setrecursionlimit(limit)
    content = weights.content()
    if len(content) > _MOST_EMBEDDED_BYTES and not options.side_file:
        raise InputError(f"{len(content):,} bytes of weights are too many to embed; put them in a side file")
    tensors = [
        word for each in (*description["inputs"], *description["outputs"]) for word in _tensor_words(texts, each)
    ]
    image = texts.finished({
        Image.INPUTS: len(subject.input_names),
        Image.OUTPUTS: len(subject.output_names),
        Image.TENSORS: texts.add_words(tensors),
        Image.DESCRIPTION: texts.offset_of(json.dumps(description), None),
        Image.EDITION_COUNT: len(platform.editions),
        Image.EDITIONS: texts.add_words(editions),
        Image.IS_EMBEDDED: not options.side_file,
        Image.WEIGHT_BYTES: len(content),
        Image.CHECKSUM: checksum(content) if options.side_file else 0,
    })  # fmt: skip
    data = objects.data_object(
        platform, options.prefix, [*kernels.objects], image, b"" if options.side_file else content
    )
    parts = {"runtime": objects.runtime_object(platform, options.prefix), "model": data, **kernels.objects}
    public = functions_for(platform.system)[0]
    exports = [each.name.replace("coldpress", options.prefix, 1) for each in public]
    files = {path.with_name(f"{path.name}.weights"): side_file(content)} if options.side_file else {}
    if platform.system == "wasm":
        files |= binding_beside(path)
    else:
        files[path.with_suffix(".h")] = header_text(description).encode()
    return files | {path: link(platform, path, parts, exports)}, description
