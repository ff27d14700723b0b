"""How real traces fold into the graph that is drawn."""

import itertools
import re

import pytest
import torch

from autograd_magic import check
from autograd_magic.diagnose.picture import Picture
from autograd_magic.views import lifetimes, plot
from autograd_magic.views.html import render_html
from autograd_magic.views.marks import edge_tags
from autograd_magic.views.network import view_data
from tests.pictures import assert_pictures

CARRIED = """
for step in range(4):
    state = (state + weight).tanh()
    loss = state.sum()
    loss.backward()
"""


def checked(source, **options):
    namespace = {"torch": torch, "weight": torch.ones(3, requires_grad=True), "state": torch.zeros(3)}
    return check(source, namespace, **{"budget": 600, "no_shorten": True, **options})


def ends(graph, edge):
    titles = {lane.id: lane.title for lane in graph.lanes}
    nodes = {node.id: f"{node.label} in {titles[node.lane]}" for node in graph.nodes}
    return nodes[edge.source], nodes[edge.target]


def edges(graph, role):
    return [ends(graph, edge) for edge in graph.edges if edge.role == role]


def test_the_edge_at_fault_is_the_one_that_the_repair_cuts():
    report = checked(CARRIED)
    crossing = [("state in Run 1, iteration 1", "state in Run 1, iteration 2")]
    assert edges(report.graph, "fault") == edges(report.repair.graph, "cut") == crossing
    assert edges(report.repair.graph, "fault") == []
    labels = [node.label for node in report.graph.nodes]
    assert labels == ["weight", *["state", "loss", "loss.backward()"] * 2]


def test_a_leak_is_a_chain_of_holders():
    report = checked("""
total = 0
for step in range(6):
    loss = weight.exp().sum()
    loss.backward()
    total += loss
""")
    assert edges(report.graph, "fault") == [("total in Run 1, iteration 1", "total in Run 1, iteration 2")]
    assert ("loss in Run 1, iteration 1", "total in Run 1, iteration 1") in edges(report.graph, "flow")


def test_a_step_stands_between_the_two_passes_that_it_comes_between():
    source = """
opt = torch.optim.SGD([weight], lr=0.1)
first = (weight * weight).sum()
second = (weight * weight).mean()
first.backward()
opt.step()
second.backward()
"""
    graph = checked(source, diagnose_only=True).graph
    assert [node.label for node in graph.nodes][-3:] == [
        "first.backward()",
        "opt.step()",
        "second.backward()",
    ]
    assert edges(graph, "fault") == [
        ("opt.step() in Run 1, iteration 1", "second.backward() in Run 1, iteration 1")
    ]


def test_a_detach_is_marked_on_the_use_that_gets_it_not_on_the_one_that_fails():
    source = """
critic = torch.ones(3, requires_grad=True)
critic_opt, opt = torch.optim.SGD([critic], lr=0.1), torch.optim.SGD([weight], lr=0.1)
for step in range(3):
    fake = weight.tanh()
    critic_opt.zero_grad()
    critic_loss = (critic * fake).sum()
    critic_loss.backward()
    critic_opt.step()
    opt.zero_grad()
    loss = -(critic * fake).sum()
    loss.backward()
    opt.step()
"""
    report = checked(source)
    tags = {text: ends(report.graph, edge)[1] for edge, text in edge_tags(report, report.graph).items()}
    assert tags == {
        "fix: detach": "critic_loss in Run 1, iteration 1",
        "at fault": "loss in Run 1, iteration 1",
    }


def test_many_iterations_fold_into_a_few_lanes():
    graph = checked("for step in range(200):\n    weight.exp().sum().backward()", runs=3).graph
    assert [(lane.title, lane.folded) for lane in graph.lanes[1:]] == [
        ("Run 1, iteration 1", 0),
        ("Run 1, iteration 2", 198),
        ("End of run 1", 0),
        ("Run 2, iteration 1", 199),
    ]


def test_many_statements_fold_but_the_fault_stays_in_view():
    steps = "".join(f"    x{index + 1} = x{index}.sin()\n" for index in range(60))
    source = (
        f"for step in range(3):\n    x0 = state = (state + weight).tanh()\n{steps}    x60.sum().backward()"
    )
    graph = checked(source, diagnose_only=True).graph
    assert len(graph.nodes) <= 21
    assert len(edges(graph, "fault")) == 1
    assert sum(dict(node.operations).get("SinBackward0", 0) for node in graph.nodes) == 120


def test_a_graph_too_large_to_copy_is_still_drawn():
    source = "loss = weight\nfor step in range(6000):\n    loss = loss.sin()\nloss.sum().backward()"
    labels = [node.label for node in checked(source, runs=1).graph.nodes]
    assert labels == ["weight", "6,001 operations", "loss.sum().backward()"]


def tagged(report):
    return {(text, *ends(report.graph, edge)) for edge, text in edge_tags(report, report.graph).items()}


def green(report):
    lanes = {lane.id: lane.title for lane in report.repair.graph.lanes}
    return {f"{node.label} in {lanes[node.lane]}" for node in report.repair.graph.nodes if node.repaired}


