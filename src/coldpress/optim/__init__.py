"""Optimizers and learning-rate schedules. Their settings and state dicts are PyTorch's."""

from . import lr_scheduler, optimizer, swa_utils
from ._adam import Adam, Adamax, AdamW, NAdam, RAdam, SparseAdam
from ._adaptive import Adadelta, Adagrad, RMSprop, Rprop
from ._lbfgs import LBFGS
from ._matrix import Adafactor, Muon
from ._sgd import ASGD, SGD
from .optimizer import Optimizer

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Muon", "NAdam", "Optimizer",
    "RAdam", "RMSprop", "Rprop", "SparseAdam", "lr_scheduler", "swa_utils",
]  # fmt: skip
