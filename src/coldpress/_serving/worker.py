"""What a version's process does: it opens the model, and then either exports it and ends, or stays to run it."""

from __future__ import annotations

import gc
import time
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from .._compiler.compiled import compile
from .._core.interop import copy_of_array, peek
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._formats.errors import InputError, MissingExtra
from .._native.bindings.coldpress_library import Library
from .._native.exporting import options_for, write
from .._ops.creation import ones
from .._runtime.memory import OutOfMemoryError
from .._runtime.native import set_num_threads
from .._tasks.shipping import built
from .answering import Answerer, takes_raw_inputs
from .faults import Fault, Refusal
from .independence import are_close
from .orders import Failed, Order, Prepared
from .pieces import Function, in_pieces, powers_of_two
from .signatures import DEFAULT, FILE, FREE, Array, Signature, strings
from .subjects import Subject, batch_of, named_outputs, opened

_WARMING_RUNS = 3  # a record is planned at its second run, and again once it is known what is steady
_LONGEST_PIECE = 0.1  # seconds; a larger batch than takes this long is no faster for each row
_BRIEF_SECONDS = 0.001
_WRITING_TASKS = ("pairs", "plain")  # they step through the network themselves


def _seconds(function: Function, arrays: Sequence[Array], runs: int = _WARMING_RUNS) -> float:
    """Of the last run."""
    for _ in range(runs):
        start = time.thread_time()
        function(arrays)
    return time.thread_time() - start


def _batch(example: Sequence[Array], rows: int) -> list[Array]:
    return [np.repeat(each[:1], rows, 0) for each in example]


def _is_brief(function: Function, subject: Subject, max_batch: int) -> bool:
    """Whether the largest batch that there can be takes next to no time."""
    signature, example = subject.signature, subject.arrays
    if any(FREE in spec.shape[not signature.unbatched :] for spec in signature.inputs):
        return False
    largest = example if signature.unbatched else _batch(example, max_batch)
    return _seconds(function, example, 1) < _BRIEF_SECONDS and _seconds(function, largest) < _BRIEF_SECONDS


def _exported(subject: Subject, order: Order) -> bool | str:
    """Whether its library is brief, or else why it has none."""
    assert order.library is not None
    example, batch = subject.example, None if subject.signature.unbatched else batch_of(subject.example)
    if batch is not None:
        most = max(order.recipe.max_batch, len(example.inputs[0]))
        example = example._replace(free=[each._replace(most=most) if each is batch else each for each in example.free])
    try:
        (files, _), notes = built(
            example, order.library, options_for(order.library, None, "float32", True, "coldpress")
        )
        if notes:
            return notes[0]
        write(files)
        with Library(order.library, threads=1) as library:
            results = library.run(*subject.arrays)
            is_brief = _is_brief(lambda arrays: library.run(*arrays), subject, order.recipe.max_batch)
    except Exception as error:  # whatever stops the export, `compile` can still run it
        return str(error)
    expected = named_outputs(example.model, example.model(*example.inputs)).values()
    if len(results) != len(expected) or not all(map(are_close, results, map(peek, expected))):
        return "its library gave other results"
    return is_brief


def _warmed(function: Function, signature: Signature, example: Sequence[Array], max_batch: int) -> Function:
    """Each size of batch needs a plan. So only powers of two are run, whose plans are made now."""
    if signature.unbatched:
        _seconds(function, example)
        return function
    most = 1
    while _seconds(function, _batch(example, most)) < _LONGEST_PIECE and 2 * most <= max_batch:
        most *= 2
    return lambda arrays: in_pieces(function, arrays, powers_of_two(len(arrays[0]), most))


def _compiled(subject: Subject, order: Order, notes: list[str]) -> dict[str, tuple[Signature, Function]]:
    model, device, max_batch = subject.example.model, order.device, order.recipe.max_batch
    run = vars(model).get("run")
    if run is not None and run._task.name in _WRITING_TASKS and device != "cpu":
        notes.append(f"a run that writes text is served on the CPU, not on {device}")
        device = "cpu"
    network = compile(model.to(device))

    def tensors(arrays: Sequence[Array]) -> list[Array]:
        result = network(*(copy_of_array(each).to(device) for each in arrays))
        return [peek(each.cpu()).copy() for each in named_outputs(model, result).values()]

    def on_device(*inputs: Tensor) -> Tensor:
        return model(*(each.to(device) for each in inputs)).cpu()

    served = {
        subject.signature.name: (subject.signature, _warmed(tensors, subject.signature, subject.arrays, max_batch))
    }
    if run is None:
        return served
    if not takes_raw_inputs(run):
        return served | {DEFAULT: served[subject.signature.name]}
    if device != "cpu":
        run.model = on_device
    answerer = Answerer(run, subject.signature.unbatched)
    raw = _warmed(answerer.answers, answerer.signature, [strings(answerer.examples)], max_batch)
    files = {FILE: (answerer.file_signature, answerer.answers_to_file)} if answerer.signature.columns else {}
    return {DEFAULT: (answerer.signature, raw), **served, **files}


def _answer(function: Function, arrays: Sequence[Array]) -> list[Array] | Refusal:
    try:
        return function(arrays)
    except (MemoryError, OutOfMemoryError) as error:
        return Refusal(f"there is not enough memory for this request: {error}", Fault.TOO_LARGE)
    except (ValueError, IndexError, TypeError, RuntimeError) as error:  # it ran its example, so the input is at fault
        return Refusal(str(error))
    except Exception as error:
        return Refusal(f"{type(error).__name__}: {error}", Fault.BROKEN)


def work(server: Connection, order: Order, politely: Callable[[Callable[[], Any]], Any]) -> None:
    warnings.simplefilter("ignore")  # they would break the log's lines, and are for whoever trains
    notes: list[str] = []

    def quietly(step: Callable[..., Any], *arguments: Any) -> Any:
        return politely(lambda: no_grad()(step)(*arguments))

    try:
        set_num_threads(1)
        subject: Subject = quietly(opened, order.path, order.recipe)
        if order.library is not None and subject.signature.name == DEFAULT:
            if isinstance(outcome := quietly(_exported, subject, order), bool):
                server.send(Prepared({DEFAULT: subject.signature}, subject.platform, subject.arrays, notes, outcome))
                return
            notes.append(f"it runs under compile, since it was not exported: {outcome}")
        set_num_threads(order.threads)
        if order.device == "cpu":
            ones(1 << 22).sum()  # starts the pool's threads from this one, whose priority they take
            served = quietly(_compiled, subject, order, notes)
        else:  # a device's context may belong to the thread that made it
            served = no_grad()(_compiled)(subject, order, notes)
    except Exception as error:
        is_plain = isinstance(error, (InputError, MissingExtra, OSError))
        message = str(error) if is_plain else f"{order.path} cannot be run: {type(error).__name__}: {error}"
        server.send(
            Failed(
                message.encode("utf-8", "backslashreplace").decode(),
                may_pass=isinstance(error, (OSError, MemoryError, OutOfMemoryError)),
            )
        )
        return
    gc.freeze()
    server.send(Prepared({name: signature for name, (signature, _) in served.items()}, subject.platform, None, notes))
    with no_grad():
        while True:
            name, arrays = server.recv()
            server.send(_answer(served[name][1], arrays))
