import pytest

from coldpress._compiler import history


@pytest.fixture
def graphs(monkeypatch):
    """Plans keep their graphs. Returns the counts of flushes, plans, plan runs and replays."""
    monkeypatch.setattr(history.Plan, "shed", lambda plan: None)
    history.counts.clear()
    return history.counts
