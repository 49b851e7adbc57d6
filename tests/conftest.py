import os
import tempfile
from pathlib import Path

# Tests never touch the user's cache. This one lasts between runs, since compiling is most of their time.
os.environ.setdefault("COLDPRESS_CACHE_DIR", str(Path(tempfile.gettempdir(), f"coldpress-tests-{os.getuid()}")))

import pytest
import torch
from support import canaries, targets

import coldpress
from coldpress._compiler import history

torch.set_num_threads(1)
history.VERIFY_EACH_PASS, history.USES_DISK = True, False  # so that no test depends on an earlier run's plans


@pytest.fixture(autouse=True)
def seeded():
    coldpress.manual_seed(0)


@pytest.fixture
def guarded(monkeypatch):
    """Canaries round every buffer, checked when the test ends."""
    buffers = canaries.install(monkeypatch)
    yield
    canaries.verify(buffers)


@pytest.fixture(params=targets.NAMES)
def each_target(request):
    with targets.using(request.param):
        yield request.param


@pytest.fixture
def planned(monkeypatch):
    """Plans are made at first sight. Returns the counts of flushes, plans, plan runs and replays."""
    monkeypatch.setattr(history, "REPLAYS_BEFORE_PLANNING", 0)
    history.counts.clear()
    return history.counts


@pytest.fixture
def threads():
    """`set_num_threads`, undone when the test ends."""
    before = coldpress.get_num_threads()
    yield coldpress.set_num_threads
    coldpress.set_num_threads(before)


@pytest.fixture
def shared():
    """Finds a file among the outside data, which lives beside the checkout."""

    def find(name):
        path = Path(__file__).resolve().parents[2] / "shared" / name
        if not path.exists():
            pytest.skip(f"{path} is not here")
        return path

    return find
