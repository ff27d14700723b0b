"""Gradients that no line clears get a note, and any way of clearing them gets none."""

import pytest

from tests.learning.programs import MODEL, check, loop

LOSS = "loss = F.mse_loss(head(body(x)), y)"


def notes(session, update, set_up="pass"):
    report = check(session, MODEL, set_up, loop(LOSS, update))
    assert report.status == "clean"
    return [note for note in report.notes if "zero_grad" in note]


def test_steps_that_use_old_gradients_again(session):
    expected = (
        "Steps use the old gradients of `body` and `head` (4 parameters) again. Is `zero_grad()` missing?"
    )
    assert notes(session, "loss.backward(); opt.step()") == [expected]


def test_only_the_layers_that_are_not_cleared_are_named(session):
    (note,) = notes(session, "body.zero_grad(); loss.backward(); opt.step()")
    assert "`head`" in note
    assert "`body`" not in note


@pytest.mark.parametrize(
    "update",
    [
        "loss.backward(); opt.step(); opt.zero_grad()",
        "opt.zero_grad(set_to_none=False); loss.backward(); opt.step()",
        "loss.backward(); opt.step(); opt.step(); opt.step(); opt.zero_grad()",
        "loss.backward(); opt.step()\nfor p in opt.param_groups[0]['params']:\n    p.grad *= 0.5",
    ],
    ids=["after", "zeroed", "several steps", "by hand"],
)
def test_gradients_that_are_cleared_or_managed(session, update):
    assert notes(session, update) == []


def test_gradients_that_another_pass_adds_to_before_they_are_cleared(session):
    set_up = "opt, judge = (torch.optim.SGD(part.parameters(), lr=0.1) for part in (body, head))"
    update = """
    opt.zero_grad(); loss.backward(); opt.step()
    judge.zero_grad(); head(body(x).detach()).sum().backward(); judge.step()
    """
    assert notes(session, update, set_up) == []
