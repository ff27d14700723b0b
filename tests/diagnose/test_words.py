"""A report is short, and each of its sentences is true of the cell."""

import statistics

import pytest

from autograd_magic.views.text import render_text
from tests.notebooks import FOLDERS, Case, reach_last_cell
from tests.shells import LINEAR_MODEL

UPDATE = "opt.step(); opt.zero_grad()"
ONE_LINE_FIXES = (
    "answer-span-finetune",
    "core-forward-table",
    "delayed-bit-recall",
    "ring-gan",
    "annealed-temperature",
)


@pytest.fixture
def words(session):
    session.run(LINEAR_MODEL)

    def words(*cells, options=""):
        return " ".join(render_text(session.check(*cells, options=f"--budget 100 {options}")).split())

    return words


def loop(*lines):
    return "for step in range(4):\n    " + "\n    ".join(lines)


def test_a_fix_of_one_line_takes_about_15():
    lengths = []
    for case in (Case.read(folder) for folder in FOLDERS if folder.name in ONE_LINE_FIXES):
        with case.notebook.opened() as session:
            report = reach_last_cell(session, case, "fresh", check=True)
        assert report.repair.verified
        lengths.append(len(render_text(report).splitlines()))
    assert len(lengths) == len(ONE_LINE_FIXES)
    assert statistics.median(lengths) <= 15
    assert max(lengths) <= 18


def test_wrapped_lines_and_an_alternative_go_by_the_numbers_that_the_user_sees(words):
    validation = "scores = []\n" + loop("out = model(x)", "score = out.mean()", "scores.append(score)")
    text = words(f"model(x).sum().backward()\n{UPDATE}\n{validation}")
    assert "+ with torch.no_grad(): # wrap lines 5 to 8" in text
    text = words("h = x", loop("h = (x + model(h)).tanh()", "h.sum().backward()", UPDATE))
    assert "Or, if each update should start afresh (In [6], before line 3): h = x " in text


def test_two_backward_calls_are_not_called_one(words):
    lines = "h = (x + model(h)).tanh()", "h.sum().backward()", "model(x).sum().backward()", UPDATE
    text = words("h = x", loop(*lines), options="--diagnose-only")
    assert "h.sum().backward() frees that graph, then needs it again" in text
    assert "one backward" not in text


@pytest.mark.parametrize("zeroing", ["h.zero_()", "h = h * 0", "h[:] = 0"])
def test_values_that_are_zeroed_do_not_carry_over(words, zeroing):
    lines = zeroing, "h = x + model(h)", "h.square().sum().backward()", UPDATE
    text = words("h = torch.zeros(5, 3)", loop(*lines))
    assert "line 3 overwrites the values, but keeps their history" in text or "A write adds to" in text
    assert "Verified" in text
    assert "carry over" not in text


@pytest.mark.parametrize(
    ("lines", "is_recurrent"),
    [
        (["m = (x + model(m)).tanh()", "m.sum().backward()"], True),
        (["m = 0.9 * m + 0.1 * model(x)", "(m - y).square().sum().backward()"], False),
        (["m = 0.9 * m + 0.1 * model[:2](x)[:, :3]", "model[2](m[:, [0, 1, 2, 0]]).sum().backward()"], False),
    ],
    ids=["recurrence", "running mean", "running mean before a later layer"],
)
def test_only_a_recurrence_is_backpropagated_through_time(words, lines, is_recurrent):
    text = words("m = torch.zeros(5, 3)", loop(*lines, UPDATE))
    assert "m.detach()" in text
    assert ("through time" in text) == is_recurrent


@pytest.mark.parametrize(("kept", "is_freed"), [("loss", True), ("model(x)", False)])
def test_a_leak_says_that_no_pass_frees_it_only_where_none_does(words, kept, is_freed):
    lines = "loss = model(x).square().sum()", f"kept.append({kept})", "loss.backward()", UPDATE
    text = words("kept = []", loop(*lines), options="--diagnose-only")
    assert "graph-leak" in text
    assert ("No backward pass" not in text) == is_freed


@pytest.mark.parametrize(
    ("cell", "which"),
    [
        (
            loop("loss = model(x).sum()", "loss.backward()", UPDATE, "if step: total += loss"),
            "every value stored",
        ),
        (f"loss = model(x).sum()\nloss.backward()\n{UPDATE}\ntotal += loss", "every run"),
    ],
)
def test_a_leak_says_whose_graphs_it_keeps(words, cell, which):
    assert f"total keeps the graph of {which} alive" in words("total = 0", cell, options="--diagnose-only")


@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_cell_that_crashed_is_not_said_to_train_as_before(words):
    cell = loop("loss = model(x).sum()", "loss.backward()", UPDATE, "losses.append(loss)")
    text = words("import numpy as np\nlosses = []", f"{cell}\nnp.mean(losses)")
    assert "match the original run with NumPy's refusal lifted" in text
    assert "as before" not in text


def test_a_parameter_that_only_its_optimizer_holds_is_not_named_by_the_way_there(words):
    setup = "w = torch.ones(3, requires_grad=True)\nfit = torch.optim.SGD([w], lr=0.1)\nw = w.exp()"
    text = words(setup, loop("w.sum().backward()", "fit.step()"))
    assert "w is computed once from a parameter of fit" in text
    assert "param_groups" not in text


def test_a_value_that_each_epoch_makes_is_not_made_just_once(words):
    inner = loop("out.sum().backward()", UPDATE).replace("\n", "\n    ")
    text = words(f"for epoch in range(2):\n    out = model(x)\n    {inner}", options="--diagnose-only")
    assert "used in more than one iteration" in text
    assert "here, once" not in text


def test_a_line_that_only_stores_is_not_said_to_make(words):
    lines = "new = (x + model(h)).tanh()", "new.sum().backward()", "h = new", UPDATE
    assert "h = new stored here" in words("h = x", loop(*lines), options="--diagnose-only")


def test_a_write_in_the_line_itself_is_not_blamed_on_a_layer(words):
    cell = "out = model(x).repeat(1, 2)\nout[:, 0] = out[:, 0] * out[:, 1]\nout.sum().backward()"
    text = words(cell, options="--diagnose-only")
    assert "saves it for backward, and changes it in place" in text
    assert "layer" not in text


def test_grad_mode_that_no_line_switched_off_is_not_blamed_on_backward(words, session):
    session.run("getattr(torch, 'set_grad_' + 'enabled')(False);")
    try:
        text = words(loop("model(x).sum().backward()", UPDATE), options="--diagnose-only")
    finally:
        session.run("torch.set_grad_enabled(True);")
    assert "backward() runs with grad mode off" in text
