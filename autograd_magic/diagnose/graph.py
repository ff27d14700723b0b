"""Fold a trace into the few dozen nodes that a person can take in."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence

from autograd_magic.diagnose import origins, wording
from autograd_magic.diagnose.cause import Cause, Leaking, Overwritten, write_of
from autograd_magic.diagnose.crossings import Crossings
from autograd_magic.diagnose.frontier import roots_of
from autograd_magic.diagnose.lanes import Lanes
from autograd_magic.diagnose.sketch import LAST, DraftNode, Sketch, backward_label, tensors_label
from autograd_magic.program.source import Statement
from autograd_magic.schema import Lane, Place
from autograd_magic.trace.records import Leaf, Moment, Operation, Pass, Scan, Trace

_MOST_STATEMENTS = 8  # beyond this, a function's statements fold into its call
_MOST_PASSES_PER_LANE = 4
_MOST_PARAMETER_NODES = 4


Draw = Callable[["GraphBuilder", int, Cause], None]


class GraphBuilder:
    """Draws the passes of one trace into a sketch, and marks its causes there."""

    def __init__(
        self,
        trace: Trace,
        causes: Mapping[int, Cause],
        unfolded: Collection[Place] = (),
        like: GraphBuilder | None = None,
    ) -> None:
        """`causes` go by their findings' indices. With `like`, it folds as that one does, to be compared."""
        self.trace = trace
        self._causes = causes
        at_fault = [p for cause in causes.values() for p in (cause.earlier, cause.at) if p]
        self.lanes = Lanes(trace, at_fault, like.sketch.lanes if like and not causes else ())
        used = {moment.calls for cause in causes.values() for moment in cause.uses}
        first = [p for iteration in self.lanes.drawn for p in _chosen(iteration.passes, used)]
        self.passes = [p for p in dict.fromkeys(first + at_fault) if self.lanes.of_pass(p)]
        self._depth: int = like._depth if like else _fitting_depth(self.passes)
        self._blame = {op.birth: index for index, cause in causes.items() for op in cause.operations}
        self._unfolded: set[Place] = {*unfolded, *(like._unfolded if like else ())}
        self.crossings = Crossings(trace, causes)
        self.sketch: Sketch = Sketch()
        self._parameters: dict[DraftNode, dict[str, None]] = {}

    def build(self, draw: Draw) -> GraphBuilder:
        """Fill the sketch. `draw` adds what is peculiar to each cause's kind."""
        self.sketch.lanes = {lane.id: lane for lane in self.lanes.described()}
        for at in self.passes:
            self._add_pass(at)
        self._name_drafts()
        for index, cause in self._causes.items():
            draw(self, index, cause)
            if not self.sketch.at_fault(index):
                self._add_apart(index, cause)
        self._name_parameters()
        self._add_cuts()
        return self

    def _add_pass(self, at: Pass) -> None:
        end = self.backward(at)
        if at.operations is None:  # too large or too late to have been copied
            whole = self.sketch.draft(end.lane, None, "statement", wording.count(at.nodes, "operation"))
            whole.order = at.clock, at.index - 0.5
            self.connect_parameters(at.leaves or (), whole)
            self.sketch.connect(whole, end)
            return
        drafts = {operation: self._draft_of(operation) for operation in at.operations}
        for operation, draft in drafts.items():
            self.connect_parameters(operation.leaves, draft)
            for source in operation.inputs:
                self._connect(source, drafts[source], draft, operation.made, at)
        for root in roots_of(at):
            self._connect(root, drafts[root], end, at.moment, at)

    def backward(self, at: Pass) -> DraftNode:
        """The draft node of a pass."""
        draft = self.sketch.draft(self.lanes.of_pass(at) or "", at.statement, "backward")
        draft.label, draft.order = backward_label(at.statement, at.is_grad), (at.clock, at.index)
        return draft

    def _draft_of(self, operation: Operation) -> DraftNode:
        index = self._blame.get(operation.birth)
        calls = operation.made.calls if operation.made else ()
        statement = self._statement(calls) if index is None else self._causes[index].stores[0]
        draft = self.sketch.draft(self.lanes.of_birth(operation.birth, operation.made), statement)
        draft.add(operation)
        if index is not None:
            draft.blame(index)
            draft.makers.update(maker.place for maker in [self._statement(calls)] if maker)
        return draft

    def _statement(self, calls: Sequence[Statement]) -> Statement | None:
        hidden = (call for call in reversed(calls[self._depth :]) if call.place in self._unfolded)
        return next(hidden, calls[: self._depth][-1] if calls else None)

    def _connect(
        self, operation: Operation, source: DraftNode, target: DraftNode, used: Moment | None, at: Pass
    ) -> None:
        index = self._blame.get(operation.birth)
        cause = None if index is None else self._causes[index]
        if cause and cause.at is at and (used in cause.uses or not (cause.uses or write_of(cause))):
            self.sketch.connect(source, target, "fault", index)
        else:
            self.sketch.connect(source, target)

    def connect_parameters(self, leaves: Collection[Leaf], target: DraftNode) -> None:
        for name in sorted(leaf.name for leaf in leaves if leaf.name):
            owner = name.partition(".")[0].partition("[")[0]
            owners = [draft.label for draft in self._parameters]
            if owner not in owners and len(owners) >= _MOST_PARAMETER_NODES:
                owner = "others"
            draft = self.sketch.draft(self.lanes.of_parameters, None, "parameter", owner)
            self._parameters.setdefault(draft, {})[name] = None
            self.sketch.connect(draft, target)

    def _name_parameters(self) -> None:
        for draft, names in self._parameters.items():
            draft.tensors = tuple(sorted(names))
            draft.label = draft.tensors[0] if len(names) == 1 else draft.label

    def _name_drafts(self) -> None:
        drafts = {birth: draft for draft in self.sketch.drafts.values() for birth in draft.operations}
        for scan in self.trace.scans:
            for birth, bindings in scan.by_node.items():
                if maker := drafts.get(birth) or self._draft_beside(birth, scan):
                    maker.bindings += bindings
        for draft in self.sketch.drafts.values():
            if draft.findings and not isinstance(self._causes[draft.findings[0]], Overwritten):
                self.blame(draft, draft.findings[0])

    def _draft_beside(self, birth: int, scan: Scan) -> DraftNode | None:
        """The draft of a result that no pass went through, such as an LSTM's last state."""
        made = self.trace.births.get(birth)
        if made is None or not self.lanes.of_scan(scan):
            return None
        return self.sketch.drafts.get(
            (self.lanes.of_birth(birth, made), "tensor", self._statement(made.calls))
        )

    def blame(self, draft: DraftNode, index: int) -> None:
        """Mark it as at fault in this finding, and name it after that finding's tensors."""
        cause = self._causes[index]
        draft.blame(index)
        draft.tensors = cause.finding.tensors
        draft.label = tensors_label(cause.bindings) or ", ".join(draft.tensors)

    def _add_apart(self, index: int, cause: Cause) -> None:
        """A lane of its own for a fault that no drawn backward pass goes through."""
        is_leak = isinstance(cause, Leaking)
        lane = Lane(f"finding{index}", "Outside backward" if is_leak else "At the fault")
        self.sketch.lanes[lane.id] = lane
        writer = write.moment.calls[-1] if (write := write_of(cause)) else cause.stores[0]
        culprit = self.sketch.draft(lane.id, writer)
        self.blame(culprit, index)
        culprit.order = 0, 0
        if is_leak:
            graphs = self.sketch.draft(lane.id, None, "statement", "each step's result")
            self.sketch.connect(graphs, culprit, "fault", index)
        else:
            used = cause.uses[0] if cause.uses else cause.at.moment if cause.at else None
            user = self.sketch.draft(lane.id, used.calls[-1] if used and used.calls else None, "statement")
            user.order = LAST
            self.sketch.connect(culprit, user, "fault", index)

    def _add_cuts(self) -> None:
        """Join each detached state to its first reader in the next iteration."""
        for state in self.crossings.detached_states():
            for draft in self.sketch.drafts.values():
                if (
                    draft.kind == "tensor"
                    and draft.statement
                    and state.keys[-1] in draft.statement.stored_keys
                ):
                    draft.bindings += [state] if origins.closeness(draft.statement, state) else []
            for this, following in itertools.pairwise(self.lanes.drawn):
                makers = [
                    b
                    for b in self.sketch.in_lane(this.lane)
                    if any(binding.name == state.name for binding in b.bindings)
                ]
                if makers and this.run == following.run:
                    self._add_cut(makers[-1], state.keys[-1], self.sketch.in_lane(following.lane))

    def _add_cut(self, maker: DraftNode, key: str, later: list[DraftNode]) -> None:
        # After the maker's own line, readers get the new value.
        until = next((at + 1 for at, draft in enumerate(later) if draft.statement is maker.statement), None)
        readers = [draft for draft in later[:until] if any(key in call.read_keys for call in draft.calls)]
        # A call that takes it is in every draft of the function; the line that reads it is in one.
        direct = [draft for draft in readers if draft.statement and key in draft.statement.read_keys]
        for reader in (direct or readers)[:1]:
            self.sketch.connect(maker, reader, "cut")


def _chosen(passes: Sequence[Pass], used: Collection[tuple[Statement, ...]]) -> list[Pass]:
    """The few that are drawn of one iteration. Each line comes before any line's second pass."""
    firsts = set({at.moment.calls: at for at in reversed(passes)}.values())
    ranked = sorted(passes, key=lambda at: (at not in firsts, at.moment.calls not in used))
    return sorted(ranked[:_MOST_PASSES_PER_LANE], key=lambda at: at.index)


def _fitting_depth(passes: Sequence[Pass]) -> int:
    """How deep into the user's functions statements can be told apart, and still be few."""
    stacks = {op.made.calls for p in passes for op in p.operations or () if op.made and op.made.calls}
    depths = range(max(map(len, stacks), default=1), 0, -1)
    return next((d for d in depths if len({calls[:d][-1] for calls in stacks}) <= _MOST_STATEMENTS), 1)
