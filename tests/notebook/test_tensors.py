"""`%autograd_tensors`."""

import gc
import re

import pytest

from autograd_magic.live import heap
from autograd_magic.notebook import live_magics

WEIGHT = "weight = torch.ones(250, requires_grad=True)"
UNSURE = "No holder of a graph was found, but one may be out of the search's reach."


@pytest.fixture
def table(session, capsys, monkeypatch):
    monkeypatch.setattr(live_magics, "_CENSUS_SECONDS", 600)
    # What other tests have left is frozen, and so unseen. Here it does not count as missing.
    monkeypatch.setattr(heap, "_ALWAYS_FROZEN", gc.get_freeze_count())

    def run(*cells):
        session.run(*cells)
        capsys.readouterr()
        session.run("%autograd_tensors")
        *lines, summary = capsys.readouterr().out.splitlines()
        rows = [re.split(r" {3,}", line) for line in lines[1:]]
        return {name: rest for name, *rest in rows}, summary

    return run


def test_parameters_and_detached_tensors_hold_no_graph(table):
    assert table(WEIGHT, "value = weight.exp().detach()") == ({}, "Nothing holds a graph.")


def test_each_holder_with_its_cell_state_and_size(table):
    rows, summary = table(
        WEIGHT,
        "live = weight.exp()",
        "spent = weight.tanh().sum()\nspent.backward()",
        "logs = {'loss': [live.sum() for _ in range(10)]}",
    )
    assert rows == {
        "logs['loss']": ["In [6]", "live", "11", "1.0 kB"],
        "live": ["In [4]", "live", "1", "1.0 kB"],
        "spent": ["In [5]", "spent", "2", "0 B"],
    }
    assert summary == "3 holders: 13 nodes in all, with 1.0 kB saved for backward."


def test_outputs_and_the_last_traceback_are_holders(session, table):
    session.run(WEIGHT, "weight.exp()", "def train():\n    hidden = weight.tanh()\n    1 / 0")
    session.error_of("train()")
    rows, _ = table()
    assert {name: row[0] for name, row in rows.items()} == {
        "Out[4] (a cell's output)": "In [4]",
        "train: hidden (the last traceback)": "In [6]",
    }


def test_library_frames_of_a_traceback_are_holders(session, table):
    session.run(WEIGHT)
    session.error_of("nn.Linear(3, 1)(weight.exp())")
    rows, _ = table()
    assert list(rows.values()) == [["In [4]", "live", "1", "1.0 kB"]]
    assert next(iter(rows)).endswith("(the last traceback)")


def test_library_frames_do_not_repeat_a_variable(session, table):
    session.run(WEIGHT, "hidden = weight.exp()")
    session.error_of("nn.Linear(3, 1)(hidden)")
    assert list(table()[0]) == ["hidden"]


def test_an_error_that_another_was_raised_from(session, table):
    session.run(WEIGHT, "def train():\n    hidden = weight.tanh()\n    1 / 0")
    session.error_of("try:\n    train()\nexcept Exception:\n    raise ValueError from None")
    assert list(table()[0]) == ["train: hidden (the last traceback)"]


@pytest.mark.filterwarnings("ignore:Using backward")
def test_gradients_made_with_create_graph(table):
    rows, _ = table(
        WEIGHT,
        "weight.exp().sum().backward(create_graph=True)",
        "model = nn.Linear(2, 2)\nopt = torch.optim.SGD(model.parameters())",
        "model(torch.ones(2)).exp().sum().backward(create_graph=True)",
    )
    assert {name: row[0] for name, row in rows.items()} == {
        "weight.grad (a gradient with a graph)": "In [4]",
        "model: .grad (a gradient with a graph)": "In [6]",
    }
    assert table("weight.grad = None\nmodel.zero_grad()") == ({}, "Nothing holds a graph.")


@pytest.mark.parametrize(
    "cell",
    [
        "kept = torch.ones(1)\nkept.note = weight.exp()",
        "kept = torch.optim.SGD([weight])\nkept.state[weight]['trace'] = weight.exp()",
        "import numpy\nkept = numpy.empty(1, object)\nkept[0] = [weight.exp()]",
        "kept = iter([weight.exp()])",
        "kept = {weight.exp(): 'a key'}",
        "kept = [None] * 5000\nkept[2500] = weight.exp()",
        "kept = weight.exp()\nwith torch.no_grad():\n    kept = kept[:1]",
    ],
    ids=["attribute", "optimizer", "array", "iterator", "key", "middle of a list", "view"],
)
def test_a_holder_that_no_name_leads_to(table, cell):
    rows, _ = table(WEIGHT, "named = weight.sin().cos()", cell)
    assert list(rows) == ["named", "other tensors (no name found)"]
    assert rows["other tensors (no name found)"] == ["In [5]", "live", "1", "1.0 kB"]
    assert table("del named, kept") == ({}, "Nothing holds a graph.")


def test_a_graph_that_no_tensor_holds_is_not_ruled_out(table):
    assert table(WEIGHT, "node = (weight + 1).grad_fn") == ({}, UNSURE)
    assert table("del node") == ({}, "Nothing holds a graph.")


def test_nothing_is_ruled_out_while_objects_are_frozen(session, capsys):
    assert gc.get_freeze_count()
    session.run("%autograd_tensors")
    assert capsys.readouterr().out.strip() == UNSURE


@pytest.mark.filterwarnings("ignore")
def test_unusual_tensors_hold_no_graph(table):
    unusual = """
        from torch._subclasses import FakeTensorMode
        with torch.inference_mode():
            inferred = torch.ones(2)
        escaped = []
        torch.func.vmap(lambda row: escaped.append(row) or row)(torch.ones(2))
        kept = [nn.LazyLinear(2), torch.eye(2).to_sparse(), torch.ones(2, device="meta")]
        kept += [FakeTensorMode().from_tensor(torch.ones(2)), torch.nested.nested_tensor([torch.ones(2)])]
    """
    assert table(unusual)[0] == {}


def test_a_view_that_torch_refuses_to_read(table):
    rows, _ = table(WEIGHT, "base = weight.exp()\nleft, right = base.chunk(2)\nbase += 1")
    assert list(rows) == ["base"]


def test_a_tensor_older_than_the_extension(table):
    rows, _ = table(WEIGHT, "old = weight.exp()", "%reload_ext autograd_magic")
    assert rows["old"][0] == "In [4]"


def test_it_runs_none_of_the_users_code_and_spends_no_graph(session, table):
    trap = """
        calls = []
        class Trap:
            def __getattr__(self, name):
                calls.append(name)
        trap = Trap()
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: calls.append("unpack") or t):
            trap.loss = weight.exp().sum()
    """
    assert "trap.loss" in table(WEIGHT, trap)[0]
    assert session["calls"] == []
    session.run("trap.loss.backward()")


def test_a_huge_graph_gives_lower_bounds_and_can_still_be_freed(session, table):
    rows, summary = table(WEIGHT, "chain = weight\nfor _ in range(100_000):\n    chain = chain + 1")
    assert rows["chain"][2] == "≥ 20,000"
    assert "There may be more" in summary
    assert table("del chain")[0] == {}
