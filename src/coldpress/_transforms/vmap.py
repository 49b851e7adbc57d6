"""`vmap`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._base import trees
from .._core.random import default_generator
from .._core.tensor import Tensor
from .._ops.joining import cat
from .batching import Level


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that runs `func` for every example at once.

    `in_dims` says along which dimension each argument's examples lie (None: it is shared), and `out_dims` where each
    result's go. `randomness` is "error", "same" or "different". `chunk_size` bounds the examples in memory at a time.
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f"vmap: randomness must be 'error', 'different' or 'same', not {randomness!r}")
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: chunk_size must be None or greater than 0, not {chunk_size}")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        inputs, dims = trees.leaves(args), trees.spread(in_dims, args)
        if dims is None:
            raise ValueError(f"vmap: in_dims {in_dims} does not have the structure of the {len(args)} arguments")
        size = _batch_size(inputs, dims)
        wholes = [x if dim is None else x.movedim(dim, 0) if dim else x for x, dim in zip(inputs, dims)]

        def run(start: int, count: int) -> Any:
            level = Level(count, randomness)
            parts = [
                x if dim is None else level.wrap_input(x if count == size else x[start : start + count])
                for x, dim in zip(wholes, dims)
            ]
            with level:
                result = func(*trees.rebuilt(args, parts), **kwargs)
            return trees.rebuilt(result, [_unwrapped(level, *pair) for pair in _with_out_dims(result, out_dims)])

        if chunk_size is None or chunk_size >= size:
            return run(0, size)
        chunks = _in_chunks(run, size, chunk_size, randomness)
        places = [dim for _, dim in _with_out_dims(chunks[0], out_dims)]
        columns = zip(*map(trees.leaves, chunks))
        return trees.rebuilt(
            chunks[0], [parts[0] if dim is None else cat(parts, dim) for parts, dim in zip(columns, places)]
        )

    return functools.wraps(func, updated=())(mapped)


def _in_chunks(run: Callable[[int, int], Any], size: int, chunk_size: int, randomness: str) -> list[Any]:
    state, chunks = default_generator._position(), []
    for start in range(0, size, chunk_size):
        if randomness == "same":
            default_generator._move_to(state)
        chunks.append(run(start, min(chunk_size, size - start)))
    return chunks


def _batch_size(inputs: Sequence[Any], dims: Sequence[Any]) -> int:
    sizes = []
    for x, dim in zip(inputs, dims):
        if dim is None:
            continue
        if not isinstance(dim, int) or not isinstance(x, Tensor):
            raise ValueError(f"vmap: got in_dim={dim!r} for a {type(x).__name__}; use None for what is not mapped over")
        if not -x.ndim <= dim < x.ndim:
            raise ValueError(f"vmap: got in_dim={dim} for a tensor of shape {tuple(x.shape)}")
        sizes.append(x.shape[dim])
    if not sizes:
        raise ValueError("vmap: at least one argument must be a tensor that is mapped over")
    if len(set(sizes)) > 1:
        raise ValueError(f"vmap: Expected all tensors to have the same size in the mapped dimension, got sizes {sizes}")
    return sizes[0]


def _with_out_dims(result: Any, out_dims: Any) -> list[tuple[Any, Any]]:
    dims = trees.spread(out_dims, (result,) if isinstance(result, Tensor) and isinstance(out_dims, tuple) else result)
    if dims is None:
        raise ValueError(f"vmap: out_dims {out_dims} does not have the structure of the function's result")
    return list(zip(trees.leaves(result), dims))


def _unwrapped(level: Level, x: Any, dim: int | None) -> Any:
    if dim is None:
        if level.batch_of(x):
            raise ValueError("vmap: a result with out_dims=None differs between examples")
        return x
    if not isinstance(x, Tensor):
        raise ValueError(f"vmap: the function must only return tensors, not {type(x).__name__}; or use out_dims=None")
    return level.unwrap(x).movedim(0, dim) if dim else level.unwrap(x)
