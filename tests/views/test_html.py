import base64
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from autograd_magic.report import Report
from autograd_magic.schema import Graph, Sample
from autograd_magic.views.html import render_html, render_progress
from autograd_magic.views.network import view_data
from autograd_magic.views.page import Section, render_sections
from autograd_magic.views.plot import plots
from tests.views import reports


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(re.sub(r"<style>.*?</style>", "", html))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def picture_text(html):
    encoded, *_ = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', html)
    picture = ElementTree.fromstring(base64.b64decode(encoded))
    return [text.text for text in picture.iter("{http://www.w3.org/2000/svg}text")]


def picture_names(html):
    return re.findall(r'<img data-figure="([^"]+)"', html)


def test_the_static_report_has_a_picture_and_nothing_that_needs_a_script():
    html = render_html(reports.FAULTY)
    assert {"gauge.state", "fix: detach", "Run 1, iteration 2", "and 2 more like it"} <= {*picture_text(html)}
    assert not {"script", "button", "svg"} & {*Document(html).tags}
    assert "%autograd_apply" not in html
    assert f"+     {reports.CUT.text}\n" in Document(html).text


def test_the_static_report_shows_what_learns_first_if_that_is_the_trouble():
    html = render_html(reports.DEAD_TERM)
    assert picture_names(html) == ["learning before", "learning after", "graph before"]
    assert {"penalty.item()", "dead term · In [4], line 5", "fix: reconnect"} <= {*picture_text(html)}
    assert picture_names(render_html(reports.CLEAN)) == ["graph before", "learning before"]


def test_the_fix_comes_before_the_lines_of_several_findings_and_a_reason_is_given_once():
    (finding,) = reports.FAULTY.findings
    text = Document(render_html(replace(reports.FAULTY, findings=(finding,) * 3))).text
    assert text.rindex("carries iteration 1's graph") < text.index("Verified") < text.index("made here")
    assert (text.count("made here"), text.count("should carry over")) == (3, 1)


def test_a_report_of_the_first_release_shows_whole():
    report = Report.from_dict(json.loads((Path(__file__).parents[1] / "reports/schema-1.json").read_text()))
    for html in (render_html(report), view_data(report)["markup"]):
        text = Document(html).text
        assert picture_names(html) == ["graph before"]
        assert all(own.place.text in text for finding in report.findings for own in finding.annotations)
        assert all(own.replace("`", "") in text for own in report.findings[0].explanation)
        assert "Verified" in text


def test_a_fault_with_no_repair_is_still_marked_in_words():
    graph = reports.FAULTY.graph
    graph = replace(graph, edges=tuple(replace(edge, remedies=()) for edge in graph.edges))
    assert "at fault" in picture_text(render_html(replace(reports.FAULTY, repair=None, graph=graph)))


@pytest.mark.parametrize("report", [reports.FAULTY, reports.CLEAN, reports.DEAD_TERM])
def test_users_text_stays_text(report):
    html = render_html(reports.hostile(report))
    document = Document(html)
    assert document.tags.count("img") == len(picture_names(render_html(report)))
    assert "onerror" not in document.attributes
    assert "</script><img src=x onerror=window.pwned=1>\"'&amp;\\x1b[2J\\u202e" in document.text
    assert any("</script>" in text for text in picture_text(html) if text)


def test_a_preview_stays_text():
    assert "img" not in Document(render_progress(reports.HOSTILE, reports.hostile())).tags


def test_an_unverified_repair_is_not_called_verified():
    assert re.findall(r"(?:Not )?[vV]erified", Document(render_html(reports.UNVERIFIED)).text) == [
        "Not verified"
    ]


def test_only_a_report_that_a_widget_follows_can_hide_its_neighbour():
    assert "OutputArea" not in render_html(reports.FAULTY)
    assert "OutputArea" in render_html(reports.FAULTY, widget_follows=True)


def test_progress_bars_show_as_they_ended():
    assert "step 0\n100%" in Document(render_html(reports.FAULTY)).text


def test_a_huge_report_stays_small():
    state = reports.FAULTY.crossings[-1]
    crossings = tuple(replace(state, name=f"log[{index}]") for index in range(5000))
    html = render_html(replace(reports.FAULTY, crossings=crossings, output="step\n" * 100_000))
    assert len(html) < 40_000
    assert "And 4,960 more" in html


def test_a_long_history_is_thinned_but_keeps_its_peak():
    samples = tuple(Sample(1, step, 900 if step == 377 else 10, 0) for step in range(1, 1001))
    nodes, saved = plots(replace(reports.CLEAN, graph=Graph(samples=samples)))
    (points,) = nodes.series[0].lines
    assert len(points) < 40
    assert len({y for _, y in points}) == 2
    assert nodes.series[0].summary == "10 → 10, peak 900"
    assert saved.series[0].summary == "steady at 0 B"


def test_a_page_does_not_repeat_a_heading():
    report = Report("clean", "No finding.")
    parts = [("a.py", None), ("a.py", report), ("b.ipynb", None), ("b.ipynb, In [2]", report)]
    page = render_sections([Section(heading, (), own) for heading, own in parts])
    assert re.findall(r"<(h\d)>(.*?)</", page) == [
        ("h1", "a.py"),
        ("h1", "b.ipynb"),
        ("h2", "b.ipynb, In [2]"),
    ]
