"""The older home of `func.functional_call`."""

from ..._transforms.stateless import functional_call

__all__ = ["functional_call"]
