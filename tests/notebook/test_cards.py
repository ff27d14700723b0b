"""The sidebar's cards take any kind of finding, and any remedy."""

from dataclasses import replace

import pytest

from autograd_magic.notebook import cards
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.report import Report
from autograd_magic.schema import Edit, Finding, Origin, Repair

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


def test_a_clean_card_lists_the_cells_that_the_checked_one_builds_on():
    texts = [
        "class Net: pass  # since replaced",
        "class Net:\n    def forward(self, x):\n        return squash(x)",
        "def squash(x):\n    return x.tanh()",
        "model = Net()",
        "loss = 0  # the checked cell makes its own",
        "def plot():\n    model = None",
    ]
    earlier = tuple(Source(Origin(count, None, None), text) for count, text in enumerate(texts, 1))
    checked = Source(Origin(7, None, None), "loss = model(1)\nloss.backward()")
    card = cards.from_report(Report("clean", "No finding."), Program(checked, earlier))
    assert [cell["count"] for cell in card["cells"]] == [7, 4, 2, 3]
