"""Each case, as a user meets it: before the fault has struck ("fresh"), and after ("late").

Plain PyTorch is the judge of a repair: the edited notebook must learn what a reference repair learns.
"""

import dataclasses
import itertools
import json
import re
from pathlib import Path

import pytest
import torch

from autograd_magic import Report
from autograd_magic.notebook.staleness import Progress
from tests.applying import applier_of, learnt_in, run_fixed_cell, trials_observed
from tests.notebooks import (
    FOLDERS,
    MODES,
    Case,
    flaw_of,
    is_same,
    observed,
    offers_right_alternative,
    reach_last_cell,
)
from tests.pictures import assert_pictures

pytestmark = pytest.mark.filterwarnings("ignore")


def use(case, mode, folder, *, check):
    """The report, what running the last cell for real gives afterwards, and what each fix's trial learnt."""
    with case.notebook.opened(folder) as session:
        with trials_observed(lambda: learnt_in(session, case.labels)) as learnt_by:
            report = reach_last_cell(session, case, mode, check=check)
        learnt = {fix: learnt_by(fix) for fix in applier_of(session).latest if fix.verified} if check else {}
        names = {name for name in session.shell.user_ns if not name.startswith("_")}
        files = {path: path.read_bytes() for path in Path().glob("*") if path.is_file()}
        error = type(session.error_of(case.notebook.cells[-1]))
        return report, (names, files, error, torch.rand(1).item()), observed(session, case.labels), learnt


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_case(folder, mode, tmp_path):
    case = Case.read(folder)
    labels = case.labels
    home = str(tmp_path / "notebook")
    report, state, values, learnt = use(case, mode, home, check=True)
    assert Report.from_dict(json.loads(json.dumps(report.to_dict()))) == report

    if labels.get("uses_up_an_iterator"):
        assert report.not_restored
    else:
        _, plain_state, plain_values, _ = use(case, mode, home, check=False)
        assert state == plain_state
        assert is_same(values, plain_values, 0)
        assert not report.not_restored

    if labels["symptom"] == "none":
        assert not report.findings
        assert report.status in (("clean", "partial") if labels.get("may_be_partial") else ("clean",))
    else:
        assert_diagnosis(report, case)
        assert_repair(report.repair, case)
        assert_pictures(report)
    for fix, expected in learnt.items():
        assert_takes_effect(fix, expected, case, mode, home)


def assert_takes_effect(fix, expected, case, mode, folder):
    """A fix is only text, so a second shell in the same state can take it without a second check."""
    with case.notebook.opened(folder) as session:
        reach_last_cell(session, case, mode, check=False)
        session.run("%load_ext autograd_magic")
        for edit in fix.edits:
            if edit.file in fix.recipe.imported:  # which is left to the user
                Path(edit.file).write_text(edit.after)
        history = session.shell._autograd_magic.history
        applier_of(session).apply(dataclasses.replace(fix, checked_at=Progress(history.count, 0, 0)))
        run_fixed_cell(session, fix)
        learnt = learnt_in(session, case.labels)
        if (
            fix.recipe.set_up != fix.recipe.tried
        ):  # the trial emptied a leak's holder, and Apply keeps its values
            is_weight = [getattr(value, "requires_grad", False) for value in session[case.labels["observe"]]]
            learnt, expected = (list(itertools.compress(own, is_weight)) for own in (learnt, expected))
        assert expected
        # Outside a trial a device's own thread runs backward, and adds second derivatives in another order.
        assert is_same(learnt, expected, 0 if expected[0].is_cpu else 1e-5)


def assert_diagnosis(report, case):
    # Once an error is repaired, what held its graph may be found to leak it.
    counted = [finding for finding in report.findings if finding.severity == "error"] or report.findings
    assert len(counted) <= len(case.culprit_groups) <= len(report.findings) <= len(case.culprit_groups) + 1
    words = {
        word for finding in report.findings for name in finding.tensors for word in re.findall(r"\w+", name)
    }
    assert all(words.intersection(group) for group in case.culprit_groups)
    places = [
        place for finding in report.findings for place in (finding.made_at, finding.changed_at) if place
    ]
    assert {place.text for place in places}.intersection(case.labels["lines"])
    assert {finding.kind for finding in report.findings} & case.kinds


def assert_repair(repair, case):
    is_optional = case.labels.get("advice_only")
    if not (repair and repair.verified):
        assert is_optional, "no verified repair"
    elif flaw := flaw_of(repair, case):
        assert is_optional or case.labels.get("intent_decides"), flaw
        assert offers_right_alternative(repair, case), flaw
