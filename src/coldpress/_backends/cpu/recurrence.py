"""The time loop of a recurrent layer, forward and backward: one launch, with a turn for each step.

A task owns a block of units, whose packed weights stay in its core's cache from step to step. It multiplies the last
step's values by them, and applies the cell to the products while they are in the first-level cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..._base.sizes import ceil_div
from ..._base.symbolic import usual
from ..._kernel import language as kl
from ..._kernel.kernel import Fixed, View
from ..._kernel.maths import logistic_gate
from ..._loops.copying import copy, in_order
from ..._loops.epilogue import in_vectors
from ..._loops.mapping import block
from ..._ops.recurrence import GATES, KEPT, time_loop, time_loop_gradient
from ..._runtime.program import Builder
from .packing import in_panels
from .tile import Rows, Stream, Tile, best_tile, multiply_blocks, multiply_tile, prefetch

_TASK_ROWS = 64
_DEPTH = 256
Values = Sequence[kl.Value]


def _cell(mode: str, driven: Values, recalled: Values, state: Values) -> tuple[Values, Values]:
    """The new state, and what the gradient needs."""
    if mode == "GRU":
        reset, update = (logistic_gate(a + b) for a, b in zip(driven[:2], recalled))
        candidate = kl.tanh(kl.fma(reset, recalled[2], driven[2]))
        return [kl.fma(update, state[0] - candidate, candidate)], [reset, update, candidate, recalled[2], state[0]]
    gates = [a + b for a, b in zip(driven, recalled)]
    if mode != "LSTM":
        hidden = kl.tanh(gates[0]) if mode == "RNN_TANH" else kl.maximum(gates[0], 0)
        return [hidden], [hidden]
    admit, keep, candidate, emit = (
        logistic_gate(gates[0]),
        logistic_gate(gates[1]),
        kl.tanh(gates[2]),
        logistic_gate(gates[3]),
    )
    cell = kl.fma(keep, state[1], admit * candidate)
    squashed = kl.tanh(cell)
    return [emit * squashed, cell], [admit, keep, candidate, emit, squashed, state[1]]


def _cell_gradient(mode: str, kept: Values, grads: Values) -> tuple[Values, Values, Sequence[Any]]:
    """The gradients of `driven` and `recalled`, and the share of the state's that does not pass through the weights."""

    def logistic(grad: kl.Value, out: kl.Value) -> kl.Value:
        return grad * out * (1 - out)

    def hyperbolic(grad: kl.Value, out: kl.Value) -> kl.Value:
        return grad * kl.fma(-out, out, 1)

    if mode == "GRU":
        reset, update, candidate, past, before = kept
        new = hyperbolic(grads[0] * (1 - update), candidate)
        shared = [logistic(new * past, reset), logistic(grads[0] * (before - candidate), update)]
        return [*shared, new], [*shared, new * reset], [grads[0] * update]
    if mode != "LSTM":
        gates = [hyperbolic(grads[0], kept[0]) if mode == "RNN_TANH" else kl.where(kept[0] <= 0, 0, grads[0])]
        return gates, gates, [0]
    admit, keep, candidate, emit, squashed, before = kept
    cell = grads[1] + hyperbolic(grads[0] * emit, squashed)
    gates = [logistic(cell * candidate, admit), logistic(cell * before, keep)]
    gates += [hyperbolic(cell * admit, candidate), logistic(grads[0] * squashed, emit)]
    return gates, gates, [0, cell * keep]


def _step_and_next(steps: kl.Buffer, number: Any) -> list[kl.Value]:
    return [steps[number + ahead, column] for ahead in range(2) for column in range(2)]


def _each_vector(
    rows: Any, first: Any, units: Any, width: int, dtype: Any, ragged: bool, run: Callable[..., None]
) -> None:
    lanes = kl.target().lanes(dtype)
    for row in kl.range(*rows):
        in_vectors(first, kl.minimum(first + width, units), lanes, lambda unit, count: run(row, unit, count), ragged)


