"""Optimizers and learning-rate schedules. Their settings and state dicts are PyTorch's."""

from . import lr_scheduler, optimizer, swa_utils
from ._adaptive import Adadelta, Adagrad, RMSprop, Rprop
from ._lbfgs import LBFGS
from ._matrix import Adafactor, Muon
from .adam import Adam, Adamax, NAdam, RAdam, SparseAdam
from .adamw import AdamW
from .optimizer import Optimizer
from .sgd import ASGD, SGD

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Muon", "NAdam", "Optimizer",
    "RAdam", "RMSprop", "Rprop", "SparseAdam", "lr_scheduler", "swa_utils",
]  # fmt: skip
