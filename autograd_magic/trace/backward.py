"""Watch each backward pass, and keep the graphs of earlier cells from being freed by it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import EngineCall, GraphError, Node
from autograd_magic.trace.leaves import Leaves
from autograd_magic.trace.loop import Stop
from autograd_magic.trace.readings import Readings
from autograd_magic.trace.records import BackwardFault, Moment, Operation, Pass, Scan, Trace, Write
from autograd_magic.trace.request import Course, Focus
from autograd_magic.trace.routine import Routine
from autograd_magic.trace.timeline import Timeline
from autograd_magic.trace.walk import Mark, Walk, stale_nodes, walk
from autograd_magic.trace.writes import WriteLog

_DETAILED_ITERATIONS = 4  # at each line; later ones only at powers of two
_DETAILED_LOOP_EXECUTIONS = 4
_READING_PERIOD = 16  # in which two passes that reuse a graph have all their leaves read
_DRAWN_ITERATIONS = 3
_MOST_DRAWN_NODES = 5000
_MOST_PASSES_TO_AN_UPDATE = 256


class StopTrace(Stop):
    """The trace has shown what it was run for."""


class BackwardWatch:
    """Runs each pass, and records it and any fault that it shows."""

    def __init__(
        self,
        trace: Trace,
        timeline: Timeline,
        leaves: Leaves,
        course: Course,
        focus: Focus,
        scan: Callable[[bool], Scan],
        writes: WriteLog | None,
        readings: Readings | None,
    ) -> None:
        self._readings = readings
        self.updates = 0  # occasions on which a leaf was seen to have changed
        self.renewals = 0  # passes whose leaves had all been replaced, as `scipy.optimize` replaces them
        self._protects_all = self._may_skip = False
        self._routine = Routine()
        self._trace = trace
        self._timeline = timeline
        self._leaves = leaves
        self._course = course
        self._focus = focus
        self._scan = scan  # takes whether to be thorough
        self._writes = writes
        self._token = object()
        self._iterations: dict[tuple[Any, ...], int] = {}
        self._executed_before: dict[tuple[Statement, ...], frozenset[int]] = {}  # each line's last pass
        self._kept: set[int] = set()  # passes that were retained behind the user's back
        self._observe_next = False
        self._running: Pass | None = None

    def begin(self, start: Scan) -> None:
        # Births from another thread's clock cannot tell old nodes from new.
        self._protects_all = any(node >= graph.clock() for node in start.by_node)
        # A pass that is not walked could free a graph from an earlier cell.
        nothing_to_free = start.complete and all(tally.spent for tally in start.tallies.values())
        self._may_skip = nothing_to_free and not (
            self._focus.every_pass or self._course.retain_all or self._readings
        )

    def look_for_update(self) -> None:
        with graph.unobserved():
            self.updates += self._leaves.observe_again(len(self._trace.passes) - 1)

    def run_pass(self, call: EngineCall, *, observe: bool) -> Any:
        """Record a pass and run it. With `observe`, its leaves are read even if it is not a detailed one."""
        trace = self._trace
        enough = self._course.enough_passes
        if enough and len(trace.passes) >= (
            enough if self.updates or trace.updates else _MOST_PASSES_TO_AN_UPDATE
        ):
            raise StopTrace
        record = self._begin(call)
        is_detailed = self._is_detailed(record)
        model = self._routine.model_for(record, len(self._timeline.executed))
        if model and self._may_skip and not is_detailed and not observe:
            return self._run_unwalked(call, record, model)
        return self._run_walked(call, record, is_detailed=is_detailed, observe=observe)

    def _run_unwalked(self, call: EngineCall, record: Pass, model: Pass) -> Any:
        record.nodes, record.oldest = model.nodes, model.oldest + record.clock - model.clock
        self._routine.note(record)
        self._trace.has_gaps = True
        try:
            return call.run(call.retain_graph)
        except RuntimeError as error:
            if kind := graph.graph_error(error):
                self._record_fault(record, walk(call, Mark(self._token, record.index, True)), {}, kind)
            raise

    def _run_walked(self, call: EngineCall, record: Pass, *, is_detailed: bool, observe: bool) -> Any:
        trace = self._trace
        retain = call.retain_graph or self._course.retain_all
        with graph.unobserved():
            found = walk(call, Mark(self._token, record.index, not retain))
            record.nodes = len(found.nodes)
            record.oldest = record.clock if found.oldest_new is None else found.oldest_new
            if found.reused:
                record.follows = trace.passes[min(mark.index for mark in found.reused.values())]
            self._routine.note(record)
            record.new_lines = self._new_lines(record)
            is_detailed = is_detailed or bool(record.new_lines)
            self._observe(record, found, everything=is_detailed or observe)
            stale = stale_nodes(found, self._is_outdated) if found.reused and not trace.fault else {}
            if is_detailed:
                self._describe(record, found)
            overwritten = self._writes.overwritten(found.nodes) if self._writes else {}
            # An earlier cell's graph must outlast the check, so its freeing is only booked.
            if not retain and not self._course.for_real and self._reaches_earlier_graph(record, found):
                self._kept.add(record.index)
                retain = True
        if self._readings:
            self._readings.note_losses(call.roots)
        try:
            self._refuse_if_booked_as_freed(found)
            result = call.run(retain)
        except RuntimeError as error:
            if kind := graph.graph_error(error):
                self._record_fault(record, found, stale, kind)
            raise
        if stale or overwritten:
            self._record_fault(record, found, stale, None, overwritten)
            if self._course.stop_at_fault:
                raise StopTrace
        if self._readings and call.accumulates:
            self._readings.note_gradients(found.leaves)
        elif self._readings:
            self._readings.note_derivatives(result)
        if self._course.guide and record.outer is None:
            self._course.guide.after_pass(record, found.leaves)
        return result

    def _begin(self, call: EngineCall) -> Pass:
        moment, loops = self._timeline.now(), self._timeline.loops
        line = (moment.run, moment.calls)
        outer = self._running if graph.inside_backward() else None
        iteration = self._iterations[line] = self._iterations.get(line, 0) + (outer is None)
        record = Pass(
            len(self._trace.passes),
            moment,
            iteration,
            self._timeline.clock(),
            is_grad=not call.accumulates,
            retains=call.retain_graph,
            creates_graph=call.create_graph,
            updates=self.updates,
            outer=outer,
            position=loops[-1].position if loops and loops[-1].skipped else 0,
        )
        self._running = outer or record
        self._trace.passes.append(record)
        return record

    def _is_detailed(self, record: Pass) -> bool:
        count = record.iteration
        if (
            count <= _DETAILED_ITERATIONS
            or count & (count - 1) == 0
            or record.index in self._focus.thorough_passes
        ):
            return True
        shortcuts = self._trace.shortcuts
        if shortcuts and shortcuts[-1].skipped and record.index < shortcuts[-1].passes + _DETAILED_ITERATIONS:
            return True
        turns = record.moment.turns
        starts_epoch = (
            bool(turns) and turns[-1].iteration == 1 and turns[-1].execution <= _DETAILED_LOOP_EXECUTIONS
        )
        return starts_epoch and record.moment != self._trace.passes[-2].moment

    def _new_lines(self, record: Pass) -> frozenset[Statement]:
        executed = self._timeline.executed
        known = self._executed_before.get(record.moment.calls)
        if known is not None and len(known) == len(executed):
            return frozenset()
        now = self._executed_before[record.moment.calls] = frozenset(executed)
        new = frozenset(self._timeline.statements[serial] for serial in now - (known or now))
        return frozenset() if new.isdisjoint(self._timeline.started_since(record.oldest)) else new

    def _observe(self, record: Pass, found: Walk, *, everything: bool) -> None:
        if everything or self._observe_next:
            self.renewals += record.iteration > 1 and not any(map(self._leaves.was_read, found.leaves))
            self.updates += self._leaves.observe(found.leaves, record.index)
            record.updates = self.updates
        elif found.reused:
            self.updates += self._leaves.observe(found.leaves_under(found.reused), record.index)
        # Staleness takes two readings, so reuse now makes the next pass worth reading.
        self._observe_next = bool(found.reused) and record.iteration % _READING_PERIOD < 2

    def _is_outdated(self, node: Node, leaf: torch.Tensor, mark: Mark) -> bool:
        if not self._leaves.changed_since(leaf, mark.index):
            return False
        made = self._timeline.moment_at(graph.birth(node))
        if not self._trace.passes[mark.index].shares_forward_pass(self._trace.passes[-1], made):
            return True
        # Within an iteration the forward pass is as new as it can be. Only a saved value can be wrong.
        return graph.has_saved(node, graph.storage_id(leaf))

    def _describe(self, record: Pass, found: Walk) -> None:
        oldest = min(record.oldest, (record.follows or record).oldest)
        self._trace.amid_graphs.update(self._timeline.started_since(oldest))
        record.scan = self._scan(record.index in self._focus.thorough_passes)
        record.leaves = frozenset(map(self._leaves.of, found.leaves))
        if self._readings and record.iteration == 1:
            self._readings.note_precision(found.nodes[:_MOST_DRAWN_NODES])
        if (record.iteration <= _DRAWN_ITERATIONS or record.new_lines) and record.nodes <= _MOST_DRAWN_NODES:
            self._copy_graph(record, found)

    def _reaches_earlier_graph(self, record: Pass, found: Walk) -> bool:
        started = self._timeline.started
        return (
            self._protects_all
            or record.oldest < started
            or any(graph.birth(n) < started for n in found.reused)
        )

    def _refuse_if_booked_as_freed(self, found: Walk) -> None:
        for node, mark in found.reused.items():
            if mark.index in self._kept:
                state = graph.saved(node, check_versions=False)
                if state.intact or state.hidden:
                    raise RuntimeError(
                        f"{graph.SECOND_BACKWARD} (or directly access saved tensors after "
                        "they have already been freed)."
                    )

    def _record_fault(
        self,
        record: Pass,
        found: Walk,
        stale: dict[Node, torch.Tensor],
        error: GraphError | None,
        overwritten: dict[Node, tuple[int, Write]] | None = None,
    ) -> None:
        if self._trace.fault:
            self._trace.later_error = self._trace.later_error or record
            return
        with graph.unobserved():
            record.scan = record.scan or self._scan(False)
            record.leaves = frozenset(map(self._leaves.of, found.leaves))
            operations = self._copy_graph(record, found)
            for node, leaf in stale.items():
                operations[node].stale = True
                operations[node].modified_storage = None if error else graph.storage_id(leaf)
            for node, (storage, write) in (overwritten or {}).items():
                operations[node].modified_storage, operations[node].write = storage, write
            if error is GraphError.SECOND_BACKWARD:
                self._find_freed(found, operations)
            elif error:
                self._find_modified(operations)
            self._find_saved_gradients(found, operations)
        names = {GraphError.SECOND_BACKWARD: "second-backward", None: None}
        self._trace.fault = BackwardFault(record, names.get(error, "modified"))  # type: ignore[arg-type]

    def _find_freed(self, found: Walk, operations: dict[Node, Operation]) -> None:
        # Asking a freed node is slow, and its like under the same mark will answer the same.
        known: set[tuple[type, Mark | None]] = set()
        for node, operation in operations.items():
            mark = found.reused.get(node)
            if not (mark.frees if mark else operation.made is None):
                continue
            if (type(node), mark) not in known:
                state = graph.saved(node, check_versions=False)
                booked = mark is not None and mark.index in self._kept and state.intact
                if not (state.freed or booked or (state.hidden and mark)):
                    continue
                if mark or len(operations) > _MOST_DRAWN_NODES:
                    known.add((type(node), mark))
            operation.freed = True

    def _find_modified(self, operations: dict[Node, Operation]) -> None:
        for node, operation in operations.items():
            state = graph.saved(node)
            if state.modified is not None:
                operation.modified_storage = storage = graph.storage_id(state.modified)
                if self._writes:
                    operation.write = self._writes.first_after(
                        storage, operation.birth, state.expected_version
                    )

    def _find_saved_gradients(self, found: Walk, operations: dict[Node, Operation]) -> None:
        gradients = graph.gradient_storages(found.leaves)
        for operation in operations.values():
            if (storage := operation.modified_storage) is not None and storage in gradients:
                operation.saved_gradient = True
                if self._writes and not operation.write:
                    operation.write = self._writes.first_after(storage, operation.birth, None)

    def _copy_graph(self, record: Pass, found: Walk) -> dict[Node, Operation]:
        moments: dict[int, Moment | None] = {}
        operations: dict[Node, Operation] = {}
        executing = set(found.nodes)
        roots = [root for root in dict.fromkeys(found.roots) if root in executing]
        for node in dict.fromkeys(roots + found.nodes):
            birth = graph.birth(node)
            link = id(self._timeline.link_at(birth))
            if link not in moments:
                moments[link] = self._timeline.moment_at(birth)
            mark = found.reused.get(node)
            last_pass = self._trace.passes[mark.index] if mark else None
            operations[node] = Operation(birth, type(node).__name__, moments[link], last_pass=last_pass)
        for node, operation in operations.items():
            for child, _ in graph.edges(node):
                if child in operations:
                    operation.inputs.append(operations[child])
                elif child in found.accumulators:
                    operation.leaves.append(self._leaves.of(child.variable))
        record.operations, record.root_count = list(operations.values()), len(roots)
        return operations
