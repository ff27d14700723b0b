"""Make the record of each cut: what lies behind it, and which line and expression are to blame."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

import torch

from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph, values
from autograd_magic.torch_api.graph import Node
from autograd_magic.trace.leaves import Leaves
from autograd_magic.trace.lineage import Cut, How, Parts
from autograd_magic.trace.records import Leaf, Trace
from autograd_magic.trace.timeline import Timeline

Upstream = Node  # where a gradient would go: a `grad_fn`, or a leaf tensor


class CutLog:
    """Makes each `Cut` once, and places it at the expression that made it."""

    def __init__(self, trace: Trace, timeline: Timeline, leaves: Leaves) -> None:
        self._trace = trace
        self._timeline = timeline
        self._leaves = leaves
        self._known: dict[object, Cut] = {}  # a loop makes each once
        self._beneath: dict[int, frozenset[Leaf]] = {}
        self._unplaced: list[Cut] = []
        self._last_expression: ast.expr | None = None
        self._last_statement: Statement | None = None
        self._switch: tuple[How, Statement | None] | None = None  # what has turned grad mode off

    @property
    def _statement(self) -> Statement | None:
        serial = self._timeline.link[0]
        return None if serial is None else self._timeline.statements[serial]

    def before_statement(self, statement: Statement) -> None:
        previous, self._last_statement, self._last_expression = self._last_statement, statement, None
        if torch.is_grad_enabled():
            self._switch = None
        elif self._switch is None:
            self._switch = self._switch_before(statement, previous)

    def _switch_before(
        self, statement: Statement, previous: Statement | None
    ) -> tuple[How, Statement | None]:
        if previous and isinstance(previous.node, ast.With) and statement.parent is previous:
            return "no-grad", previous
        if previous is None or previous.calls_to("set_grad_enabled"):
            return "switched-off", previous
        caller = self._timeline.now().calls[-2:][0]
        return "function" if values.inside_custom_function() else "no-grad", caller

    def after_expression(self, statement: Statement, node: ast.expr) -> None:
        """The first expression to finish after a cut is the one that made it."""
        self._last_expression = node
        unplaced, self._unplaced = self._unplaced, []
        for cut in (cut for cut in unplaced if cut.statement is statement):
            cut.expression = node
            name = node.attr if isinstance(node, ast.Attribute) else syntax.called_name(node)
            if name == "sample" and cut.how in ("library", "flat"):
                cut.how = "sample"
            elif cut.how == "detach" and name not in ("detach", "detach_", "data"):
                cut.how = "library"

    def of_grad_mode(self, origins: Sequence[Upstream]) -> Cut:
        if self._switch is None:  # it is off only within this statement
            return self.made("function" if values.inside_custom_function() else "library", origins)
        return self._interned(*self._switch, None, origins, frozenset())

    def note_grad_mode_is_on(self) -> None:
        self._switch = None

    def made(self, how: How, origins: Sequence[Upstream], earlier: Parts = ()) -> Cut:
        """The cut that the running expression makes. With no origins, it waits behind the earlier ones."""
        after = frozenset(cut for part in earlier for cut in part if not cut.after and not origins)
        cut = self._interned(how, self._statement, self._last_expression, origins, after)
        if cut.expression is None:
            self._unplaced.append(cut)
        return cut

    def _interned(
        self,
        how: How,
        statement: Statement | None,
        position: ast.expr | None,
        origins: Sequence[Upstream],
        after: frozenset[Cut],
    ) -> Cut:
        leaves, updates = self.leaves_beneath(origins), len(self._trace.updates)
        key = how, statement, position, leaves, updates, after
        cut = self._known.get(key) or self._known.setdefault(key, Cut(how, statement, leaves, updates, after))
        calls = self._timeline.now().calls
        depth = next((depth for depth, call in enumerate(calls) if statement in call.enclosing), None)
        cut.callers.add(calls[: -1 if depth is None else depth])  # not the functions that a block calls
        if depth is not None:
            cut.lines.update(
                own for own in (calls[depth], *calls[depth].enclosing) if own.parent is statement
            )
        for node in (origin for origin in origins if not isinstance(origin, torch.Tensor)):
            operands = graph.edges(node) if type(node).__name__.startswith("SubBackward") else ()
            cut.sources.update(graph.birth(own) for own in (node, *dict(operands)) if own is not None)
        return cut

    def leaves_beneath(self, origins: Iterable[Upstream]) -> frozenset[Leaf]:
        return frozenset().union(*map(self._leaves_beneath, origins))

    def _leaves_beneath(self, origin: Upstream) -> frozenset[Leaf]:
        if isinstance(origin, torch.Tensor):
            return frozenset([self._leaves.of(origin)])
        found: set[Leaf] = set()
        pending, seen = [origin], {origin, None}
        for node in pending:
            if issubclass(type(node), graph.AccumulateGrad):
                found.add(self._leaves.of(node.variable))
            elif graph.birth(node) in self._beneath:
                found |= self._beneath[graph.birth(node)]
            else:
                new = {child for child, _ in graph.edges(node)} - seen
                seen |= new
                pending += new
        return self._beneath.setdefault(graph.birth(origin), frozenset(found))
