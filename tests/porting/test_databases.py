"""PyTorch's own operator samples, and the edge cases, through the runners that live beside the checkout."""

import re
import subprocess
import sys

import pytest


def succeeds(*command):
    finished = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


# Entries in which no right answer can agree with the runner.
UNMATCHABLE = {
    "native_layer_norm": "the gradient for one element is zero, and PyTorch's is rounding noise",
    "nn.functional.layer_norm": "the same",
    "nn.functional.fractional_max_pool3d": "it is random, but PyTorch's two seeds happen to choose the same windows",
}


@pytest.mark.full
@pytest.mark.parametrize("options", [(), ("--compiled",)], ids=["eager", "compiled"])
def test_operator_database(shared, options):
    finished = subprocess.run([sys.executable, shared("cases/opinfo.py"), *options], capture_output=True, text=True)
    counts = re.search(r"^(\d+) of (\d+) pass", finished.stdout, re.M)
    assert counts and int(counts[1]) >= 0.9 * int(counts[2]), finished.stdout + finished.stderr
    assert set(re.findall(r"^(?:wrong|error) +(\S+):", finished.stdout, re.M)) <= UNMATCHABLE.keys(), finished.stdout


def test_edge_cases(shared):
    succeeds(shared("cases/run_edge_cases.py"))
