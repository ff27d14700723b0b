"""After a graph error, watch mode names the right tensor or none."""

import re

import pytest

from tests.notebooks import ERRORS, FOLDERS, Notebook, tomllib
from tests.shells import tidy

pytestmark = pytest.mark.filterwarnings("ignore")

LABELS = {folder: tomllib.loads((folder / "case.toml").read_text()) for folder in FOLDERS}
LOOP = "for _ in range(3):\n    state = (state + model(x)).tanh()\n    state.sum().backward()"


def notes_on(folder, notes):
    """Runs a case's last cell three times. Gives its labels, and how many runs raised."""
    notebook, labels = Notebook.read(folder), LABELS[folder]
    notes.clear()
    with notebook.opened() as session:
        session.run("%load_ext autograd_magic", "%autograd_watch on", *notebook.cells[:-1])
        errors = [session.error_of(notebook.cells[-1]) for _ in range(3)]
    return labels, sum(isinstance(error, RuntimeError) for error in errors)


def is_culprit(name, labels):
    return not set(re.findall(r"\w+", name)).isdisjoint(labels["culprits"])


def with_symptom(*symptoms):
    return [folder for folder in FOLDERS if LABELS[folder]["symptom"] in symptoms]


@pytest.mark.slow
def test_it_names_the_tensor_in_most_errors_and_never_a_wrong_one(notes):
    folders, unnamed = with_symptom(*ERRORS), []
    for folder in folders:
        labels, errors = notes_on(folder, notes)
        assert sum(note.severity == "error" for note in notes) == errors > 0, folder.name
        is_core = folder.name.startswith("core-")
        # A later error may rightly be put down to what the first one left behind.
        for note in notes if is_core else notes[:1]:
            assert all(is_culprit(name, labels) for name in note.tensors), folder.name
            assert not is_core or (note.tensors and note.annotations[0].place.text in labels["lines"])
        if not notes[0].tensors:
            unnamed.append(folder.name)
    assert len(unnamed) <= 0.1 * len(folders), unnamed


def test_it_notes_most_leaks_and_never_a_wrong_one(notes):
    folders, missed = with_symptom("leak"), []
    for folder in folders:
        labels, _ = notes_on(folder, notes)
        assert all(is_culprit(name, labels) for note in notes for name in note.tensors), folder.name
        if not notes:
            missed.append(folder.name)
    assert len(missed) <= 0.15 * len(folders), missed


@pytest.mark.parametrize("folder", with_symptom("silent"), ids=lambda folder: folder.name)
def test_a_silent_fault_gets_no_wrong_name(folder, notes):
    labels, _ = notes_on(folder, notes)
    assert all(is_culprit(name, labels) for note in notes for name in note.tensors)


@pytest.mark.parametrize("folder", with_symptom("none"), ids=lambda folder: folder.name)
def test_a_correct_case_gets_no_note(folder, notes):
    notes_on(folder, notes)
    assert notes == []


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


def test_a_read_of_a_view_whose_base_was_written(watched, notes):
    note = die(watched, notes, "out = model[0](x)\nleft, right = out.chunk(2, dim=1)\nout += 1\nright * out")
    assert note.tensors == ("right",)


def test_a_graph_that_a_function_spent_and_returned(watched, notes):
    score = "def score():\n    error = model(x).exp()\n    error.mean().backward()\n    return 2 * error"
    note = die(watched, notes, score, "score().sum().backward()")
    assert (note.tensors, [line for _, line, _ in lines(note)]) == (("error",), [3, 1])


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("hidden += 1", ("hidden",)),
        ("hidden[0] = 0", ("hidden",)),
        ("hidden += 1; gain = x * 1; gain *= 2", ("hidden",)),
        ("hidden += 1; seen = 0; seen += len(x)", ("hidden",)),
        ("hidden += 1; gain = x * 1; gain += 2", ()),
        ("nn.functional.dropout(hidden, inplace=True); gain = x * 1; gain *= 2", ()),
        ("nn.Dropout(0.5, True)(hidden); gain = x * 1; gain *= 2", ()),
        ("import operator; operator.iadd(hidden, 1); gain = x * 1; gain += 2", ()),
    ],
)
def test_a_write_in_a_function_that_has_returned_is_named_if_no_other_fits(watched, notes, body, names):
    forward = f"def forward():\n    hidden = model(x).tanh()\n    {body}\n    return hidden.sum()"
    note = die(watched, notes, forward, "forward().backward()")
    assert note.tensors == names
    assert not names or lines(note)[0] == (5, 3, "changes it in place")


@pytest.mark.parametrize(("top", "line"), [("\n\n", 4), ("%%time\n", 3), ("%pwd\n", 3)])
def test_lines_are_the_ones_the_user_sees(watched, notes, top, line):
    watched.run("state = 0")
    watched.error_of(top + LOOP)
    assert [number for _, number, _ in lines(notes.pop())] == [line, line + 1]