def test_findings_that_come_to_light_during_repair_are_drawn_too():
    report = checked("""
critic, log_sigma = torch.ones(3, requires_grad=True), torch.zeros(3, requires_grad=True)
critic_opt, opt = torch.optim.SGD([critic], lr=0.1), torch.optim.SGD([weight, log_sigma], lr=0.1)
sigma = log_sigma.exp()
losses = []
for step in range(12):
    fake = (weight + sigma * torch.randn(3)).tanh()
    critic_opt.zero_grad()
    d_loss = (critic * fake).sum()
    d_loss.backward()
    critic_opt.step()
    opt.zero_grad()
    g_loss = -(critic * fake).sum()
    g_loss.backward()
    opt.step()
    losses.append(g_loss)
""")
    assert_pictures(report)
    remedies = {finding.tensors[0]: finding.remedies for finding in report.findings}
    assert remedies == {"fake": ("detach",), "sigma": ("recompute",), "losses": ("detach",)}
    first, second = "in Run 1, iteration 1", "in Run 1, iteration 2"
    assert {tag for tag in tagged(report) if tag[0] != "at fault"} == {
        ("fix: detach", f"fake {first}", f"d_loss {first}"),
        ("fix: recompute", "sigma in Before the loop", f"fake {second}"),
        ("fix: detach", f"g_loss {first}", f"losses {first}"),
    }
    assert [row.label for row in lifetimes.rows(report)[:3]] == list(remedies)
    assert {f"fake {first}", f"sigma {first}", f"sigma {second}", f"losses {first}"} <= green(report)
    assert {(f"fake {second}", f"d_loss {second}"), (f"g_loss {first}", f"losses {first}")} <= {
        *edges(report.repair.graph, "cut")
    }


def test_two_faults_of_one_kind_are_each_tagged_with_their_own_remedy():
    report = checked("""
frozen = torch.ones(3, requires_grad=True)
opt = torch.optim.SGD([weight], lr=0.1)
target = frozen.tanh()
gain = weight.exp()
for step in range(4):
    opt.zero_grad()
    out = gain * 2
    loss = (out - target).pow(2).sum()
    loss.backward()
    opt.step()
""")
    assert_pictures(report)
    fixes = {(text, source.split()[0], target.split()[0]) for text, source, target in tagged(report)}
    assert {fix for fix in fixes if fix[0] != "at fault"} == {
        ("fix: detach", "frozen", "target"),
        ("fix: recompute", "gain", "out"),
    }
    # A constant has no graph, and is drawn all the same.
    assert "target in Before the loop" in green(report)
    assert ("target in Before the loop", "loss in Run 1, iteration 2") in edges(report.repair.graph, "cut")


def test_an_edit_to_a_backward_call_is_tagged_at_that_call():
    report = checked("""
x = torch.ones(3, requires_grad=True)
loss = (weight * x).tanh().sum()
(slope,) = torch.autograd.grad(loss, x)
total = loss + (weight * (x + slope.sign())).sum()
total.backward()
""")
    fixes = {(text, target.split()[0]) for text, _, target in tagged(report)}
    assert fixes == {("fix: retain", "torch.autograd.grad()"), ("at fault", "total")}


@pytest.mark.parametrize("order", [1, -1], ids=["after backward", "before backward"])
def test_a_steady_leak_is_a_straight_line_with_the_findings_own_figures(order):
    lines = "\n    ".join(["loss.backward()", "total += loss"][::order])
    report = checked(f"total = 0\nfor step in range(50):\n    loss = weight.exp().sum()\n    {lines}")
    chart = plot.plots(report)[0]
    before, after = chart.series
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in itertools.pairwise(before.lines[0])]
    assert len(slopes) > 4
    assert slopes == pytest.approx([slopes[-1]] * len(slopes), rel=0.1)
    figures = re.search(r"from ([\d,]+) to ([\d,]+) nodes", " ".join(report.findings[0].explanation))
    assert (before.summary, after.summary) == (f"{figures[1]} → {figures[2]}", "steady at 0")
    assert [label for _, label in chart.y_ticks] == ["0", "50", "100", "150"]


def test_a_reports_repr_is_a_summary():
    assert repr(checked(CARRIED)) == (
        "<Report findings: carried-state of state at the cell, line 3; verified fix: detach>"
    )


def test_a_cut_inside_a_sum_is_drawn_beside_the_sum():
    report = checked("""
scale = torch.ones(3, requires_grad=True)
opt = torch.optim.SGD([weight, scale], lr=0.1)
for step in range(3):
    fit = (weight * 2).sin().sum()
    penalty = scale.pow(2).sum()
    loss = fit + 0.1 * penalty.item()
    opt.zero_grad()
    loss.backward()
    opt.step()
""")
    assert_pictures(report)
    first = "in Run 1, iteration 1"
    assert edges(report.graph, "fault") == [(f"penalty {first}", f"loss {first}")]
    assert (f"fit {first}", f"loss {first}") in edges(report.graph, "flow")
    assert f"penalty {first}" in green(report)
    assert [row.label for row in lifetimes.rows(report)].count("penalty") == 1


def test_a_failure_to_draw_costs_neither_the_finding_nor_its_repair(monkeypatch):
    monkeypatch.setattr(Picture, "finished", lambda self: 1 / 0)
    report = checked(CARRIED)
    assert report.repair.verified
    assert report.notes == (
        "The picture is incomplete: autograd-magic itself failed (ZeroDivisionError: division by zero).",
    )
    assert "state.detach()" in render_html(report)
    assert view_data(report)["figures"] == {}
