from dataclasses import replace
from itertools import combinations, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from autograd_magic.schema import Graph, GraphEdge, GraphNode, Lane, Route, Trainable
from autograd_magic.views.figures import figures_of
from autograd_magic.views.labels import abbreviated
from autograd_magic.views.layout import NODE_HEIGHT, TAG_HEIGHT, lay_out
from autograd_magic.views.learning_layout import lay_out_learning
from tests.views import reports


@st.composite
def graphs(draw):
    lanes = tuple(Lane(name, f"lane {name}") for name in "abcd")
    places = draw(
        st.lists(st.tuples(st.sampled_from("abcd"), st.text("xy界", max_size=30)), min_size=1, max_size=14)
    )
    nodes = tuple(GraphNode(str(index), lane, "tensor", label) for index, (lane, label) in enumerate(places))
    ids = st.sampled_from([node.id for node in nodes])
    edges = draw(
        st.lists(st.builds(GraphEdge, ids, ids, st.sampled_from(["flow", "fault", "cut"])), max_size=25)
    )
    return Graph(lanes, nodes, tuple(edges))


def extent(item, height):
    return item.x - item.width / 2, item.y - height / 2, item.x + item.width / 2, item.y + height / 2


def overlap(one, other):
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]


@settings(deadline=None)
@given(graphs())
def test_nothing_covers_a_node_or_leaves_the_picture(graph):
    placed = lay_out(graph, dict.fromkeys(graph.edges[:6], "fix: out-of-place"))
    boxes = [extent(box, NODE_HEIGHT) for box in placed.boxes]
    tags = [extent(arrow.tag, TAG_HEIGHT) for arrow in placed.arrows if arrow.tag]
    segments = [(*min(ends), *max(ends)) for arrow in placed.arrows for ends in pairwise(arrow.points)]

    assert len(boxes) == len(graph.nodes)
    assert not any(overlap(*pair) for pair in combinations(boxes + tags, 2))
    assert not any(overlap(box, other) for box in boxes for other in tags + segments)
    assert all(left == right or top == bottom for left, top, right, bottom in segments)
    for left, top, right, bottom in boxes + tags + segments:
        assert 0 <= left <= right <= placed.width
        assert 0 <= top <= bottom <= placed.height


def test_carried_state_is_one_level_arrow_over_the_border_between_iterations():
    placed = lay_out(reports.FAULTY.graph, {})
    fault = placed.arrows[-1]
    (start_x, start_y), (end_x, end_y) = fault.points
    assert fault.edge.role == "fault"
    assert start_y == end_y
    assert start_x < placed.bands[2].x < end_x


def test_two_faults_that_meet_in_one_node_keep_a_tag_each():
    nodes = [GraphNode(name, lane, "tensor", name) for name, lane in ("xa", "ya", "zb")]
    tags = {GraphEdge("x", "z", "fault", 0): "fix: detach", GraphEdge("y", "z", "fault", 1): "fix: recompute"}
    placed = lay_out(Graph((Lane("a", "a"), Lane("b", "b")), tuple(nodes), tuple(tags)), tags)
    assert {arrow.edge: arrow.tag.text for arrow in placed.arrows} == tags
    assert [arrow.tag.y for arrow in placed.arrows] == [arrow.points[-1][1] for arrow in placed.arrows]


def test_a_cut_that_is_the_fault_is_drawn_as_both():
    def strokes(report):
        graph = next(figure for figure in figures_of(report) if figure[:2] == ("graph", "before"))
        return set(graph.legend)

    assert strokes(reports.FAULTY) == {"flow", "fault"}
    assert strokes(reports.DEAD_TERM) == {"flow", "broken"}


def test_a_shared_box_gives_the_stretch_of_its_lines():
    places = reports.MADE, reports.GUESS, reports.LOSS, reports.BACKWARD
    node = GraphNode("n", "a", "tensor", "loss (+3)", reports.BACKWARD, places=places)
    (box,) = lay_out(Graph((Lane("a", "a"),), (node,)), {}).boxes
    assert box.caption == "In [4], lines 3\N{EN DASH}6 (+1)"


def test_long_names_keep_what_tells_them_apart():
    names = [f"model.transformer.layers[{layer}].self_attention.out_proj.weight" for layer in (3, 11)]
    short = abbreviated([*names, "a_single_name_that_is_far_too_long"])
    assert ["[3]" in short[names[0]], "[11]" in short[names[1]]] == [True, True]
    assert max(map(len, short.values())) <= 28


@given(st.sets(st.text("ab.", max_size=6).map(lambda middle: f"{'x' * 15}{middle}{'y' * 15}")))
def test_no_two_names_are_shortened_alike(names):
    assert len(set(abbreviated(names).values())) == len(names)


@st.composite
def learning_reports(draw):
    names = draw(
        st.lists(st.from_regex(r"[ab](\[[0-3]\]|\.[xyz]){0,2}", fullmatch=True), unique=True, min_size=1)
    )
    states = st.sampled_from(["trained", "no gradient", "no update", "unknown"])
    optimizers = st.lists(st.sampled_from(["opt", "other"]), unique=True).map(tuple)
    findings, groups = st.sampled_from([None, 0]), st.lists(st.sampled_from(names), unique=True).map(tuple)
    places = st.sampled_from([reports.BACKWARD, reports.STEP])
    routes = st.builds(
        Route, places, places, st.text("xy", max_size=40), groups, st.just(()), groups, findings
    )
    return replace(
        reports.DEAD_TERM,
        routes=tuple(draw(st.lists(routes, min_size=1, max_size=6, unique=True))),
        trainables=tuple(
            Trainable(name, draw(optimizers), (), draw(states), draw(findings)) for name in names
        ),
    )


@settings(deadline=None, max_examples=50)
@given(learning_reports())
def test_the_learning_view_shows_each_term_and_group_once_and_covers_none(report):
    placed = lay_out_learning(report)
    shown = [name for box in placed.boxes for name in box.node.tensors]
    assert sorted(shown) == sorted(group.name for group in report.trainables)
    assert [box.node.label for box in placed.boxes[: len(report.routes)]] == [
        own.term for own in report.routes
    ]
    extents = [extent(box, NODE_HEIGHT) for box in placed.boxes]
    extents += [extent(arrow.tag, TAG_HEIGHT) for arrow in placed.arrows if arrow.tag]
    assert not any(overlap(*pair) for pair in combinations(extents, 2))
    assert all(
        0 <= x <= right <= placed.width and 0 <= y <= low <= placed.height for x, y, right, low in extents
    )


def test_an_edit_on_the_way_into_a_leak_keeps_clear_of_the_edge_that_leaves_it():
    nodes = [GraphNode(name, lane, "tensor", name) for name, lane in ("xa", "ya", "za", "pb", "qb", "rb")]
    stored, kept = GraphEdge("x", "z"), GraphEdge("z", "r", "fault", 0)
    graph = Graph((Lane("a", "a"), Lane("b", "b")), tuple(nodes), (stored, kept))
    into, out = lay_out(graph, {stored: "fix: detach"}).arrows
    assert extent(into.tag, TAG_HEIGHT)[3] < out.points[0][1]
