"""Which cell a bare `%autograd_check` takes."""

import pytest

from autograd_magic.views.text import render_text
from tests.shells import LINEAR_MODEL

DEFINITIONS = """
def train(detach):
    global h
    h = x
    for _ in range(2):
        h = (x + model(h.detach() if detach else h)).tanh()
        h.sum().backward()
def go(detach):
    train(detach)
"""
FAILS, TRAINS = "go(False)", "go(True)"
LOAD, UNLOAD = "%load_ext autograd_magic", "%unload_ext autograd_magic"


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        ([FAILS, "h.grad_fn"], 0),
        ([FAILS, "fn = h.grad_fn", "h.gradfn", "h.numpy()", "h?", "1 / 0"], 0),
        ([UNLOAD, FAILS, "fn = h.grad_fn", LOAD], 1),
        ([UNLOAD, FAILS, "h.gradfn", LOAD], 1),
        ([FAILS, "h.grad_fn", TRAINS], 2),
        ([FAILS, TRAINS, "for p in model.parameters():\n    print(p.grad.norm())"], 1),
        ([FAILS, TRAINS, "other = 1"], 2),
        ([TRAINS, "import numpy as np\nnp.mean([h])", "h.shape"], 1),
        (["h = model(x)", "h.shape"], 1),
    ],
)
def test_the_report_is_of_the_cell_that_is_meant_and_gives_its_number(session, cells, meant):
    session.run(LINEAR_MODEL, DEFINITIONS)
    first = len(session["In"])
    for cell in cells:
        session.error_of(cell)
    history = session.shell._autograd_magic.history
    assert history.previous().origin.cell == first + meant
    if "numpy as np" not in cells[meant]:  # whose own error a check would raise again
        session.run("%autograd_check --diagnose-only -o report")
        assert f"In [{first + meant}]" in render_text(session["report"])


@pytest.mark.parametrize(
    ("options", "has_run"), [("--then-run", True), ("--then", True), ("--text  # not --then-run", False)]
)
def test_a_checked_cell_is_part_of_the_history_only_if_it_then_ran(session, options, has_run):
    session.run(f"%%autograd_check {options}\nmade = 1")
    assert ("made" in session.shell.user_ns) == has_run
    texts = [cell.text.strip() for cell in session.shell._autograd_magic.history.before(None)]
    assert ("made = 1" in texts) == has_run
