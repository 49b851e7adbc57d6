"""The cases of `programs/training.py`. Each test is one job, so that parallel test runs do not repeat it."""

import pytest
from support import ranks


@pytest.mark.parametrize("size", [3, *(pytest.param(size, marks=pytest.mark.full) for size in (2, 4))])
def test_ranks_train_as_one_process_does(size):
    results = ranks.results("training.py", size)
    for case, verdicts in results.items():
        if case.startswith("same"):
            assert max(verdict["difference"] for verdict in verdicts) < 1e-9, case
            assert len({verdict["digest"] for verdict in verdicts}) == 1, case
    assert max(map(max, results["memory"])) < 1 / size + 0.02
