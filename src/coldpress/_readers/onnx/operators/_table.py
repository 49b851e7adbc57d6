"""The table that the files here fill."""

from __future__ import annotations

from ...table import Operators

# Random numbers come from our own generator, and statistics and softmaxes are always summed in at least float32.
OPERATORS = Operators(ignored=["opset", "consumed_inputs", "seed", "stash_type", "softmax_precision", "is_test"])
operator = OPERATORS.add
