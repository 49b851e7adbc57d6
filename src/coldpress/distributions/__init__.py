"""Probability distributions, with draws, densities and divergences that gradients flow through."""

import re as _re

from .._base.paths import add_module_path as _add_module_path
from . import constraint_registry, constraints, kl, transforms, utils
from ._base import Distribution, ExponentialFamily
from ._choices import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
)
from ._composed import Independent, LogNormal, MixtureSameFamily, TransformedDistribution
from ._counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from ._gamma_family import Beta, Chi2, Dirichlet, Exponential, Gamma, InverseGamma, Pareto, StudentT, Weibull
from ._location_scale import Cauchy, Gumbel, HalfCauchy, HalfNormal, Laplace, Normal, Uniform
from ._multivariate import LowRankMultivariateNormal, MultivariateNormal
from .constraint_registry import biject_to, transform_to
from .kl import kl_divergence, register_kl
from .transforms import *

# PyTorch has a module for each, from which programs import it: `distributions.multivariate_normal`.
_IRREGULAR_PATHS = {
    "ExponentialFamily": "exp_family",
    "StudentT": "studentT",
    "RelaxedOneHotCategorical": "relaxed_categorical",
    "LowRankMultivariateNormal": "lowrank_multivariate_normal",
    "OneHotCategoricalStraightThrough": "one_hot_categorical",
}
for _name, _kind in list(globals().items()):
    if isinstance(_kind, type) and issubclass(_kind, Distribution):
        _path = _IRREGULAR_PATHS.get(_name) or _re.sub(r"\B([A-Z])", r"_\1", _name).lower()
        _add_module_path(__name__, _path, **{_name: _kind})
