import json

import pytest
from support.commands import command

import coldpress
from coldpress._bench import contenders, measuring


def bench(*arguments):
    return command("bench", *arguments)


def test_a_workload_is_timed_against_an_installed_peer():
    result = bench("TRAIN_MLP", "--peers", "torch,", "--rounds", "1")
    assert result.exit_code == 0 and "x the fastest peer" in result.output and "Geometric mean, eager" in result.output


def test_a_contender_that_fails_is_reported_with_its_last_words(monkeypatch):
    monkeypatch.setitem(measuring.WORKLOADS, "train_unknown_there", None)
    result = bench("train_unknown_there", "--peers", "", "--json")
    found = json.loads(result.stdout)["train_unknown_there"]
    assert result.exit_code == 1 and "KeyError" in found["coldpress"]["error"] and not measuring.ratios(found)


def test_mistakes_are_named(monkeypatch):
    assert "train_gru" in bench("--list").output and "--list prints" in bench("train_nothing").output
    assert "not one of" in bench("--peers", "caffe").output
    monkeypatch.setitem(measuring.PEERS, "jax", ("no_such_package",))
    assert "pip install no_such_package" in bench("--peers", "jax").output


@pytest.mark.full
@pytest.mark.parametrize("workload", measuring.OTHERS)
def test_the_other_workloads_give_pytorchs_answers(workload):
    ours, theirs = (contenders.framework_step(workload, name) for name in ("coldpress-compile", "torch"))
    try:
        for _ in range(3):
            assert ours() == pytest.approx(
                expected := theirs(), abs=1e-4 * abs(coldpress.tensor(expected)).max().item()
            )
    finally:
        coldpress.set_flush_denormal(False)
        pytest.importorskip("torch").set_flush_denormal(False)
