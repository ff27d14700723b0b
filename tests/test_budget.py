import torch

from autograd_magic import check, trials
from autograd_magic.sandbox import Snapshot


def test_the_snapshot_comes_out_of_the_budget(monkeypatch):
    now, left = [0.0], []
    save, first = Snapshot.__enter__, trials.Trials.first

    def slow_save(snapshot):
        now[0] += 7
        return save(snapshot)

    def noting_first(self, *arguments):
        left.append(self.seconds_left)
        return first(self, *arguments)

    monkeypatch.setattr(trials, "perf_counter", lambda: now[0])
    monkeypatch.setattr(Snapshot, "__enter__", slow_save)
    monkeypatch.setattr(trials.Trials, "first", noting_first)
    report = check("w.exp().backward()", {"w": torch.ones(1, requires_grad=True)}, budget=10)
    assert (report.status, left) == ("clean", [3])
