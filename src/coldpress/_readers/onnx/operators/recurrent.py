"""Recurrent layers. The usual forms run on our own recurrence, and any other step by step."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import coldpress as cp

from ...._core.tensor import Tensor
from ....nn import functional as F
from ...graph import Node
from ...layers import recurrent, reorder_gates
from ...table import Frozen, only
from ._table import operator

State = tuple[Tensor, ...]
# Each function, and the defaults of its alpha and beta if it has them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (cp.relu, ()), "tanh": (cp.tanh, ()), "sigmoid": (cp.sigmoid, ()), "softsign": (F.softsign, ()),
    "softplus": (F.softplus, ()), "leakyrelu": (F.leaky_relu, (0.01,)), "elu": (F.elu, (1.0,)),
    "thresholdedrelu": (lambda x, alpha: F.threshold(x, alpha, 0.0), (1.0,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
}  # fmt: skip
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
# Where our gates are among ONNX's, which are input, output, forget, candidate; and update, reset, candidate.
_ORDERS = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 2, 3, 1)}


def _check(node: Node) -> str:
    unknown = [name for name in node.attributes.get("activations", ()) if name.lower() not in _ACTIVATIONS]
    return ", ".join(unknown) or only(direction=["forward", "reverse", "bidirectional"], layout=[0, 1])(node)


def _activation(name: str, supplies: tuple[Iterator[float], ...]) -> Callable[[Tensor], Tensor]:
    function, defaults = _ACTIVATIONS[name]
    settings = [next(supply, default) for supply, default in zip(supplies, defaults)]
    return lambda x: function(x, *settings)


def _cell(
    kind: str, functions: list[Any], weight: Tensor, bias: Tensor | None, peepholes: Tensor | None, node: Node
) -> Callable[[Tensor, State], State]:
    """One step as the standard writes it, from the input's share of the gates."""
    clip, size = node.attributes.get("clip"), weight.shape[1]
    f, g, *_ = [lambda x, each=each: each(x if clip is None else x.clamp(-clip, clip)) for each in functions * 2]

    def rnn(driven: Tensor, state: State) -> State:
        return (f(driven + F.linear(state[0], weight, bias)),)

    def gru(driven: Tensor, state: State) -> State:
        recalled = F.linear(state[0], weight, bias)
        update, reset = f(driven[:, : 2 * size] + recalled[:, : 2 * size]).chunk(2, 1)
        if node.attributes.get("linear_before_reset"):
            past = reset * recalled[:, 2 * size :]
        else:
            past = F.linear(reset * state[0], weight[2 * size :], None if bias is None else bias[2 * size :])
        return (g(driven[:, 2 * size :] + past).lerp(state[0], update),)

    def lstm(driven: Tensor, state: State) -> State:
        admit, emit, keep, candidate = (driven + F.linear(state[0], weight, bias)).chunk(4, 1)
        to_admit, to_emit, to_keep = (0, 0, 0) if peepholes is None else peepholes.chunk(3)
        admit = f(admit + to_admit * state[1])
        keep = 1 - admit if node.attributes.get("input_forget") else f(keep + to_keep * state[1])
        cell = keep * state[1] + admit * g(candidate)
        return f(emit + to_emit * cell) * functions[2](cell), cell

    return {"RNN": rnn, "GRU": gru, "LSTM": lstm}[kind]


def _sweep(cell: Any, driven: Tensor, state: State, lengths: Tensor | None, reverse: bool) -> State:
    outputs = []
    for step in reversed(range(len(driven))) if reverse else range(len(driven)):
        advanced = cell(driven[step], state)
        if lengths is None:
            state = advanced
            outputs.append(advanced[0])
        else:
            active = lengths[:, None] > step
            state = tuple(new.where(active, old) for new, old in zip(advanced, state))
            outputs.append(advanced[0].where(active, 0.0))
    return cp.stack(outputs[::-1] if reverse else outputs), *state


@operator("RNN", "GRU", "LSTM", check=_check)
def _recur(
    x: Tensor,
    weights_in: Tensor,
    weights_back: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Frozen | None = None,
    cell: Frozen | None = None,
    peepholes: Tensor | None = None,
    *,
    node: Node,
    activations: list[str] | None = None,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> State:
    kind, count = node.operator, len(_USUAL[node.operator])
    if layout:
        x, hidden, cell = (None if each is None else each.transpose(0, 1) for each in (x, hidden, cell))  # type: ignore[assignment]
    names = [name.lower() for name in activations or _USUAL[kind] * 2]
    supplies = iter(activation_alpha or ()), iter(activation_beta or ())
    is_plain = clip is None and peepholes is None and not input_forget and (kind != "GRU" or linear_before_reset)
    swept = []
    for way, reverse in enumerate({"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]):
        own, pair = names[way * count :][:count], (None, None) if biases is None else biases[way].chunk(2)
        given = [None if each is None else each[way] for each in (hidden, cell)]
        if is_plain and own in (_USUAL[kind], ["relu"]):
            tensors: list[Any] = [weights_in[way], weights_back[way], *pair]
            ours: list[Any] = [None if each is None else reorder_gates(each, _ORDERS[kind]) for each in tensors]
            mode = f"RNN_{own[0].upper()}" if kind == "RNN" else kind
            weight_ih, weight_hh, bias_ih, bias_hh = ours
            swept.append(
                recurrent(mode, x, weight_ih, weight_hh, bias_ih, bias_hh, given[0], given[1], lengths, reverse)
            )
            continue
        functions = [_activation(name, supplies) for name in own]
        step = _cell(kind, functions, weights_back[way], pair[1], None if peepholes is None else peepholes[way], node)
        zeros = x.new_zeros(x.shape[1], weights_back.shape[2])
        state = tuple(zeros if each is None else each for each in given[: 1 + (kind == "LSTM")])
        swept.append(_sweep(step, F.linear(x, weights_in[way], pair[0]), state, lengths, reverse))
    outputs, *last = zip(*swept)
    joined = cp.stack(outputs, 1)
    return joined.permute(2, 0, 1, 3) if layout else joined, *(cp.stack(parts, layout) for parts in last)
