"""After a graph error, watch mode names the right tensor or none."""

import re

import pytest

from tests.shells import tidy
from tests.test_cases import FOLDERS, Notebook, tomllib

pytestmark = pytest.mark.filterwarnings("ignore")

LOOP = "for _ in range(3):\n    state = (state + model(x)).tanh()\n    state.sum().backward()"


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_case(folder, notes):
    notebook, labels = Notebook.read(folder), tomllib.loads((folder / "case.toml").read_text())
    with notebook.opened() as session:
        session.run("%load_ext autograd_magic", "%autograd_watch on", *notebook.cells[:-1])
        errors = [session.error_of(notebook.cells[-1]) for _ in range(3)]
    if labels["symptom"] == "none":
        assert notes == []
    elif labels["symptom"] in ("second-backward", "inplace"):
        assert len(notes) == sum(isinstance(error, RuntimeError) for error in errors) > 0
    # A later error may rightly be put down to what the first one left behind.
    for note in notes if folder.name.startswith("core-") else notes[:1]:
        assert not note.tensors or set(re.findall(r"\w+", " ".join(note.tensors))) & set(labels["culprits"])
        if folder.name.startswith("core-"):
            assert note.tensors
            assert note.annotations[0].place.text in labels["lines"]


def die(session, notes, *cells):
    session.run(*cells[:-1])
    assert isinstance(session.error_of(tidy(cells[-1])), RuntimeError)
    return notes.pop()


def lines(note):
    return [(item.place.cell, item.place.line, item.label) for item in note.annotations]


def test_it_names_the_cell_that_called_the_function(watched, notes):
    scaler = "class Scaler:\n    def __init__(self):\n        self.gain = model[0].bias.exp()"
    note = die(
        watched, notes, scaler, "scaler = Scaler()", "for _ in range(2):\n    scaler.gain.sum().backward()"
    )
    assert note.tensors == ("scaler.gain",)
    assert lines(note) == [(5, 3, "made here, when In [6] ran"), (7, 2, "needs that graph again")]


def test_the_second_run_of_a_cell(watched, notes):
    step = "state = (state + model(x)).tanh()\nstate.sum().backward()"
    note = die(watched, notes, "state = 0", step, step)
    assert note.message == "`state` carries the graph of an earlier run"


def test_a_graph_spent_before_watching_began(watched, notes):
    spend = "features = model(x).exp()\nfeatures.sum().backward()"
    note = die(
        watched, notes, "%autograd_watch off", spend, "%autograd_watch on", "features.mean().backward()"
    )
    assert note.tensors == ("features",)


def test_two_passes_in_one_iteration_and_both_their_lines(watched, notes):
    note = die(
        watched,
        notes,
        "out = model(x)\nother = model(x)\nout.sum().backward()\n(out * other).mean().backward()",
    )
    assert note.tensors == ("out",)
    assert [line for _, line, _ in lines(note)] == [1, 3, 4]


def test_a_tensor_that_merely_outlives_another_pass_is_not_blamed(watched, notes):
    cell = """
        state = 0
        for _ in range(3):
            fake = model(x).exp()
            (model[2].bias * fake.detach()).sum().backward()
            state = (state + model(x)).tanh()
            (fake + state).sum().backward()
    """
    assert die(watched, notes, cell).tensors == ("state",)


def test_state_that_is_updated_after_the_pass(watched, notes):
    cell = """
        average = 0
        for _ in range(3):
            out = model(x).exp()
            (out - average).square().sum().backward()
            average = 0.9 * average + 0.1 * out
    """
    assert die(watched, notes, cell).tensors == ("average",)


def test_a_fault_that_begins_late(watched, notes):
    cell = """
        state = torch.zeros(5, 1)
        for step in range(200):
            if step < 150:
                state = state.detach()
            state = (state + model(x)).tanh()
            state.sum().backward()
    """
    assert die(watched, notes, cell).tensors == ("state",)


def test_a_graph_too_deep_to_walk_at_each_pass(watched, notes):
    cell = """
        state = model[2].bias * 1
        for _ in range(2):
            for _ in range(30_000):
                state = state + model[2].bias
            state = state.tanh()
            state.backward()
    """
    assert die(watched, notes, cell).tensors == ("state",)
    watched.run("del state")


def test_a_write_to_a_view(watched, notes):
    note = die(watched, notes, "left, right = model[0](x).chunk(2, dim=1)\nleft += 1")
    assert note.tensors == ("left",)


@pytest.mark.parametrize(("top", "line"), [("\n\n", 4), ("%%time\n", 3), ("%pwd\n", 3)])
def test_lines_are_the_ones_the_user_sees(watched, notes, top, line):
    watched.run("state = 0")
    watched.error_of(top + LOOP)
    assert [number for _, number, _ in lines(notes.pop())] == [line, line + 1]
