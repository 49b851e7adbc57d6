"""Each target's library, linked into a C program and run."""

import pytest
from support.c_runner import RunError, run_compiled
from support.libraries import assert_agree

import coldpress as T
from coldpress import nn


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.mix = nn.Embedding(50, 40), nn.Linear(40, 64)

    def forward(self, tokens):
        states = self.mix(self.words(tokens)).tanh()
        return states, tokens > 9


def export_small(path, target=None, **options):
    model = Small().eval().requires_grad_(False)
    T.export(model, T.randint(50, (5,)), path, target, ({0: "batch"},), **options)
    return model


def assert_runs(path, model, **options):
    cases = [[T.randint(50, (rows,))] for rows in (1, 5, 3000)]
    results = run_compiled(path, cases, threads=3, **options)
    assert_agree([list(map(T.from_numpy, each)) for each in results], [model(*each) for each in cases])
    return results


@pytest.mark.parametrize("name", ["model.so", "model.a"])
@pytest.mark.parametrize("target", ["host", "aarch64"])
def test_a_c_program_agrees_with_eager_mode(target, name, tmp_path):
    model = export_small(tmp_path / name, target, side_file=name.endswith(".a"), prefix="mine")
    assert_runs(tmp_path / name, model, arm=target == "aarch64")
    with pytest.raises(RunError, match=r"index 50 is out of bounds.*status 4"):
        run_compiled(tmp_path / name, [[T.tensor([3, 50])]], arm=target == "aarch64")
