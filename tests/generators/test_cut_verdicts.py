"""The marking of cuts has to be able to fail. Most reports here are made up, so that each answer is known."""

import functools
from dataclasses import replace

import pytest

from autograd_magic.report import Report
from autograd_magic.schema import Edit, Finding, Place, Repair
from tests.generators.cut_forms import Cut
from tests.generators.cut_verdicts import CutVerdict, Location, check, is_good_enough, verdict_on
from tests.generators.cuts import CutProgram, case_of
from tests.generators.isolation import isolated
from tests.generators.learning import Effect
from tests.generators.programs import Recipe
from tests.generators.verdicts import CPU_SECONDS, Grade
from tests.notebooks import Notebook

SETUP = """import torch
body, head = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)
opt = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)"""
LOOP = """for _ in range(3):
    loss = head(body(torch.ones(2))).square().sum()
    opt.zero_grad()
    loss.backward()
    opt.step()"""
FAULTY = LOOP.replace("ones(2))", "ones(2)).detach()")
LABELS = {"observe": "[*body.parameters(), *head.parameters()]"}
CUT = Cut("detach", Notebook([SETUP, FAULTY], {}), 1, range(2, 3))
CASE = case_of(CUT, Effect.STARVES_LEAF, Notebook([SETUP, LOOP], {}), LABELS)
PROGRAM = CutProgram(Recipe("made-up"), CASE, CUT, Effect.STARVES_LEAF)
HERE, BELOW, OTHER_CELL = (Place(cell, None, None, line, "") for cell, line in ((2, 3), (2, 30), (1, 3)))


def found_at(*places, changed_at=None):
    findings = (Finding("cut-graph", "error", (), place, changed_at, None, (), "") for place in places)
    return Report("findings", "", tuple(findings))


def noted_at(place):
    return Report("clean", "", notes=(f"`body` gets no gradient: {place} detaches it.",))


LOCATIONS = {
    "made there": (found_at(HERE), PROGRAM, Location.BY_FINDING),
    "changed there": (found_at(BELOW, changed_at=HERE), PROGRAM, Location.BY_FINDING),
    "other line": (found_at(BELOW), PROGRAM, Location.ELSEWHERE),
    "other cell": (found_at(OTHER_CELL), PROGRAM, Location.ELSEWHERE),
    "last of a crowd": (found_at(*[BELOW] * 4, HERE), PROGRAM, Location.ELSEWHERE),
    "note": (noted_at(HERE), PROGRAM, Location.BY_NOTE),
    "note of a line that starts alike": (noted_at(BELOW), PROGRAM, Location.NOT_FOUND),
    "note of a dead term": (noted_at(HERE), replace(PROGRAM, effect=Effect.KILLS_TERM), Location.ONLY_NOTED),
    "note of no freeze": (
        noted_at(HERE),
        replace(PROGRAM, cut=replace(CUT, form="math")),
        Location.ONLY_NOTED,
    ),
}


@pytest.mark.parametrize(("report", "program", "location"), LOCATIONS.values(), ids=LOCATIONS)
def test_location(report, program, location):
    assert verdict_on(report, program, {str(HERE)}).location is location


@pytest.mark.parametrize(
    ("after", "verified", "grade"),
    [
        (LOOP, True, Grade.REPAIRED),
        (FAULTY.replace("detach()", "detach().requires_grad_()"), True, Grade.WRONG),
        (LOOP, False, Grade.UNVERIFIED),
    ],
    ids=["right", "still cut", "unverified"],
)
def test_a_repair_has_to_learn_what_the_original_learns(after, verified, grade, in_worker):
    repair = Repair(("reconnect",), (Edit(None, None, None, FAULTY, after),), verified, "")
    assert in_worker(verdict_on, replace(found_at(HERE), repair=repair), PROGRAM, {str(HERE)}).grade is grade


STEP = "def step(state, weight):\n    return (state * weight).tanh()"
START = "import torch\nweight, state = torch.ones(2, requires_grad=True), torch.ones(2)"
CARRY = "for _ in range(3):\n    state = step(state, weight)\n    state.sum().backward()"


@pytest.mark.parametrize(
    ("mode", "notebook", "source"),
    [
        ("fresh", Notebook([START, STEP, CARRY], {}), 1),
        ("late", Notebook([START, f"{STEP}\n{CARRY}"], {}), 1),
        ("fresh", Notebook([f"{START}\nfrom parts import step", CARRY], {"parts.py": STEP}), 2),
    ],
    ids=["earlier cell", "checked cell", "module"],
)
def test_lines_are_spelt_as_a_real_report_spells_them(mode, notebook, source, in_worker):
    cut, case = Cut("detach", notebook, source, range(2, 3)), replace(CASE, notebook=notebook)
    report, places = in_worker(functools.partial(isolated, cpu_seconds=CPU_SECONDS), check, case, mode, cut)
    shown = [report.findings[0].made_at, *(node.place for node in report.graph.nodes if node.place)]
    assert {place.text for place in shown if str(place) in places} == {"return (state * weight).tanh()"}


def test_one_wrong_edit_fails_a_run_and_so_do_too_few_locations():
    found, noted, missed = (
        CutVerdict(Grade.NO_REPAIR, location=location)
        for location in (Location.BY_FINDING, Location.BY_NOTE, Location.ONLY_NOTED)
    )
    assert is_good_enough([found] * 8 + [noted, missed], 0.9)
    assert not is_good_enough([found] * 8 + [missed] * 2, 0.9)
    assert not is_good_enough([found] * 99 + [replace(found, grade=Grade.WRONG)], 0.9)
