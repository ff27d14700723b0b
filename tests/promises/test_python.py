"""`check` and `Report`, as released."""

import dataclasses

import pytest

import autograd_magic
from autograd_magic import Report, check
from tests.promises.programs import CARRIED, SETUP, SOUND, STATE

# It fails only when it runs a second time.
ONCE = "shared.sum().backward()\nopt.step()"
# With no budget to speak of, a check stops long before the end.
COUNTS = "for step in range(300):\n    w.sum().backward()\n    opt.step()\n    print(step)"


@pytest.fixture
def namespace():
    exec("\n".join([*SETUP.splitlines()[1:], STATE, "shared = w.exp()"]), namespace := {})
    return namespace


def test_the_package_exports_both_names():
    assert {"Report", "check"} <= set(autograd_magic.__all__)


def test_check_gives_a_frozen_report_and_leaves_the_namespace(namespace):
    report = check(source=CARRIED, namespace=namespace, budget=600)
    assert isinstance(report, Report)
    assert (report.status, report.findings[0].tensors, report.repair.verified) == (
        "findings",
        ("state",),
        True,
    )
    assert (namespace["w"].tolist(), namespace["state"].grad_fn) == ([1, 1, 1], None)
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.status = "clean"


def test_the_code_runs_as_main(namespace):
    assert check(f"print(__name__)\n{SOUND}", namespace).output == "__main__\n"


def test_runs(namespace):
    assert check(ONCE, namespace, runs=1).status == "clean"
    assert "runs" in check(ONCE, namespace, diagnose_only=True).findings[0].spans


def test_budget_and_no_shorten(namespace):
    def printed(**options):
        return len(check(COUNTS, namespace, runs=1, **options).output.split())

    assert printed(budget=1e-6) < 300 == printed(budget=1e-6, no_shorten=True) == printed(budget=600)


def test_diagnose_only(namespace):
    report = check(CARRIED, namespace, diagnose_only=True)
    assert (report.status, report.repair) == ("findings", None)


@pytest.mark.parametrize("is_allowed", [False, True])
def test_allow_side_effects(namespace, tmp_path, is_allowed):
    cell = f"{SOUND}\nimport subprocess\nsubprocess.run(['touch', {str(tmp_path / 'made')!r}])"
    check(cell, namespace, allow_side_effects=is_allowed)
    assert (tmp_path / "made").exists() == is_allowed


def test_code_that_cannot_be_checked_says_so():
    assert check("", {}).status == "could-not-check"


def test_retain_is_a_remedy(namespace):
    cell = "h = w.exp().sum()\n(slope,) = torch.autograd.grad(h, w)\n(h * slope.sum()).backward()\nopt.step()"
    assert check(cell, namespace, budget=600).repair.remedies == ("retain",)


def test_save_html_takes_a_path_or_its_text(namespace, tmp_path):
    report = check(CARRIED, namespace, diagnose_only=True)
    report.save_html(tmp_path / "one.html")
    report.save_html(path=str(tmp_path / "other.html"))
    for name in ("one.html", "other.html"):
        assert "carried-state" in (tmp_path / name).read_text(encoding="utf-8")
    assert Report.from_dict(data=report.to_dict()) == report
