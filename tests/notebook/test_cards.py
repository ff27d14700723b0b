"""The sidebar's cards take any kind of finding, and any remedy."""

from dataclasses import replace

import pytest

from autograd_magic.notebook import cards
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.report import Edit, Finding, Origin, Repair, Report

CELL = Source(Origin(3, "train", None), "loss = cost.detach()\nloss.backward()")


@pytest.mark.parametrize(("kind", "remedy"), [("cut-graph", "reconnect"), ("not-updated", "register")])
def test_a_finding_on_what_never_learns(kind, remedy):
    finding = Finding(kind, "error", ("loss",), CELL.place(1), None, CELL.place(2), (), "`loss` is cut")
    edit = Edit(3, "train", None, CELL.text, CELL.text.replace(".detach()", ""))
    report = Report("findings", "1 finding.", (finding,), repair=Repair((remedy,), (edit,), True, "It ran."))
    card = cards.from_report(report, Program(CELL))
    assert card["findings"][0]["label"] == kind
    assert [line["line"] for line in card["findings"][0]["lines"]] == [1, 2]
    assert [(fix["verified"], fix["edits"][0]["after"]) for fix in card["fixes"]] == [(True, edit.after)]

    advised = replace(report, repair=None, advice=("Use `softmax`.",))
    assert cards.from_report(advised, Program(CELL))["remarks"] == ["Use `softmax`."]
