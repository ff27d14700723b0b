"""The words written on a graph's edges: where the repair acts, and where a graph is cut."""

from __future__ import annotations

from autograd_magic.report import Graph, GraphEdge, Kind, Place, Remedy, Report

# A repair lists its remedies for all findings together. These are the ones that can answer each kind.
_REMEDIES: dict[Kind, tuple[Remedy, ...]] = {
    "carried-state": ("detach", "reallocate", "recompute"),
    "computed-once": ("recompute", "detach"),
    "reused-buffer": ("reallocate", "detach", "out-of-place"),
    "shared-graph": ("merge", "retain", "detach", "recompute", "reorder"),
    "modified-in-place": ("out-of-place", "reorder", "detach", "recompute"),
    "graph-leak": ("detach",),
    "cut-graph": ("reconnect",),
    "not-updated": ("register", "reorder"),
}


def edge_tags(report: Report, graph: Graph) -> dict[GraphEdge, str]:
    """A tag for the first edge of each fault, and for the first cut."""
    first_edges: dict[tuple[str, int | None], GraphEdge] = {}
    for edge in graph.edges:
        if edge.role != "flow":
            first_edges.setdefault((edge.role, edge.finding), edge)
    tags: dict[GraphEdge, str] = {}
    for edge in first_edges.values():
        tags |= {edge: "values only"} if edge.role == "cut" else _fault_tags(report, edge)
    return _one_for_each_target(tags)


def _fault_tags(report: Report, edge: GraphEdge) -> dict[GraphEdge, str]:
    if report.repair is None or edge.finding is None:
        return {edge: "at fault"}
    kind = report.findings[edge.finding].kind
    remedy = next((remedy for remedy in _REMEDIES[kind] if remedy in report.repair.remedies), None)
    if remedy == "detach" and kind in ("shared-graph", "modified-in-place"):
        # The use to detach is often not the one that fails: a GAN's fake, in the discriminator's loss.
        removed = _removed_edges(report.graph, report.repair.graph, edge.source)
        return {edge: "at fault"} | dict.fromkeys(removed[:1], "fix: detach")
    return {edge: f"fix: {remedy}" if remedy else "at fault"}


def _removed_edges(before: Graph, after: Graph, source: str) -> list[GraphEdge]:
    def targets(graph: Graph) -> dict[GraphEdge, Place | None]:
        places = {node.id: node.place for node in graph.nodes}
        return {edge: places[edge.target] for edge in graph.edges if places[edge.source] == origin}

    origin = next(node.place for node in before.nodes if node.id == source)
    kept = set(targets(after).values())
    return [edge for edge, place in targets(before).items() if place not in kept] if after.nodes else []


def _one_for_each_target(tags: dict[GraphEdge, str]) -> dict[GraphEdge, str]:
    """Tags stand at an arrow's head, where two would cover each other."""
    merged = {}
    for target in dict.fromkeys(edge.target for edge in tags):
        edges = [edge for edge in tags if edge.target == target]
        first, *others = dict.fromkeys(tags[edge] for edge in edges)
        merged[edges[0]] = ", ".join([first, *(text.removeprefix("fix: ") for text in others)])
    return merged
