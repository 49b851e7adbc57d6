"""PyTorch's own operator samples, and the edge cases, through the runners that live beside the checkout."""

import subprocess
import sys

import pytest


def succeeds(*command):
    finished = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.full
@pytest.mark.parametrize("options", [(), ("--compiled",)], ids=["eager", "compiled"])
def test_operator_database(shared, options):
    succeeds(shared("cases/opinfo.py"), *options)


def test_edge_cases(shared):
    succeeds(shared("cases/run_edge_cases.py"))