@kl.kernel
def recurrent_step_kernel(
    out: kl.Buffer,
    state: kl.Buffer,
    previous: kl.Buffer,
    kept: Any,
    driven: kl.Buffer,
    weights: kl.Buffer,
    bias: Any,
    steps: kl.Buffer,
    turn: Any,
    *,
    mode: str,
    tile: Tile,
    ragged: bool,
) -> None:
    """`weights` are by gate. The first turn has no rows, and only starts the sequences of the next."""
    dtype, gates, units = out.dtype, GATES[mode], out.shape[1]
    lanes, (start, active, next_start, next_active) = kl.target().lanes(dtype), _step_and_next(steps, turn)
    width = tile[1] * lanes
    products = kl.scratch(dtype, (_TASK_ROWS + 8) * gates * width)
    for panel, row_block in kl.parallel():
        top, bottom = block(row_block, _TASK_ROWS, active)

        def fetch(row: Any) -> None:
            """Of a row, each task touches a few lines that lie far apart, which the processor cannot foresee."""
            unit, places = panel * width, [driven.at(start + row, gate * units) for gate in range(gates)]
            for place in (*places, out.at(start + row), previous.at(next_start + row)):
                prefetch(place + unit, width)
            if kept is not None:
                prefetch(kept.at(panel, start + row), KEPT[mode] * width)

        stream = Stream(top, bottom, gates * kl.maximum(1, (bottom - top) // tile[0]), fetch)
        if tile[0] == 1:  # one row alone needs all the gates at once to keep the FMA units busy
            for row in kl.range(top, bottom):
                (vectors,) = multiply_tile(
                    dtype,
                    (1, gates * tile[1]),
                    (0, units),
                    lambda k: lambda _: previous[start + row, k],
                    lambda k: [
                        weights.at(g, panel, k, lane).load(lanes)
                        for g in range(gates)
                        for lane in range(0, width, lanes)
                    ],
                )
                for number, vector in enumerate(vectors):
                    (products + ((row - top) * gates * width + number * lanes)).store(vector)
        else:
            for first in kl.range(0, units, _DEPTH):
                multiply_blocks(
                    tile,
                    Rows(previous.at(start + top, first), previous.strides[0]),
                    Rows(weights.at(0, panel, first), width, weights.strides[0] // width),
                    Rows(products, gates * width),
                    (bottom - top, kl.minimum(_DEPTH, units - first), gates * width),
                    first > 0,
                    lambda row, column: (
                        weights.at(column // width + 1, panel, first).if_else(
                            column < (gates - 1) * width, weights.at(0, panel + 1)
                        )
                        + kl.minimum(row // tile[0], 3) * (_DEPTH * width // 4)
                    ),
                    streams=[stream],
                    bounded=True,
                )

        def advance(row: Any, unit: Any, count: Any) -> None:
            def load(place: kl.Pointer) -> kl.Value:
                return place.load(lanes, count=count)

            sums = products + ((row - top) * gates * width + unit - panel * width)
            recalled = [(sums + gate * width).load(lanes) for gate in range(gates)]
            if bias is not None:
                recalled = [value + load(bias.at(gate * units + unit)) for gate, value in enumerate(recalled)]
            places = [state.at(part, row, unit) for part in range(1 + (mode == "LSTM"))]
            shares = [load(driven.at(start + row, gate * units + unit)) for gate in range(gates)]
            new, needed = _cell(mode, shares, recalled, [*map(load, places)])
            following = previous.at(next_start + row, unit).if_else(row < next_active, places[0])
            for place, value in zip((*places, following, out.at(start + row, unit)), (*new, new[0], new[0])):
                place.store(value, count=count)
            for number, value in enumerate(() if kept is None else needed):
                (kept.at(panel, start + row, number) + (unit - panel * width)).store(value)

        _each_vector((top, bottom), panel * width, units, width, dtype, ragged, advance)

        def begin(row: Any, unit: Any, count: Any) -> None:
            previous.at(next_start + row, unit).store(state.at(0, row, unit).load(lanes, count=count), count=count)

        beginning = (kl.maximum(top, active), kl.minimum(top + _TASK_ROWS, next_active))
        _each_vector(beginning, panel * width, units, width, dtype, ragged, begin)


@kl.kernel
def recurrent_gradient_kernel(
    to_driven: kl.Buffer,
    to_recalled: kl.Buffer,
    to_state: kl.Buffer,
    incoming: Any,
    kept: kl.Buffer,
    weights: kl.Buffer,
    steps: kl.Buffer,
    turn: Any,
    *,
    mode: str,
    tile: Tile,
    ragged: bool,
) -> None:
    """Brings the next step's gradient back through the weights into `to_state`, and then takes it through the cell."""
    dtype, units, depth = to_state.dtype, to_state.shape[2], to_recalled.shape[1]
    lanes = kl.target().lanes(dtype)
    start, active, next_start, next_active = _step_and_next(steps, steps.shape[0] - 2 - turn)
    width = tile[1] * lanes
    products = kl.scratch(dtype, (_TASK_ROWS + 8) * width)
    for panel, row_block in kl.parallel():
        (top, bottom), rows = block(row_block, _TASK_ROWS, next_active), block(row_block, _TASK_ROWS, active)

        def fetch(row: Any) -> None:
            prefetch(kept.at(panel, start + row), KEPT[mode] * width)
            for gate in range(GATES[mode]):
                prefetch(to_driven.at(start + row, gate * units + panel * width), width)
            if incoming is not None:
                prefetch(incoming.at(start + row, panel * width), width)

        stream = Stream(rows[0], rows[1], ceil_div(depth, _DEPTH) * kl.maximum(1, (bottom - top) // tile[0]), fetch)
        for first in kl.range(0, depth, _DEPTH):
            multiply_blocks(
                tile,
                Rows(to_recalled.at(next_start + top, first), to_recalled.strides[0]),
                Rows(weights.at(panel, first), width),
                Rows(products, width),
                (bottom - top, kl.minimum(_DEPTH, depth - first), width),
                first > 0,
                lambda row, _: weights.at(panel, first + _DEPTH + kl.minimum(row // tile[0], 3) * (_DEPTH // 4)),
                streams=[stream],
                bounded=True,
            )

        def carry(row: Any, unit: Any, count: Any) -> None:
            place, new = to_state.at(0, row, unit), products + ((row - top - panel) * width + unit)
            place.store(place.load(lanes, count=count) + new.load(lanes), count=count)

        def retreat(row: Any, unit: Any, count: Any) -> None:
            places = [to_state.at(part, row, unit) for part in range(1 + (mode == "LSTM"))]
            grads = [place.load(lanes, count=count) for place in places]
            if incoming is not None:
                grads[0] += incoming.at(start + row, unit).load(lanes, count=count, stride=incoming.strides[1])
            needed = [(kept.at(panel, start + row, n) + (unit - panel * width)).load(lanes) for n in range(KEPT[mode])]
            of_driven, of_recalled, direct = _cell_gradient(mode, needed, grads)
            for goal, values in ((to_driven, of_driven), (to_recalled, of_recalled))[: 1 + (mode == "GRU")]:
                for gate, value in enumerate(values):
                    goal.at(start + row, gate * units + unit).store(value, count=count)
            for place, value in zip(places, direct):
                place.store(kl.splat(kl.as_value(value, dtype), lanes), count=count)

        _each_vector((top, bottom), panel * width, units, width, dtype, ragged, carry)
        _each_vector(rows, panel * width, units, width, dtype, ragged, retreat)


def _packed(b: Builder, view: View) -> View:
    view = in_order(b, view, tuple(range(len(view.shape))))
    return view.restrided(view.shape, (*view.strides[:-1], Fixed(1)))


def _tiling(b: Builder, mode: str, state: View, kept: View) -> tuple[dict[str, Any], int, View]:
    """The kernels' constants, a panel's width, and `kept` as (panels, rows, values, width)."""
    (_, batch, units), lanes = state.shape, b.target.lanes(state.dtype)
    rows, vectors = (
        min(usual(batch), _TASK_ROWS),
        2 if b.target.registers < 32 else min(4, 1 << ceil_div(units, 4 * lanes).bit_length()),
    )
    tile = (best_tile(b.target, state.dtype, rows, vectors * lanes, vectors)[0] if rows > 2 else 1, vectors)
    width = vectors * lanes
    shape = (ceil_div(units, width), kept.shape[0], KEPT[mode], width)
    by_panel = kept.restrided(
        shape, (kept.shape[0] * shape[2] * width, Fixed(shape[2] * width), Fixed(width), Fixed(1))
    )
    return {"mode": mode, "tile": tile, "ragged": units % lanes > 0}, width, by_panel


def _launch(
    b: Builder, kernel: Any, views: Sequence[Any], steps: View, state: View, width: int, **constants: Any
) -> None:
    (_, batch, units), gates = state.shape, GATES[constants["mode"]]
    grid, work = (ceil_div(units, width), ceil_div(batch, _TASK_ROWS)), (batch + 3) * gates * units * units // 8
    b.launch(kernel, *views, steps, 0, grid=grid, work=work, turns=steps.shape[0] - 1, **constants)


@time_loop.tuned("cpu")
def _(b: Builder, *operands: Any, mode: str, keeps: bool) -> None:
    out, state, previous, kept, driven, first, weight, bias, steps = operands
    (constants, width, by_panel), units = _tiling(b, mode, first, kept), out.shape[1]
    weights = in_panels(b.deriving(weight), weight.split(0, GATES[mode], units).permuted((0, 2, 1)), width)
    views = [*(_packed(b, x) for x in (out, state, previous)), by_panel if keeps else None, _packed(b, driven)]
    copy(b, first, state)
    _launch(b, recurrent_step_kernel, [*views, weights, bias and _packed(b, bias)], steps, state, width, **constants)


@time_loop_gradient.tuned("cpu")
def _(b: Builder, *operands: Any, mode: str) -> None:
    to_driven, to_recalled, to_first, incoming, to_last, kept, weight, steps = operands
    constants, width, by_panel = _tiling(b, mode, to_first, kept)
    views = [_packed(b, x) for x in (to_driven, to_recalled if mode == "GRU" else to_driven, to_first)]
    views += [incoming and incoming.with_fixed_stride(), by_panel, in_panels(b, weight, width)]
    copy(b, to_last, to_first)
    _launch(b, recurrent_gradient_kernel, views, steps, to_first, width, **constants)


time_loop.packs = True
