"""Watch mode does no harm, whatever happens."""

import gc
import importlib
import warnings
import weakref

import pytest
import torch
from IPython.core.error import UsageError
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from autograd_magic.live import idle, passes, postmortem
from tests.shells import LINEAR_MODEL

ENGINE = torch.autograd._engine_run_backward
TRAIN = """for _ in range(4):
    opt.zero_grad()
    loss = (model(x) - y).square().mean()
    loss.backward()
    opt.step()"""
FAULTY = "total = 0\nfor _ in range(3):\n    total = total + model(x).sum()\n    total.backward()"


@pytest.fixture
def session(session):
    session.run(LINEAR_MODEL, "%autograd_watch on")
    return session


def test_the_note_follows_the_error_and_its_advice_works(session, capsys):
    assert "second time" in str(session.error_of(FAULTY))
    error, note = capsys.readouterr().out.split("autograd_watch  ")
    assert "RuntimeError" in error
    assert note.startswith("total carries the graph of one iteration into the next")
    assert "In [5], line 3   total = total + model(x).sum()" in note
    assert "run %autograd_check 5 in a new cell" in note
    session.run("%autograd_check 5 -o report")
    assert session["report"].repair.verified
    assert "autograd_watch" not in capsys.readouterr().out


def test_on_and_off(session, capsys):
    session.run("%autograd_watch", "%autograd_watch off  # enough", "%autograd_watch")
    assert capsys.readouterr().out == "Watch mode is on.\nWatch mode is off.\n"
    session.error_of(FAULTY)
    assert "autograd_watch" not in capsys.readouterr().out
    session.error_of(f"%autograd_watch on\n{FAULTY}")
    assert "total carries" in capsys.readouterr().out
    assert isinstance(session.error_of("%autograd_watch maybe"), UsageError)


def test_it_works_in_the_cell_that_loads_it(session, capsys):
    session.run("%unload_ext autograd_magic")
    session.error_of(f"%load_ext autograd_magic\n%autograd_watch on\n{FAULTY}")
    assert "In [6], line 5" in capsys.readouterr().out


@pytest.mark.parametrize("ending", ["pass", "1 / 0", "%autograd_watch off", "%unload_ext autograd_magic"])
def test_torch_is_as_it_was_between_cells(session, ending):
    session.error_of(f"{TRAIN}\n{ending}")
    assert torch.autograd._engine_run_backward is ENGINE


@pytest.mark.parametrize("ending", ["%autograd_watch off", "%unload_ext autograd_magic"])
def test_no_hook_on_optimizers_outlasts_it(session, ending):
    session.run(TRAIN, "%autograd_watch on", TRAIN)
    assert len(_global_optimizer_pre_hooks) == len(_global_optimizer_post_hooks) == 1
    session.run(ending)
    assert not _global_optimizer_pre_hooks
    assert not _global_optimizer_post_hooks


def test_a_missing_graph_gets_a_note_that_offers_the_check(session, capsys):
    session.error_of("loss = model(x).detach().sum()\nloss.backward()")
    note = capsys.readouterr().out.split("autograd_watch  ")[1]
    assert note.startswith("loss has no graph")
    assert "To find the line at fault, and try fixes, run %autograd_check 5 in a new cell" in note


def test_an_idle_optimizer_is_not_kept_alive(session, capsys):
    gc.disable()
    try:
        session.run("for _ in range(6):\n    model(x)\n    opt.step()")
        assert "opt keeps stepping" in capsys.readouterr().out
        references = [weakref.ref(session[name]) for name in ("opt", "model[0].weight")]
        session.run("del opt, model")
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_a_fault_of_its_own_does_not_stop_a_step(session, monkeypatch):
    monkeypatch.setattr(idle.steps, "parameters_of", lambda _: 1 / 0)
    before = session["model[0].weight.tolist()"]
    session.run(TRAIN)
    assert session["model[0].weight.tolist()"] != before


def test_results_are_the_same(session):
    def learnt():
        session.run("torch.manual_seed(1);", LINEAR_MODEL, TRAIN)
        session.error_of(FAULTY)
        session.run(TRAIN)
        return [p.tolist() for p in session["model"].parameters()], torch.rand(1).item()

    watched = learnt()
    session.run("%autograd_watch off")
    assert learnt() == watched


def test_no_tensor_is_kept_alive_even_until_a_collection(session):
    gc.disable()
    try:
        session.run("data = torch.ones(5, 3)\nkept = model(data)\nkept.sum().backward(retain_graph=True)")
        session.error_of(FAULTY)
        session.run("%autograd_tensors")
        references = [weakref.ref(session[name]) for name in ("data", "kept")]
        session.run("del data, kept")
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_other_errors_get_no_note(session, capsys):
    session.error_of("torch.ones(2) @ torch.ones(3)")
    session.error_of("def broken(:")
    printed = capsys.readouterr()
    assert "autograd_watch" not in printed.out + printed.err


def test_a_fault_of_its_own_costs_one_line(session, monkeypatch, capsys):
    def fail(*_):
        raise ValueError("ours")

    monkeypatch.setattr(passes, "_births", fail)
    monkeypatch.setattr(postmortem, "examine", fail)
    session.run(TRAIN)
    for _ in range(2):
        assert "second time" in str(session.error_of(FAULTY))
    assert capsys.readouterr().err.count("\n") == 1


# The compiler takes its globals out of namespaces that earlier tests have already cleared.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("update", ["pass", "opt.step()"])
def test_a_compiled_step_compiles_the_same_graphs(session, update):
    cell = f"""
        graphs = []
        def step():
            model(x).sum().backward()
            {update}
            return x.sin()
        torch.compiler.reset()
        compiled = torch.compile(step, backend=lambda graph, _: graphs.append(graph.code) or graph.forward)
        for _ in range(3):
            compiled()
    """

    def compiled():
        frames = importlib.import_module("torch._dynamo.utils").counters["frames"]
        frames.clear()
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            session.run(cell, "compiled();")
        return session["graphs"], frames["total"]

    watched_graphs, watched_frames = compiled()
    session.run("%autograd_watch off")
    graphs, frames = compiled()
    assert watched_graphs == graphs
    assert watched_frames <= frames
    torch.compiler.reset()
