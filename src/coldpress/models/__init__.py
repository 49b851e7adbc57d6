"""Ready-made networks."""

from ._lenet import LeNet

__all__ = ["LeNet"]
