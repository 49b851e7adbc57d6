"""Neural-network layers. Names, parameter shapes and default initialisation are PyTorch's."""

from . import functional, init
from ._layers.containers import *
from ._layers.convolution import *
from ._layers.linear import *
from ._layers.losses import *
from ._layers.normalization import *
from ._layers.pooling import *
from ._layers.stateless import *
from ._module import Module
from .parameter import Parameter
