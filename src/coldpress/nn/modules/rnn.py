"""Recurrent layers, and their single steps."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from ..._base.sizes import Shape, integers
from ..._core.tensor import Tensor
from ..._ops.creation import empty
from ..._ops.expose import require_tensor
from ..._ops.recurrence import GATES, State, Weights, advance, recur
from .. import functional as F
from ..parameter import Parameter
from ..utils.rnn import PackedSequence
from ._function_layer import listed
from .linear import _fill_uniformly
from .module import Module

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]  # fmt: skip


def _mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"the nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    input_size: int
    hidden_size: int
    bias: bool

    def _add_weights(self, suffix: str, gates: int, inputs: int, projected: int, **options: Any) -> list[str]:
        rows = gates * self.hidden_size
        shapes: dict[str, Any] = {"weight_ih": (rows, inputs), "weight_hh": (rows, projected or self.hidden_size)}
        shapes |= {"bias_ih": rows, "bias_hh": rows} if self.bias else {}
        shapes |= {"weight_hr": (projected, self.hidden_size)} if projected else {}
        for name, shape in shapes.items():
            self.register_parameter(name + suffix, Parameter(empty(shape, **options)))
        return [name + suffix for name in shapes]

    def _weights(self, suffix: str) -> Weights:
        return Weights._make(getattr(self, name + suffix, None) for name in Weights._fields)

    def reset_parameters(self) -> None:
        _fill_uniformly(self.parameters(), self.hidden_size)

    def _state(self, input: Tensor, hx: Any, leading: Shape, sizes: Shape) -> State:
        """The given state or zeros, as a tuple: one tensor of (*leading, size) for each of `sizes`."""
        name, shapes = type(self).__name__, [(*leading, size) for size in sizes]
        if input.shape[-1] != self.input_size:
            raise RuntimeError(f"{name}: input {tuple(input.shape)} must end with input_size {self.input_size}")
        if hx is None:
            return tuple(input.new_zeros(shape) for shape in shapes)
        state = tuple(require_tensor(name, "hx", part) for part in (hx if len(sizes) > 1 else (hx,)))
        if (given := [tuple(part.shape) for part in state]) != shapes:
            raise RuntimeError(f"{name}: expected a hidden state of {shapes}, not {given}")
        return state


class RNNBase(_Recurrent):
    """Layers that step along (L, N, input_size), (L, input_size) or a `PackedSequence`.

    `forward` returns the last layer's hidden values at every step, and the final state, of which each part is
    (num_layers * directions, N, size).
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if mode not in GATES or isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise ValueError(f"{name}: mode {mode!r} is unknown, or dropout {dropout} is not between 0 and 1")
        if min(integers(name, "the sizes", (input_size, hidden_size, num_layers))) < 1:
            raise ValueError(
                f"{name}: the sizes and num_layers must be positive, not {input_size, hidden_size, num_layers}"
            )
        if proj_size and (mode != "LSTM" or not 0 < proj_size < hidden_size):
            raise ValueError(f"{name}: only an LSTM has a proj_size ({proj_size}), which is below hidden_size")
        if dropout and num_layers == 1:
            warnings.warn(f"{name}: dropout acts between layers, so with num_layers=1 it does nothing", stacklevel=3)
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._all_weights: list[list[str]] = []
        for layer, suffixes in enumerate(self._suffixes()):
            inputs = (proj_size or hidden_size) * len(suffixes) if layer else input_size
            self._all_weights += [
                self._add_weights(suffix, GATES[mode], inputs, proj_size, device=device, dtype=dtype)
                for suffix in suffixes
            ]
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _suffixes(self) -> list[list[str]]:
        directions = ("", "_reverse") if self.bidirectional else ("",)
        return [[f"_l{layer}{direction}" for direction in directions] for layer in range(self.num_layers)]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Does nothing, as in PyTorch on a CPU."""

    def _run(self, rows: Tensor, batch_sizes: Sequence[int], first: State) -> tuple[Tensor, State]:
        if not batch_sizes:
            raise RuntimeError(f"{type(self).__name__}: the sequence must have at least one step")
        layers = [[self._weights(suffix) for suffix in suffixes] for suffixes in self._suffixes()]
        return recur(self.mode, rows, batch_sizes, first, layers, self.dropout if self.training else 0.0)

    def _run_packed(self, input: PackedSequence, hx: Any, count: int, sizes: Shape) -> tuple[Any, State]:
        batch_sizes = input.batch_sizes.tolist()
        first = self._state(input.data, hx, (count, max(batch_sizes, default=0)), sizes)
        rows, last = self._run(input.data, batch_sizes, _reordered(first, input.sorted_indices))
        return input._replace(data=rows), _reordered(last, input.unsorted_indices)

    def _run_padded(self, input: Tensor, hx: Any, count: int, sizes: Shape) -> tuple[Any, State]:
        if require_tensor(type(self).__name__, "input", input).ndim not in (2, 3):
            raise ValueError(f"{type(self).__name__}: expected 2 or 3 dimensions, not shape {tuple(input.shape)}")
        if input.ndim == 2:
            first = self._state(input, hx, (count,), sizes)
            rows, last = self._run(input, [1] * len(input), tuple(part.unsqueeze(1) for part in first))
            return rows, tuple(part.squeeze(1) for part in last)
        x = input.transpose(0, 1) if self.batch_first else input
        steps, samples = x.shape[:2]
        rows, last = self._run(x.flatten(0, 1), [samples] * steps, self._state(input, hx, (count, samples), sizes))
        output = rows.unflatten(0, (steps, samples))
        return output.transpose(0, 1) if self.batch_first else output, last

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        sizes = (self.proj_size or self.hidden_size, self.hidden_size)[: 1 + (self.mode == "LSTM")]
        run = self._run_packed if isinstance(input, PackedSequence) else self._run_padded
        output, last = run(input, hx, len(self._all_weights), sizes)
        return output, last if len(last) > 1 else last[0]

    def extra_repr(self) -> str:
        usual = {"proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False, "dropout": 0}
        return listed(self, "*input_size *hidden_size", **usual, bidirectional=False)


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else tuple(part.index_select(1, order) for part in state)


class RNN(RNNBase):
    """Elman's network: `h = nonlinearity(W_ih x + b_ih + W_hh h + b_hh)`. The rest of the arguments are `RNNBase`'s."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory, whose state is `(h, c)`. Its weights stack the input, forget, cell and output gates."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class GRU(RNNBase):
    """Gated recurrent units. Their weights stack the reset, update and new gates."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)


class RNNCellBase(_Recurrent):
    """One step for (N, input_size) or (input_size,). `forward` returns the next state."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, num_chunks: int, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", num_chunks, input_size, 0, device=device, dtype=dtype)
        for name in () if bias else ("bias_ih", "bias_hh"):
            self.register_parameter(name, None)
        self.reset_parameters()

    def _step(self, mode: str, input: Tensor, hx: Any) -> State:
        if require_tensor(type(self).__name__, "input", input).ndim not in (1, 2):
            raise ValueError(f"{type(self).__name__}: expected 1 or 2 dimensions, not shape {tuple(input.shape)}")
        state = self._state(input, hx, input.shape[:-1], (self.hidden_size,) * (1 + (mode == "LSTM")))
        return advance(mode, F.linear(input, self.weight_ih, self.bias_ih), state, self._weights(""))

    def extra_repr(self) -> str:
        usual = {"nonlinearity": "tanh"} if hasattr(self, "nonlinearity") else {}
        return listed(self, "*input_size *hidden_size", bias=True, **usual)


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(_mode(self.nonlinearity), input, hx)[0]


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> State:
        return self._step("LSTM", input, hx)


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, hx)[0]
