"""The named tuples that ops such as `sort`, `max` and `linalg.svd` return, each under its op's name."""

from ._ops.results import RESULT_TYPES as _RESULT_TYPES

globals().update(_RESULT_TYPES)
