"""Tools for gradients, parameters and sequences."""

from . import parametrizations, parametrize, rnn, stateless
from .clip_grad import *
from .convert_parameters import *
from .fusion import *
from .init import *
from .spectral_norm import *
from .weight_norm import *
