"""What a model file may ask of us. Each limit is well above real use."""

from __future__ import annotations

from .._formats.errors import InputError

MAX_NODES = 1_000_000  # with each sub-graph counted wherever it is used
MAX_NESTING = 32  # of sub-graphs and functions
MAX_RANK = 32
MAX_TEXT_BYTES = 256 << 20  # of a description in JSON or protobuf text
MAX_FILLED_BYTES = 1 << 30  # of a tensor that a file declares but does not store, such as one of zeros
MAX_HOST_ELEMENTS = 64  # an integer weight up to this size is taken for shape arithmetic
MAX_LOOP_TURNS = 1_000_000


def within(count: int, limit: int, what: str) -> int:
    """`count`, if it is from 0 to `limit`."""
    if not 0 <= count <= limit:
        raise InputError(f"{what} is {count:,}, but it must be from 0 to {limit:,}")
    return count
