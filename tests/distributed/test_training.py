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


def test_replicas_are_averaged_when_python_drops_assertions(tmp_path):
    (script := tmp_path / "grid.py").write_text("""import coldpress as T, coldpress.distributed as dist
from coldpress.distributed.fsdp import fully_shard
model = fully_shard(T.nn.Linear(1, 1), mesh=dist.init_device_mesh("cpu", (2, 1)))
model(T.full((1, 1), 2.0 * dist.get_rank())).sum().backward()
print(model.weight.grad.item())
""")
    job = ranks.launch("-n", 2, script, env={"PYTHONOPTIMIZE": "1"})
    assert sorted(job.stdout.splitlines()) == ["[0] 1.0", "[1] 1.0"], job.stderr
