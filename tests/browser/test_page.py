"""The interactive report on the page that `save_html` writes, where each detail is quick to try."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from autograd_magic.schema import Graph
from autograd_magic.views.html import render_html
from tests.browser.widget import Widget
from tests.views import reports

pytestmark = pytest.mark.browser


@pytest.fixture
def show(page, tmp_path):
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))

    def show(report):
        report.save_html(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return Widget(page)

    yield show
    assert problems == []


def test_a_node_unfolds_on_a_click_and_folds_on_the_next(show):
    widget = show(reports.FAULTY).drawn()
    node, below = widget.button("gauge.state, Run 1, iteration 1"), widget.button("guess, Run 1, iteration 1")
    folded = node.bounding_box()

    widget.click_node("gauge.state, Run 1, iteration 1")
    expect(widget.inspector).to_contain_text("StackBackward0")
    unfolded = node.bounding_box()
    assert unfolded["height"] > folded["height"]
    assert unfolded["y"] + unfolded["height"] < below.bounding_box()["y"]

    widget.click_node("gauge.state, Run 1, iteration 1")
    expect(widget.picked_nodes).to_have_count(0)
    assert node.bounding_box() == folded


def test_picking_a_finding_a_node_or_a_row_marks_the_others(show):
    widget = show(reports.FAULTY).drawn()
    picked_rows, picked_finding = (
        widget.root.locator("tr.picked button"),
        widget.root.locator(".finding.picked"),
    )

    widget.button("error: carried-state").click()
    expect(widget.picked_nodes).to_have_count(2)
    expect(picked_rows).to_have_text(list(reports.STATE))
    expect(widget.inspector.locator("tr").nth(1).locator("td")).to_have_text(
        ["gauge.state[0]", "[2, 3, 8]", "float32", "cpu", "In [1], line 12"]
    )

    widget.click_node("loss, Run 1, iteration 2")
    expect(picked_rows).to_have_text(["loss"])
    expect(picked_finding).to_have_count(0)

    widget.button("Lifetimes").click()
    widget.button("gauge.state[1]").click()
    expect(picked_finding).to_have_count(1)
    widget.root.get_by_role("button", name="Graph", exact=True).click()
    expect(widget.picked_nodes).to_have_count(2)
    expect(widget.inspector).to_contain_text(reports.MADE.text)


def test_lifetimes_list_harmless_tensors_and_plot_both_programs(show):
    widget = show(reports.FAULTY)
    widget.button("Lifetimes").click()
    expect(widget.root.locator(".lifetimes tbody button")).to_have_text(
        [*reports.STATE, "loss", "gauge: 10 parameters"]
    )
    nodes, saved = widget.root.locator("figure").all()
    expect(nodes).to_contain_text("before: 31 → 62")
    expect(nodes).to_contain_text("after: steady at 31")
    expect(saved).to_contain_text("9.0 kB → 18.0 kB")


def test_an_alternative_has_its_own_copy_button(show, page):
    widget = show(reports.FAULTY)
    alternative = widget.root.locator(".alternative")
    alternative.locator("summary").click()
    alternative.get_by_role("button").click()
    expect(alternative.get_by_role("button")).to_have_text("Copied")
    assert (
        page.evaluate("navigator.clipboard.readText()")
        == reports.FAULTY.repair.alternatives[0].edits[0].after
    )


def test_copy_works_without_the_clipboard_api(show, page):
    page.add_init_script("navigator.clipboard.writeText = undefined")
    widget = show(reports.FAULTY)
    widget.button("Copy fixed cell").click()
    expect(widget.button("Copied")).to_be_focused()
    assert page.evaluate("navigator.clipboard.readText()") == reports.AFTER


def test_a_clean_report_is_a_line_that_unfolds(show):
    widget = show(reports.CLEAN)
    expect(widget.root.locator(".figure")).to_be_hidden()
    expect(widget.root.get_by_text("loss trains gauge.head and gauge.rnn.")).to_be_visible()
    widget.root.get_by_text(reports.CLEAN.summary).click()
    widget.drawn().click_node("gauge.state")
    expect(widget.inspector).to_contain_text(reports.CUT.text)
    assert widget.pixels("cut") > 0
    assert widget.pixels("fault") == 0


def test_a_narrow_page_scrolls_the_graph_to_the_fault(show, page):
    page.set_viewport_size({"width": 360, "height": 1200})
    widget = show(reports.FAULTY).drawn()
    expect(widget.button("gauge.state, Run 1, iteration 1")).to_be_in_viewport(ratio=0.9)
    expect(widget.button("gauge.state, Run 1, iteration 2")).to_be_in_viewport(ratio=0.9)
    assert not widget.spills()
    widget.button("Lifetimes").click()
    assert not widget.spills()


def test_the_learning_view_opens_on_a_dead_term_and_shows_it_mended(show):
    widget = show(reports.DEAD_TERM).drawn()
    expect(widget.button("Learning")).to_have_attribute("aria-pressed", "true")
    assert widget.pixels("fault") > 500
    widget.click_node(re.compile(r"^penalty.item\(\), Terms of the loss, dead term.*at fault$"))
    expect(widget.inspector.locator("pre")).to_have_text([reports.PENALTY.text, reports.BACKWARD.text])
    expect(widget.root.locator(".finding.picked")).to_have_count(1)

    widget.button("After the fix").click()
    expect(widget.button("penalty, Terms of the loss")).to_have_accessible_name(re.compile("repaired$"))
    assert widget.pixels("fault") == 0
    assert widget.pixels("cut-tint") > 500
    expect(widget.root.locator(".legend:visible")).to_have_text("trains")


def test_a_shared_box_lists_all_its_lines(show):
    graph, places = reports.FAULTY.graph, (reports.GUESS, reports.LOSS)
    nodes = tuple(replace(node, places=places) if node.label == "loss" else node for node in graph.nodes)
    widget = show(replace(reports.FAULTY, graph=replace(graph, nodes=nodes))).drawn()
    widget.click_node("loss, Run 1, iteration 1")
    expect(widget.inspector.locator("pre")).to_have_text([place.text for place in places])


@pytest.mark.parametrize("width", [600, 1200])
def test_the_fix_is_on_the_first_screen_with_three_findings(show, page, width):
    page.set_viewport_size({"width": width, "height": 480})
    widget = show(replace(reports.FAULTY, findings=reports.FAULTY.findings * 3)).drawn()
    for part in (".headline", ".added", ".verified"):
        expect(widget.root.locator(part).first).to_be_in_viewport(ratio=1)


def test_a_wide_picture_in_a_reopened_report_scrolls_and_stays_legible(page):
    graph = reports.FAULTY.graph
    nodes = tuple(replace(node, label=f"{node.id}_of_a_model_with_long_names") for node in graph.nodes)
    page.set_viewport_size({"width": 600, "height": 800})
    page.set_content(render_html(replace(reports.FAULTY, graph=replace(graph, nodes=nodes))))
    picture = page.get_by_alt_text("The autograd graph")
    assert picture.evaluate("image => 12 * image.width / image.naturalWidth") > 9.5
    assert page.locator(".graph").evaluate("frame => frame.scrollWidth > frame.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == 600


def test_markup_in_any_field_stays_text(show, page):
    widget = show(reports.hostile(reports.DEAD_TERM)).drawn()
    widget.click_node("opt")
    expect(widget.inspector).to_contain_text("</script><img src=x")
    assert page.evaluate("window.pwned") is None

    widget = show(reports.hostile()).drawn()
    widget.click_node("gauge.state")
    expect(widget.inspector).to_contain_text("</script><img src=x")
    widget.button("Lifetimes").click()
    expect(page.locator("img")).to_have_count(0)
    assert page.evaluate("window.pwned") is None


@pytest.mark.parametrize("report", [reports.PARTIAL, replace(reports.UNVERIFIED, graph=Graph())])
def test_a_report_with_no_graph_still_shows(show, report):
    expect(show(report).root).to_contain_text("Dry run")
