"""The judging has to be able to fail. These reports are made up, so that each answer is known."""

import collections
from dataclasses import replace

import pytest

from autograd_magic.report import Report
from autograd_magic.schema import Alternative, Edit, Finding, Place, Repair
from tests.generators.verdicts import Grade, is_good_enough, verdict_on
from tests.notebooks import Case, Notebook

SETUP = """import torch
net = torch.nn.Linear(2, 2)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
state, log = torch.zeros(2), []"""
LOOP = """for _ in range(5):
    state = net(state).tanh()
    loss = (state - 1).square().sum()
    opt.zero_grad()
    loss.backward()
    opt.step()"""
DETACH = f"{LOOP}\n    state = state.detach()"
RESET = f"{LOOP}\n    state = torch.zeros(2)"
BROKEN = f"{LOOP}\n    state.detach()"
LABELS = {
    "kind": "carried-state",
    "culprits": ["state"],
    "remedies": ["detach"],
    "observe": "list(net.parameters())",
}


def case_of(faulty=LOOP, fixed=DETACH, **labels):
    return Case(Notebook([SETUP, faulty], {}), LABELS | labels, {"fixed": Notebook([SETUP, fixed], {})})


def report_of(edit, *alternatives, before=LOOP, verified=True, kind="carried-state", tensor="state"):
    def edits(after):
        return (Edit(None, None, None, before, after),)

    others = tuple(Alternative(("detach",), edits(after), "") for after in alternatives)
    repair = edit and Repair(("detach",), edits(edit), verified, "", others)
    finding = Finding(kind, "error", (tensor,), Place(None, None, None, 1, ""), None, None, (), "")
    return Report("findings", "", (finding,), repair=repair)


VERDICTS = {
    "right": (report_of(DETACH), Grade.REPAIRED),
    "right in other words": (report_of(LOOP.replace("net(state)", "net(state.data)")), Grade.REPAIRED),
    "learns something else": (report_of(RESET), Grade.WRONG),
    "still fails": (report_of(BROKEN), Grade.WRONG),
    "needless retain": (report_of(DETACH.replace("backward(", "backward(retain_graph=True")), Grade.WRONG),
    "of no cell": (report_of(DETACH, before="pass"), Grade.WRONG),
    "right alternative": (report_of(RESET, DETACH), Grade.BY_ALTERNATIVE),
    "alternative for another intent": (report_of(DETACH, RESET), Grade.REPAIRED),
    "alternative that fails": (report_of(DETACH, BROKEN), Grade.WRONG),
    "right only as third alternative": (report_of(RESET, RESET, RESET, DETACH), Grade.WRONG),
    "wrong but unverified": (report_of(RESET, verified=False), Grade.UNVERIFIED),
    "right but unverified": (report_of(DETACH, verified=False), Grade.UNVERIFIED),
    "no edit": (report_of(None), Grade.NO_REPAIR),
    "no finding": (Report("clean", ""), Grade.MISNAMED),
    "other kind": (report_of(DETACH, kind="computed-once"), Grade.MISNAMED),
    "other tensor": (report_of(DETACH, tensor="loss"), Grade.MISNAMED),
    "other tensor and wrong edit": (report_of(RESET, tensor="loss"), Grade.WRONG),
}


@pytest.mark.parametrize(("report", "grade"), VERDICTS.values(), ids=VERDICTS)
def test_grade(report, grade, in_worker):
    assert in_worker(verdict_on, report, case_of()).grade is grade


def test_where_advice_is_enough_a_verified_edit_still_has_to_be_right(in_worker):
    case = case_of(advice_only=True)
    assert in_worker(verdict_on, report_of(None), case).grade is Grade.ADVISED
    assert in_worker(verdict_on, report_of(RESET), case).grade is Grade.WRONG


def test_a_leak_has_to_be_gone(in_worker):
    leaking, fixed, idle = (f"{DETACH}\n    log.append(loss{end})" for end in ("", ".item()", ".clone()"))
    case = case_of(leaking, fixed, piles_up=True)
    assert in_worker(verdict_on, report_of(fixed, before=leaking), case).grade is Grade.REPAIRED
    verdict = in_worker(verdict_on, report_of(idle, before=leaking), case)
    assert (verdict.grade, verdict.remark) == (Grade.WRONG, "detach still holds a graph")


def test_a_crowd_of_findings_names_nothing(in_worker):
    report = report_of(DETACH)
    assert (
        in_worker(verdict_on, replace(report, findings=report.findings * 5), case_of()).grade
        is Grade.MISNAMED
    )


def test_one_wrong_edit_fails_a_run_and_so_do_too_few_repairs():
    assert is_good_enough(collections.Counter({Grade.REPAIRED: 9, Grade.NO_REPAIR: 1, Grade.ADVISED: 5}), 0.9)
    assert not is_good_enough(collections.Counter({Grade.REPAIRED: 8, Grade.UNVERIFIED: 2}), 0.9)
    assert not is_good_enough(collections.Counter({Grade.REPAIRED: 99, Grade.WRONG: 1}), 0.9)
