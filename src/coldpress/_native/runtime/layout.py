"""What the exporter and the runtime agree on. The statuses, types and tensor are those of `bindings/coldpress.h`."""

from __future__ import annotations

import enum
from typing import Any

INTERFACE_VERSION = 1
OK, ARGUMENT, TYPE, SHAPE, INDEX, FAILED, BAD_WEIGHTS, NO_MEMORY, NOT_RESERVED, BUSY, PROCESSOR = range(11)
DTYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9, "float16": 10,
    "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16,
}  # fmt: skip
MAX_RANK = 8
DTYPE, RANK, SHAPE_WORD, BYTES, DATA, TENSOR_WORDS = 0, 1, 2, 10, 11, 12
CULPRIT, LIMIT = "\x01", "\x02"  # in a message, where its two numbers go

WEIGHTS_MAGIC, WEIGHTS_VERSION, WEIGHTS_HEADER_BYTES = b"COLDWGHT", 1, 64
IMAGE_SYMBOL, WEIGHTS_SYMBOL = "coldpress_image", "coldpress_weights"
KERNELS_SYMBOL, STATE_SYMBOL = "coldpress_kernels", "coldpress_state"
FEATURE_WORDS = 6  # of cpuid: ecx of leaf 1, ebx and ecx of 7, eax of 7.1, ecx of 0x80000001; and then XCR0

# The machine's first registers. The words of each input's tensor follow, and then those of each output's.
ZERO, ARENA, WEIGHTS, KEPT, NEEDED, _TENSORS = range(6)


def tensor_register(number: Any, word: Any = 0) -> Any:
    return _TENSORS + TENSOR_WORDS * number + word


class Op(enum.IntEnum):
    """An instruction is 32-bit words: one of these, and operands that are registers unless said otherwise."""

    # (result, a, b). ADD and MULTIPLY saturate, and a division by zero gives zero; SUM is for addresses.
    ADD, MULTIPLY, DIVIDE, REMAINDER, MIN, MAX, LESS, EQUAL, SUM = range(9)
    TO_REAL, REAL_ADD, REAL_MULTIPLY, REAL_DIVIDE, REAL_ROOT = range(9, 14)
    LOAD, LOAD_FLAG = 14, 15  # a word or a byte, from the address a + b
    JUMP_UNLESS = 16  # (condition, an address in the code)
    REQUIRE = 17  # (condition, culprit, limit, a status, a text)
    CALL = 18  # (an address in the code, a text that says where, a count, and that many of (result, a, b) to SUM)
    RETURN = 19
    LAUNCH = 20  # (a kernel, tasks, threads, whether in bulk, turns, a status, a text, a count, and that many (a, b))
    STOP = 21


class Image(enum.IntEnum):
    """Its first words. TENSORS, DESCRIPTION and EDITIONS are offsets in bytes, as is a tensor's DATA, of its name."""

    INPUTS, OUTPUTS, TENSORS, DESCRIPTION, EDITION_COUNT, EDITIONS = range(6)
    IS_EMBEDDED, WEIGHT_BYTES, CHECKSUM, WORDS = range(6, 10)


class Edition(enum.IntEnum):
    """The model for one kind of processor. NAME, CODE and REGISTERS are offsets in bytes."""

    NAME, CODE, MEASURING, REGISTERS, REGISTER_COUNT, MOST_ARGUMENTS, SCRATCH_BYTES, KEPT_BYTES = range(8)
    LEAST_ARENA, MOST_ARENA, FEATURES = range(8, 11)
    WORDS = FEATURES + FEATURE_WORDS


class State(enum.IntEnum):
    """A library's only global variables."""

    LOCK, SHARED, ERROR, WORDS = range(4)


class Shared(enum.IntEnum):
    """Weights, and what is prepared from them. Instances share these, unless they were given the caller's memory."""

    USERS, EDITION, WEIGHTS, MAPPING, KEPT, WORDS = range(6)


class Model(enum.IntEnum):
    """An instance. One allocation holds this, its message, registers, arguments, pool and scratch."""

    MAGIC, IN_USE, PROCESS, EDITION, SHARED, ARENA, ARENA_BYTES, STATUS, REGISTERS, ARGUMENTS, POOL, SCRATCH = range(12)
    WAS_BUSY, MESSAGE = range(12, 14)
    WORDS = MESSAGE + 80
