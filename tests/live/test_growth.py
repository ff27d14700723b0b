"""A graph that keeps growing from cell to cell is noted, once. One that merely changes is not."""

import pytest

STEP = "loss = model(x).square().mean()\nloss.backward()\n"


@pytest.mark.parametrize(
    ("start", "cell", "name"),
    [
        ("total = 0", STEP + "total += loss", "total"),
        ("logs = {'loss': []}", STEP + "logs['loss'].append(loss)", "logs['loss']"),
        ("kept = []", "for _ in range(50):\n    kept.append(model(x))", "kept"),
        ("kept = []\ndef evaluate():\n    kept.append(model(x))", "evaluate()", "kept"),
    ],
)
def test_growth_is_noted_once(watched, notes, start, cell, name):
    watched.run(start, cell, cell)
    assert notes == []
    watched.run(*[cell] * 4)
    (note,) = notes
    assert (note.severity, note.tensors) == ("warning", (name,))
    assert name in note.annotations[0].place.text


@pytest.mark.parametrize(("steps", "line"), [(2000, "total = total + bias"), (25_000, "total += bias")])
def test_a_sum_that_grows_by_many_steps_in_each_run(watched, notes, steps, line):
    watched.run("total, bias = 0, model[2].bias", *[f"for _ in range({steps}):\n    {line}"] * 3)
    assert [note.tensors for note in notes] == [("total",)]


ADD = "total = total + model(x).square().mean()"
UPDATE = "total.backward(); opt.step(); total = 0"


@pytest.mark.parametrize(
    "cells",
    [[ADD, UPDATE, *[ADD] * 4], [f"{ADD}\nif next(turns) == 4:\n    {UPDATE}"] * 5],
    ids=["in an earlier cell", "in a branch"],
)
def test_a_sum_that_the_text_sends_backward_is_not_noted(watched, notes, cells):
    watched.run("total, turns = 0, iter(range(5))", *cells)
    assert notes == []


@pytest.mark.parametrize(
    ("cells", "may_be_meant"),
    [
        ([ADD] * 3, True),
        ([f"{ADD}\ntotal.backward(retain_graph=True)"] * 3, True),
        ([ADD, UPDATE, *[STEP + "total += loss"] * 3], False),
    ],
    ids=["never sent", "retained", "spent"],
)
def test_the_note_allows_for_a_pass_that_can_still_come(watched, notes, cells, may_be_meant):
    watched.run("total = 0", *cells)
    (note,) = notes
    assert ("still to come" in note.advice) == may_be_meant


@pytest.mark.parametrize(
    "cells",
    [
        [STEP] * 5,
        ["total = 0", *[STEP + "total += loss.detach()"] * 5],
        ["h = model(x)", "h = h.relu()", "h = h * 2", "h = h.exp()", "h = h + 1"],
        ["pair = [model(x), None]", *[STEP + "pair[1] = loss"] * 5],
        ["from collections import deque\nlast = deque(maxlen=9)", *[STEP + "last.append(loss)"] * 5],
        ["total = 0", *[STEP + "total += loss  # autograd: ignore[graph-leak]"] * 5],
        ["total = model(x).sum()", *["%%autograd_check --diagnose-only\n" + STEP + "total += loss"] * 4],
        ["model(x)"] * 5,
        [STEP + "2 * loss"] * 5,
    ],
    ids=[
        "replaced",
        "detached",
        "in steps",
        "same size",
        "bounded",
        "ignored",
        "dry runs",
        "outputs",
        "shown",
    ],
)
def test_no_note(watched, notes, cells):
    watched.run(*cells)
    assert notes == []
