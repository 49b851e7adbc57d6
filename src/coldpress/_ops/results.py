"""The named tuples that ops return. `coldpress.return_types` makes them public."""

from __future__ import annotations

import collections
from typing import Any

RESULT_TYPES: dict[str, Any] = {}


def _result_type(name: str, fields: str) -> Any:
    class Result(collections.namedtuple(name, fields)):  # type: ignore[misc]
        __slots__ = ()

        def __new__(cls, *items: Any) -> Any:
            """PyTorch's types take one sequence, and code that rebuilds any named tuple passes the items."""
            return super().__new__(cls, *(items[0] if len(items) == 1 else items))

        def __repr__(self) -> str:
            items = ",\n".join(f"{field}={item!r}" for field, item in self._asdict().items())
            return f"coldpress.return_types.{name}(\n{items})"

    Result.__name__, Result.__qualname__, Result.__module__ = name, name, "coldpress.return_types"
    return Result


for _fields, _names in {
    "values indices": "cummax cummin kthvalue max median min mode nanmedian sort topk",
    "min max": "aminmax",
    "mantissa exponent": "frexp",
    "hist bin_edges": "histogram histogramdd",
    "a tau": "geqrf",
    "L info": "linalg_cholesky_ex",
    "eigenvalues eigenvectors": "linalg_eig linalg_eigh",
    "inverse info": "linalg_inv_ex",
    "LD pivots": "linalg_ldl_factor",
    "LD pivots info": "linalg_ldl_factor_ex",
    "solution residuals rank singular_values": "linalg_lstsq",
    "P L U": "linalg_lu lu_unpack",
    "LU pivots": "linalg_lu_factor",
    "LU pivots info": "linalg_lu_factor_ex",
    "Q R": "linalg_qr qr",
    "sign logabsdet": "linalg_slogdet slogdet",
    "result info": "linalg_solve_ex",
    "U S Vh": "linalg_svd",
    "U S V": "svd",
    "solution cloned_coefficient": "triangular_solve",
}.items():
    RESULT_TYPES.update((name, _result_type(name, _fields)) for name in _names.split())


def named_result(op: str, *items: Any) -> Any:
    return RESULT_TYPES[op](items)
