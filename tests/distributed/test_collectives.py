"""The cases of `programs/collectives.py`."""

import pytest
from support import ranks


@pytest.mark.parametrize("size", [3, *(pytest.param(size, marks=pytest.mark.full) for size in (2, 4))])
def test_collectives(size):
    assert max(ranks.results("collectives.py", size)["waiting_does_not_spin"]) < 0.25
