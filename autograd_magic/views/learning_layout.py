"""Where everything in the Learning view is drawn: terms of the loss, then parameters, then optimizers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from autograd_magic.schema import Contents, GraphEdge, GraphNode, Route, Trainable
from autograd_magic.views import labels, layout
from autograd_magic.views.layout import (
    NODE_HEIGHT,
    TAG_HEIGHT,
    Arrow,
    Band,
    Box,
    Heading,
    Layout,
    Stroke,
    Tag,
    Tone,
)
from autograd_magic.views.learning import variable_of
from autograd_magic.views.wording import count

_TITLES = ("Terms of the loss", "Parameters", "Optimizers")
_STATES = {
    "trained": "trained",
    "no gradient": "no gradient",
    "no update": "not updated",
    "unknown": "no step seen",
}
_STEP_STROKES: dict[str, Stroke] = {
    "trained": "trains",
    "no gradient": "unused",
    "no update": "unused",
    "unknown": "flow",
}
_ORDER: tuple[Stroke, ...] = ("unused", "flow", "trains", "fault", "broken")  # the last on top
_MOST_GROUPS = 8  # beyond this, those with one fate share a box
_COLUMNS = 28
_TOP, _MARGIN, _PITCH, _HEADING_HEIGHT = 36, 12, 52, 20
_GAPS = 112, 60  # after the terms, and after the parameters
_BOX_SLACK, _ABOVE_BOX = 5, 7  # beside a box's text; between a heading and its box
_PORT_PITCH = 6
_BESIDE_TAG = 48  # so that it hides no arrow's ends


@dataclass(eq=False)
class _Item:
    """A box before it is placed."""

    node: GraphNode
    caption: str
    is_idle: bool = False
    heading: str = ""
    y: float = 0


class _Link(NamedTuple):
    """An arrow before it is placed."""

    source: _Item
    target: _Item
    stroke: Stroke
    finding: int | None = None


def lay_out_learning(report: Contents, repaired: bool = False) -> Layout | None:
    """The Learning view of the program, or of the repaired one. None if the report knows no route."""
    own = report.repair if repaired else report
    if own is None or not (own.routes and own.trainables):
        return None
    terms = {route: _term(route, index, report, repaired) for index, route in enumerate(own.routes)}
    for route, above in zip(own.routes, (None, *own.routes), strict=False):
        if above is None or above.backward_at != route.backward_at:
            terms[route].heading = route.backward_at.text
    # A fix moves nothing in the picture that it need not.
    order = [
        group.name for group in (*(report.repair.trainables if report.repair else ()), *report.trainables)
    ]
    trainables = sorted(own.trainables, key=lambda group: order.index(group.name))
    groups = {
        members: _group(members, index, trainables, report, repaired)
        for index, members in enumerate(_shared(trainables, own.routes))
    }
    gradients = [
        _Link(term, item, stroke, route.finding if stroke in ("fault", "broken") else None)
        for route, term in terms.items()
        for members, item in groups.items()
        if (stroke := _gradient(route, members[0], report))
    ]
    steps = _steps(groups, trainables)
    columns = [list(terms.values()), list(groups.values()), list(dict.fromkeys(s.target for s in steps))]
    _arrange(columns, gradients, steps)
    return _placed([column for column in columns if column], [*gradients, *steps], report)


def _term(route: Route, index: int, report: Contents, repaired: bool) -> _Item:
    before = [own for own in report.routes if own.backward_at == route.backward_at]
    sound = {own.term for own in before if not _is_blamed(own, report)}
    node = GraphNode(
        f"term{index}",
        "terms",
        "tensor",
        route.term,
        finding=route.finding if _is_blamed(route, report) else None,
        places=tuple(dict.fromkeys(filter(None, (route.made_at, route.backward_at)))),
        repaired=repaired and route.term not in sound and any(_is_blamed(own, report) for own in before),
    )
    where = labels.where([route.made_at] if route.made_at else [])
    state = "" if route.parameters else "no parameter" if node.finding is None else "dead term"
    return _Item(node, " · ".join(filter(None, [state, where])), is_idle=not route.parameters)


def _is_blamed(route: Route, report: Contents) -> bool:
    """Is the term at fault? One that trains is not, for a part of the model that no optimizer holds."""
    return route.finding is not None and (_is_cut(route.finding, report) or not route.trained)


def _is_cut(finding: int | None, report: Contents) -> bool:
    return finding is not None and report.findings[finding].kind == "cut-graph"


def _is_starved(group: Trainable) -> bool:
    return group.finding is not None and group.state in ("no gradient", "no update")


def _shared(trainables: Sequence[Trainable], routes: Sequence[Route]) -> list[tuple[Trainable, ...]]:
    """The groups for each box. The numbered layers of a stack share one, as all alike do in a crowd."""

    def boxes(depth: int) -> list[tuple[Trainable, ...]]:
        found: dict[object, list[Trainable]] = {}
        for group in trainables:
            kin = (re.sub(r"\[\d+\]", "[]", group.name), variable_of(group.name), "")[depth]
            ways = ((group.name in route.parameters, group.name in route.trained) for route in routes)
            found.setdefault((replace(group, name=kin), *ways), []).append(group)
        return list(map(tuple, found.values()))

    return next((own for own in map(boxes, (0, 1)) if len(own) <= _MOST_GROUPS), boxes(2))


def _group(
    members: tuple[Trainable, ...],
    index: int,
    everything: Sequence[Trainable],
    report: Contents,
    repaired: bool,
) -> _Item:
    first, names = members[0], tuple(group.name for group in members)
    starved = [group.name for group in report.trainables if _is_starved(group)]
    node = GraphNode(
        f"group{index}",
        "groups",
        "parameter",
        _name(names, [group.name for group in everything]),
        tensors=names,
        finding=first.finding if _is_starved(first) else None,
        repaired=repaired
        and first.state == "trained"
        and any(_overlap(a, b) for a in names for b in starved),
    )
    parts = f"{count(len(names), 'part')} · " if "…" in node.label else ""
    return _Item(node, parts + _STATES[first.state], is_idle=first.state in ("no gradient", "no update"))


def _overlap(name: str, other: str) -> bool:
    short, long = sorted((name, other), key=len)
    return f"{long}.".startswith((f"{short}.", f"{short}["))


def _name(names: Sequence[str], everything: Sequence[str]) -> str:
    """What stands for these groups and no other."""
    first = names[0]
    if len(names) == 1:
        return first
    for end in reversed([match.start() for match in re.finditer(r"[.[]", first)]):
        if {name for name in everything if _overlap(name, first[:end])} == set(names):
            return first[:end]
    patterns = {re.sub(r"\[\d+\]", "[…]", name) for name in names}
    return patterns.pop() if len(patterns) == 1 else f"{first}, …"


def _gradient(route: Route, group: Trainable, report: Contents) -> Stroke | None:
    """The stroke from a term to a group of parameters; None for no arrow."""
    is_reached = group.name in route.parameters
    if group.name in route.trained:
        return "trains"
    if _is_cut(route.finding, report):
        if group.finding == route.finding:
            return "broken"
    elif route.finding is not None and is_reached and (group.finding == route.finding or not route.trained):
        return "fault"
    if not is_reached:
        return None
    # Where the run ended before a step, nobody knows what would have become of the gradient.
    is_open = group.state == "unknown" or (
        not route.trained and any(own.state == "unknown" for own in report.trainables)
    )
    return "flow" if is_open else "unused"


def _steps(groups: dict[tuple[Trainable, ...], _Item], trainables: Sequence[Trainable]) -> list[_Link]:
    known: dict[tuple[str, str], _Item] = {}
    links = []
    for (group, *_), item in groups.items():
        finding = group.finding if group.state == "no update" else None
        stroke = _STEP_STROKES[group.state] if finding is None else "broken"
        for end in _updaters(group, trainables):
            end.node = replace(end.node, id=f"step{len(known)}")
            links.append(_Link(item, known.setdefault((end.node.label, end.caption), end), stroke, finding))
    return links


def _updaters(group: Trainable, trainables: Sequence[Trainable]) -> Iterator[_Item]:
    """The optimizers that hold it, or what stands in their place."""
    blank = GraphNode("", "steps", "backward", "no optimizer")
    if group.optimizers or group.updated_at:
        for name in group.optimizers or ["an optimizer"]:
            places = next((own for own in trainables if own.optimizers == (name,) and own.updated_at), group)
            node = replace(blank, label=name, places=places.updated_at)
            yield _Item(node, labels.where(node.places) or "no step seen", is_idle=not node.places)
    elif group.state == "trained":
        yield _Item(blank, "updated in place")
    elif group.state == "no update" and group.finding is not None:
        yield _Item(blank, "", is_idle=True)


def _arrange(columns: list[list[_Item]], gradients: Sequence[_Link], steps: Sequence[_Link]) -> None:
    """Give each a height, near those that it is joined to. What one optimizer holds stays together."""
    terms, groups, optimizers = columns
    y = 0
    for term in terms:
        y += _HEADING_HEIGHT if term.heading else 0
        term.y, y = y, y + _PITCH

    def pull(items: Sequence[_Item]) -> float:
        own = [link for link in gradients if link.target in items]
        heights = [link.source.y for link in own if link.stroke != "unused"] or [
            link.source.y for link in own
        ]
        return fmean(heights) if heights else y

    optimizer_of = {link.source: link.target for link in reversed(steps)}
    kin = {
        item: [other for other in groups if optimizer_of.get(other) is optimizer_of.get(item)]
        for item in groups
    }
    groups[:] = sorted(groups, key=lambda item: (pull(kin[item]), groups.index(kin[item][0])))
    spare = (terms[-1].y + terms[0].y - (len(groups) - 1) * _PITCH) / 2
    for index, item in enumerate(groups):
        item.y = spare + index * _PITCH
    for item in optimizers:
        item.y = fmean(link.source.y for link in steps if link.target is item)
    optimizers.sort(key=lambda item: item.y)
    for above, item in pairwise(optimizers):
        item.y = max(item.y, above.y + _PITCH)


def _placed(columns: list[list[_Item]], links: Sequence[_Link], report: Contents) -> Layout:
    items = [item for column in columns for item in column]
    short = labels.abbreviated((text for item in items for text in (item.node.label, item.heading)), _COLUMNS)
    shift = _TOP + NODE_HEIGHT // 2 - min(item.y - (_HEADING_HEIGHT if item.heading else 0) for item in items)
    tags = _tags(links, report)
    boxes: dict[_Item, Box] = {}
    bands, headings, x = [], [], 0
    for title, column, gap in zip(_TITLES, columns, (*_GAPS, 0), strict=False):
        widths = (layout.box_width(short[item.node.label], item.caption) for item in column)
        room = (labels.width_of(short[item.heading], labels.HEADING_WIDTH) for item in column)
        half = max(*widths, *room, labels.width_of(title, labels.TITLE_WIDTH)) // 2 + _BOX_SLACK
        for item in column:
            tone: Tone = layout.tone_of(item.node)
            tone = "idle" if tone == "plain" and item.is_idle else tone
            y = round(item.y + shift)
            boxes[item] = Box(
                item.node, short[item.node.label], item.caption, x + _MARGIN + half, y, 2 * half, tone
            )
            if item.heading:
                headings.append(Heading(short[item.heading], x + _MARGIN, y - NODE_HEIGHT // 2 - _ABOVE_BOX))
        bands.append(Band(title, "", x, 2 * (half + _MARGIN)))
        tagged = (
            layout.tag_width(text) + _BESIDE_TAG for link, text in tags.items() if link.source in column
        )
        x += bands[-1].width + max([gap, *tagged])

    arrows: list[Arrow] = []
    for link in sorted(links, key=lambda link: _ORDER.index(link.stroke)):
        source, target = boxes[link.source], boxes[link.target]
        start = source.x + source.width // 2, source.y
        end = target.x - target.width // 2, target.y + _port(link, links)
        tag = None
        if text := tags.get(link):
            tag = Tag(text, (start[0] + end[0]) // 2, (start[1] + end[1]) // 2, layout.tag_width(text))
            others = (arrow.tag for arrow in arrows if arrow.tag and abs(arrow.tag.x - tag.x) < tag.width)
            tag = None if any(abs(other.y - tag.y) < TAG_HEIGHT for other in others) else tag
        edge = GraphEdge(
            source.node.id, target.node.id, "flow" if link.finding is None else "fault", link.finding
        )
        arrows.append(Arrow(edge, (start, end), tag, link.stroke, is_curve=True))
    height = layout.height_of(boxes.values())
    width = bands[-1].x + bands[-1].width
    return Layout(width, height, tuple(bands), tuple(boxes.values()), tuple(arrows), tuple(headings))


def _port(link: _Link, links: Sequence[_Link]) -> int:
    """How far below its target's centre an arrow arrives. Each stroke has a head of its own."""
    arriving = sorted((own for own in links if own.target is link.target), key=lambda own: own.source.y)
    strokes = list(dict.fromkeys(own.stroke for own in arriving))
    return (2 * strokes.index(link.stroke) - len(strokes) + 1) * _PORT_PITCH


def _tags(links: Sequence[_Link], report: Contents) -> dict[_Link, str]:
    """A tag for each finding, at the last place where its gradient is seen."""
    verb = "fix" if report.repair and report.repair.verified else "try"
    tags = {}
    for index, finding in enumerate(report.findings):
        own = [link for link in links if link.finding == index and link.stroke == "broken"]
        if own := own or [link for link in links if link.finding == index]:
            flattest = min(own, key=lambda link: abs(link.source.y - link.target.y))
            tags[flattest] = f"{verb}: {', '.join(finding.remedies)}" if finding.remedies else "at fault"
    return tags
