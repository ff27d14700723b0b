import builtins

import pytest


class Clock:
    """Stands in for the clock that shortening reads. Only a reading, or `spend` in a cell, moves it."""

    def __init__(self):
        self.now, self.spent = 0.0, []

    def read(self):
        self.now += 0.001
        return self.now

    def spend(self, seconds, label=None):
        self.now += seconds
        self.spent.append(label)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("autograd_magic.trials.perf_counter", clock.read)
    # Among the builtins it is out of the dry run's reach, which would wind it back.
    monkeypatch.setattr(builtins, "spend", clock.spend, raising=False)
    return clock
