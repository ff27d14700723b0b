"""Hold a report's pictures to its findings and its repair."""

import re

from autograd_magic.views import lifetimes
from autograd_magic.views.layout import lay_out
from autograd_magic.views.marks import edge_tags


def assert_pictures(report):
    graph, repair = report.graph, report.repair
    tags = {a.edge: a.tag.text for a in lay_out(graph, edge_tags(report, graph)).arrows if a.tag}
    rows = lifetimes.rows(report)
    for index, finding in enumerate(report.findings):
        marked = [node for node in graph.nodes if index in node.findings]
        assert {node.place for node in marked} & {finding.made_at, finding.changed_at}, "no marked node"
        assert any(row.finding == index for row in rows), "no row"
        ids = {node.id for node in marked}
        own = [
            text for edge, text in tags.items() if edge.finding == index or {edge.source, edge.target} & ids
        ]
        assert own, "no tag"
        assert all(any(remedy in text for text in own) for remedy in finding.remedies), "no tag for its edit"
        if repair and repair.verified:
            _assert_change_shown(report, index)
    for growth in graph.growth:
        counts = {f"{growth.points[end][2]:,}" for end in (0, -1)}
        stated = (re.findall(r"\d[\d,]*(?= to| node)", " ".join(f.explanation)) for f in report.findings)
        assert counts in map(set, stated), "the plot counts other nodes than the text"
    tagged = {remedy for edge in tags for remedy in edge.remedies}
    assert tagged == set(repair.remedies if repair else ()) - {"drop-retain"}
    for row in report.crossings:
        assert "param_groups" not in row.name or row.role == "parameter"
        if row.role == "at fault":
            assert row.lanes, f"{row.name} has no bar"
        columns = " ".join(lane.id for lane in lifetimes.columns(report) if lane.id not in row.unseen)
        assert all(" ".join(life) in columns for life in row.lives), f"{row.name} dies and comes back"


def _assert_change_shown(report, index):
    finding, after = report.findings[index], report.repair.graph
    green = {node.id: node for node in after.nodes if node.repaired}
    assert green, "nothing is green"
    assert not any(edge.role == "fault" for edge in after.edges)
    if "detach" in finding.remedies:
        ends = {end for edge in after.edges if edge.role == "cut" for end in (edge.source, edge.target)}
        cut = [green[end] for end in ends & green.keys()]
        assert any(_is_about(node, finding) for node in cut), "no dashed cut at the tensor"
    if finding.remedies == ("recompute",) and "iterations" in finding.spans:
        lanes = {lane.id: lane for lane in after.lanes}
        assert any(lanes[node.lane].iteration for node in green.values()), "not made in the loop"


def _is_about(node, finding):
    lines = {finding.made_at, finding.changed_at, *(annotation.place for annotation in finding.annotations)}
    return node.place in lines or not set(finding.tensors).isdisjoint(node.tensors)
