"""The words written on a graph's edges: where each edit goes, what is at fault, and where a graph is cut."""

from __future__ import annotations

from autograd_magic.schema import Contents, Graph, GraphEdge


def edge_tags(report: Contents, graph: Graph) -> dict[GraphEdge, str]:
    """A tag for each edit, for one edge of each fault that has no edit on it, and for the first cut."""
    verb = "fix" if report.repair and report.repair.verified else "try"
    tags = {edge: f"{verb}: {', '.join(edge.remedies)}" for edge in graph.edges if edge.remedies}
    tagged = {(edge.role, edge.finding) for edge in tags}
    for edge in graph.edges:
        if edge.role != "flow" and (edge.role, edge.finding) not in tagged:
            tagged.add((edge.role, edge.finding))
            tags[edge] = "values only" if edge.role == "cut" else _fault_tag(report)
    return tags


def _fault_tag(report: Contents) -> str:
    """The tag of a fault's edge. A report of release 0.1 does not say where its edit goes.

    For a lone carried graph, it goes on this edge.
    """
    remedies = report.repair.remedies if report.repair else ()
    is_plain = len(remedies) == len(report.findings) == 1 and report.findings[0].kind == "carried-state"
    return f"fix: {remedies[0]}" if is_plain and not report.findings[0].remedies else "at fault"
