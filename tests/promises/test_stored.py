"""What an earlier release wrote opens whole today. The notebook is in tests/browser/test_stored.py too."""

import html
import json
import re

import pytest

from autograd_magic import Report
from autograd_magic.views.html import render_html
from autograd_magic.views.text import render_text
from tests.cli.files import sources
from tests.promises.programs import CARRIED
from tests.promises.stored import RELEASES, REPORTS, each_release, leaves, stored
from tests.shells import added_lines


def stored_reports():
    yield pytest.param(stored(".", "schema-1.json"), id="schema-1")
    for release in RELEASES:
        for name, data in stored(release, "reports.json").items():
            yield pytest.param(data, id=f"{release}-{name}")
        for file in stored(release, "command-line.json")["files"]:
            for check in file["checks"]:
                yield pytest.param(check["report"], id=f"{release}-{file['path']}")


def words(text):
    return "".join(text.replace("`", "").split())


def words_of_markup(markup):
    return words(html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]*>", "", markup)))


@pytest.mark.parametrize("data", list(stored_reports()))
def test_a_report_keeps_every_value_and_shows_what_it_says(data, tmp_path):
    report = Report.from_dict(data)
    assert set(leaves(data)) - set(leaves(report.to_dict())) == set()

    report.save_html(tmp_path / "report.html")
    scripts = re.findall(r"(?s)<script[^>]*json[^>]*>(.*?)</script>", (tmp_path / "report.html").read_text())
    (page,) = map(json.loads, scripts)
    said = [
        *([finding.message for finding in report.findings] or [report.summary]),
        *(each.place.text for finding in report.findings for each in finding.annotations),
        *(added_lines(report.repair) if report.repair else []),
        *(lost.name for lost in report.not_restored),
        *report.notes,
    ]
    for shown in (words(render_text(report)), *map(words_of_markup, (render_html(report), page["markup"]))):
        assert [text for text in said if words(text) not in shown] == []


def test_a_report_of_an_unknown_schema_is_refused():
    with pytest.raises(ValueError, match="schema 1, not 2"):
        Report.from_dict({"schema": 2})


@each_release
def test_fixing_a_saved_notebook_keeps_its_outputs_and_its_widget(release, check, tmp_path):
    path, before = tmp_path / "saved.ipynb", stored(release, "notebook.ipynb")
    path.write_bytes((REPORTS / release / "notebook.ipynb").read_bytes())
    run = check("--fix", path)
    assert (run.file["status"], run.file["fixed"]) == ("findings", [str(path)])
    assert sources(path)[1].startswith("%%autograd_check --budget 600\n")
    assert CARRIED not in sources(path)[1]
    after = json.loads(path.read_text(encoding="utf-8"))
    for cell in (*before["cells"], *after["cells"]):
        del cell["source"]
    assert after == before
