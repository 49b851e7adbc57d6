"""The cases of `programs/training.py`. Each test is one job, so that parallel test runs do not repeat it."""

import pytest
from support import ranks


@pytest.mark.parametrize("size", [4, *(pytest.param(size, marks=pytest.mark.full) for size in (2, 3))])
def test_ranks_train_as_one_process_does(size):
    for case in ranks.cases_of("training.py"):
        results = ranks.outcome("training.py", size, case)
        if case.startswith("same"):
            assert max(result["difference"] for result in results) < 1e-9, case
            assert len({result["digest"] for result in results}) == 1, case
    shares = ranks.outcome("training.py", size, "memory")
    assert max(map(max, shares)) < 1 / size + 0.02
