import pytest


def seeds(quick, in_all):
    """For `parametrize`: the first few run in `make test`, and the rest in `make test-full`."""
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(quick, in_all))]
