"""Today's JSON has each field that a release wrote, and says the same of the same programs."""

import functools
import json

import pytest

from tests.promises import record
from tests.promises.programs import PROGRAMS
from tests.promises.stored import RELEASES, each_release, fields, leaves, stored

# What never learns was not yet looked for, so that release called these clean.
UNKNOWN_TO = {"2e96701": {"cut", "left-out"}}
OF_FINDING = ("kind", "severity", "tensors", "made_at", "changed_at", "used_at", "spans", "only_on_rerun")
OF_CROSSING = ("shape", "dtype", "device", "role", "cut_at")

report_of = functools.cache(record.report_of)


def only(data, *keys):
    return {key: data[key] for key in keys if key in data}


def meaning(data):
    """What a program would act on. Sentences, pictures and the text of an edit may get better."""
    repair = data["repair"] and {
        **only(data["repair"], "remedies", "verified"),
        "edits": [only(edit, "cell", "cell_id", "file", "before") for edit in data["repair"]["edits"]],
    }
    # 0.1.0 could list a parameter a second time, by the way to it through its optimizer.
    crossings = [crossing for crossing in data["crossings"] if "param_groups" not in crossing["name"]]
    return {
        **only(data, "schema", "status", "output"),
        "findings": [only(finding, *OF_FINDING) for finding in data["findings"]],
        "crossings": {crossing["name"]: only(crossing, *OF_CROSSING) for crossing in crossings},
        "not_restored": [lost["name"] for lost in data["not_restored"]],
        "trainables": {
            each["name"]: only(each, "state", "optimizers") for each in data.get("trainables", [])
        },
        "repair": repair,
    }


def assert_same_meaning(then, now):
    then, now = dict(leaves(meaning(then))), dict(leaves(meaning(now)))
    assert {path: now.get(path, "missing") for path in then} == then


def as_json(value, like):
    """A report's attributes, read by the names that some JSON has."""
    if isinstance(like, dict):
        return {key: as_json(getattr(value, key), item) for key, item in like.items() if key != "schema"}
    if isinstance(like, list):
        return [as_json(*pair) for pair in zip(value, like, strict=True)]
    return value


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gets_the_verdict_that_it_got(name):
    for release in RELEASES:
        then = stored(release, "reports.json").get(name)
        if then and name not in UNKNOWN_TO.get(release, ()):
            assert_same_meaning(then, report_of(name)[1])


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_field_is_an_attribute_and_plain_json(name):
    report, _ = report_of(name)
    data = report.to_dict()
    assert json.loads(json.dumps(data)) == data == {"schema": 1, **as_json(report, data)}
    assert type(report).from_dict(data) == report


@pytest.mark.slow
@each_release
def test_no_field_of_a_report_has_gone_or_changed_its_type(release):
    then = stored(release, "reports.json")
    assert fields(list(then.values())) - fields([report_of(name)[1] for name in then]) == set()


@pytest.mark.slow
def test_the_command_line_prints_what_it_printed(command, tmp_path):
    record.write_files(tmp_path)
    run = command(*record.ARGUMENTS)
    now = record.without_folder(json.loads(run.out), tmp_path)
    assert run.code == 2
    for release in RELEASES:
        then = stored(release, "command-line.json")
        assert fields(then) - fields(now) == set()
        assert now["schema"] == then["schema"]
        for old, new in zip(then["files"], now["files"], strict=True):
            assert only(new, "path", "status", "fixed") == only(old, "path", "status", "fixed")
            assert (bool(new["error"]), bool(new["notes"])) == (bool(old["error"]), bool(old["notes"]))
            for before, after in zip(old["checks"], new["checks"], strict=True):
                assert only(after, "cell", "cell_id") == only(before, "cell", "cell_id")
                assert_same_meaning(before["report"], after["report"])
                assert "graph" not in after["report"]
