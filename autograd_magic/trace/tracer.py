"""Run a program's cell under all the hooks. Leaves none behind, but restores no state."""

from __future__ import annotations

import ast
import contextlib
import os
import traceback
import warnings
import weakref
from collections.abc import Sequence
from functools import partial
from types import CodeType, FrameType
from typing import Any, Literal

import torch
from torch.optim import optimizer as optimizers

from autograd_magic.program.hazards import Hazards
from autograd_magic.program.program import Program
from autograd_magic.program.source import Statement
from autograd_magic.torch_api import arrays, graph
from autograd_magic.torch_api.graph import EngineCall, GraphError
from autograd_magic.trace import errors, excuses, unrun
from autograd_magic.trace.backward import BackwardWatch, StopTrace
from autograd_magic.trace.event_loop import tasks_cancelled
from autograd_magic.trace.execute import captured_output, ends_script, execute
from autograd_magic.trace.following import FollowingTimeline
from autograd_magic.trace.frozen import old_objects_frozen
from autograd_magic.trace.functions import ProbedProgram
from autograd_magic.trace.gradients import Gradients
from autograd_magic.trace.guide import Stage
from autograd_magic.trace.leaves import Leaves
from autograd_magic.trace.loop import Loop, Stop, StopStatement
from autograd_magic.trace.loop_roles import accumulates, is_in_forward
from autograd_magic.trace.pace import Pace
from autograd_magic.trace.readings import Readings
from autograd_magic.trace.records import Failure, Scan, Shortcut, Trace, Update, ViewFault, Write
from autograd_magic.trace.request import AT_START, Course, Focus
from autograd_magic.trace.scanner import Scanner
from autograd_magic.trace.shortening import Shortener
from autograd_magic.trace.timeline import Timeline
from autograd_magic.trace.tracking import LineageTracker
from autograd_magic.trace.workspace import Workspace as Workspace
from autograd_magic.trace.writes import WriteLog

_DETAILED_UPDATES = 64
_MOST_REFUSED_WRITES = 8
_MOST_NESTED_PASSES = 50  # at 60 torch goes on in a new thread, so a hook that recurses would never end
_SCANNED_ITERATIONS = 4  # of a loop with no backward pass


class Tracer:
    """Makes one trace."""

    def __init__(
        self, program: Program, workspace: Workspace, pace: Pace, course: Course, focus: Focus
    ) -> None:
        self.trace = trace = Trace(program, thorough_passes=focus.thorough_passes)
        self._workspace = workspace
        self._course = course
        self._focus = focus
        self._is_excused = partial(excuses.is_excused, pace=pace)
        self._process = os.getpid()
        kind = FollowingTimeline if focus.flow or course.guide else Timeline
        self._timeline = timeline = kind(self._may_continue, workspace.allow_shell)
        timeline.on_caught = self._on_caught
        if pace.forgives:
            timeline.passes_over = partial(self._passes_over, is_excused=excuses.is_about_short_result)
        self._probed = ProbedProgram(trace, timeline, workspace.future_flags, focus.flow)
        self._leaves = leaves = Leaves()
        this = weakref.proxy(self)  # a cycle would keep the whole trace until a full collection
        self._scanner = Scanner(
            workspace.namespace,
            workspace.hidden,
            workspace.modules,
            partial(Tracer._function_of, this),
            leaves,
            program.loop_variables,
        )
        self._readings = Readings(trace, leaves) if focus.readings else None
        self._gradients = Gradients(leaves)
        self._tracker = LineageTracker(trace, timeline, leaves) if focus.lineage else None
        self._writes = WriteLog(timeline, lambda: this._is_in_step) if focus.writes else None
        self._watch = BackwardWatch(
            trace,
            timeline,
            leaves,
            course,
            focus,
            partial(Tracer._scan_at_pass, this),
            self._writes,
            self._readings,
        )
        self._shortener = Shortener(trace, pace, timeline, this)
        self._hooks = contextlib.ExitStack()
        self._statement: Statement | None = None
        self._stepping = self._passes_before_step = self._nested_passes = 0
        self._step_link = timeline.link
        self._optimizers: dict[int, Update] = {}
        self._evaluations: int | None = None
        self._loop_starts: dict[Statement, tuple[int, int]] = {}  # passes and clock at first entry

    def run(self, runs: int, preparations: Sequence[str] = ()) -> Trace:
        """`preparations` are statements to execute first, untraced."""
        trace = self.trace
        try:
            with self._hooks, self._probed.installed(self._workspace.definitions, self._course.for_real):
                self._hooks.enter_context(warnings.catch_warnings())
                self._hooks.enter_context(graph.eager())
                self._hooks.enter_context(self._timeline.threads.following())
                if not self._course.for_real:
                    self._hooks.enter_context(tasks_cancelled())
                if self._workspace.may_freeze:
                    self._hooks.enter_context(old_objects_frozen())
                self._install_guide()
                with captured_output():
                    prepared = self._prepare(preparations)
                self._install_hooks()
                while prepared and trace.runs < runs and self._run_once():
                    trace.is_whole = trace.runs == runs
        except StopTrace:
            pass
        finally:
            self._timeline.close()
            self._gradients.close()
            self._leaves.close()
            self._scanner.close()
        return self._finished()

    def _function_of(self, frame: FrameType) -> Statement | None:
        return self._probed.scopes.get(id(frame.f_code))

    def _install_guide(self) -> None:
        guide, timeline = self._course.guide, self._timeline
        if guide and isinstance(timeline, FollowingTimeline):
            timeline.listeners.append(guide.before_statement)
            self._hooks.enter_context(arrays.never_refused())
            self._hooks.enter_context(
                guide.installed(Stage(timeline, self._workspace.namespace, self._function_of))
            )

    def _prepare(self, preparations: Sequence[str]) -> bool:
        guide = self._course.guide
        try:
            for code in preparations:
                with guide.preparing(code) if guide else contextlib.nullcontext():
                    exec(code, self._workspace.namespace)
        except Exception as error:
            self.trace.failure = Failure(0, error, None)
        start = self._scan("start", thorough=AT_START in self._focus.thorough_passes)
        self._timeline.start_after(start.latest_birth)
        self._watch.begin(start)
        return self.trace.failure is None

    def _install_hooks(self) -> None:
        self._hooks.enter_context(graph.intercept_engine(self._on_backward, self._on_transformed))
        self._hooks.enter_context(optimizers.register_optimizer_step_pre_hook(self._before_step))
        self._hooks.enter_context(optimizers.register_optimizer_step_post_hook(self._after_step))
        if self._writes:
            self._hooks.enter_context(graph.WriteObserver(self._writes.note))
        if (tracker := self._tracker) and isinstance(self._timeline, FollowingTimeline):
            self.trace.lineage = tracker.lineage
            self._timeline.listeners += [tracker.before_statement, self._gradients.before_statement]
            self._timeline.on_value = tracker.after_expression
            self._hooks.enter_context(tracker.installed())

    def _run_once(self) -> bool:
        trace, cell = self.trace, self.trace.program.cell
        codes = self._probed.code(cell)
        trace.runs += 1
        self._timeline.begin_run()
        self._shortener.begin_run()
        with captured_output() as output:
            try:
                top_level = (statement for statement in cell.statements if statement.parent is None)
                for self._statement, code in zip(top_level, codes, strict=True):
                    self._shortener.libraries.begin_statement()
                    self._execute(code)
            except (Exception, SystemExit) as error:
                if not ends_script(error, cell):
                    self._record_error(error)
                    return False
            finally:
                trace.output = trace.output if trace.runs > 1 else output.text()
        self._watch.look_for_update()
        end = self._scan("end")
        if self._readings:
            self._readings.note_state(end)
        return True

    @property
    def _has_shortcut(self) -> bool:
        """In this run."""
        return bool(self.trace.shortcuts) and self.trace.shortcuts[-1].key[0] == self.trace.runs

    def _execute(self, code: CodeType) -> None:
        """One top-level statement. An error that only a shortcut caused ends that statement alone."""
        try:
            execute(code, self._workspace.namespace)
        except StopStatement:
            pass
        except Exception as error:
            if not self._passes_over(error, self._is_excused):
                raise

    def _passes_over(self, error: Exception, is_excused: excuses.Rule) -> bool:
        trace, moment = self.trace, self._timeline.raised_at(error)
        if not self._has_shortcut or not moment.calls:
            return False
        self._note_what_ran()
        if not is_excused(error, moment, trace):
            return False
        trace.abandoned.append(moment.calls)
        trace.excused.append(Failure(trace.runs, error.with_traceback(None), moment.calls[-1]))
        return True

    def _on_caught(self, statement: Statement, error: BaseException) -> None:
        """The cell's `except` must not hide what we did, nor keep the user from stopping the check."""
        trace = self.trace
        if isinstance(error, KeyboardInterrupt):
            calls = self._timeline.raised_at(error).calls
            if not (calls and isinstance(calls[-1].node, ast.Raise)):
                raise error
        if isinstance(error, Stop):
            raise error
        is_refused = errors.is_refused_write(error)
        if is_refused and len(trace.refused_writes) < _MOST_REFUSED_WRITES:
            trace.refused_writes.append(error)
        if statement not in trace.swallowed and (
            is_refused or self._has_shortcut or errors.is_refusal(error)
        ):
            trace.swallowed.append(statement)

    def _record_error(self, error: BaseException) -> None:
        trace = self.trace
        kind = next(filter(None, map(graph.graph_error, errors.causes(error))), None)
        if kind and trace.fault:
            return
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        moment = self._timeline.raised_at(error)
        refused = any(map(arrays.is_refusal, errors.causes(error)))
        statement = moment.calls[-1] if moment.calls else None
        symptom = errors.symptom_of(error, bool(statement and statement.gradients_read))
        if refused or symptom or kind is GraphError.VIEW_MODIFIED:
            scan = self._scanner.scan("end", moment, len(trace.passes), self._watch.updates, frames=frames)
            trace.scans.append(scan)
        if kind is GraphError.VIEW_MODIFIED:
            write = Write(moment, False) if graph.writes_to_view(error) else None
            if self._writes and not write:
                read = moment.calls[-1].read_keys
                write = self._writes.latest(
                    {binding.storage for binding in scan.bindings if binding.keys[-1] in read}
                )
            trace.fault = ViewFault(moment, write)
        else:
            trace.failure = Failure(trace.runs, error, statement, refused, symptom)

    def _note_what_ran(self) -> None:
        trace, timeline = self.trace, self._timeline
        trace.executed = {timeline.statements[serial] for serial in list(timeline.executed)}
        trace.entered = {timeline.statements[serial] for serial in list(timeline.entered)}
        trace.entered |= {statement.function for statement in trace.executed if statement.function}
        trace.callers = timeline.callers()
        trace.taken, trace.settled = timeline.taken, self._shortener.itinerary.settled

    def _finished(self) -> Trace:
        trace, timeline = self.trace, self._timeline
        self._note_what_ran()
        trace.skipped = timeline.skipped
        trace.unrun = unrun.doubtful(trace)
        trace.ran_once = list(filter(timeline.made_nodes_once, unrun.feeding_themselves(trace)))
        if self._focus.flow and isinstance(timeline, FollowingTimeline):
            trace.flow = timeline.flow()
        births = {node for scan in trace.scans[1:] for node in scan.by_node} - set(trace.start.by_node)
        trace.births = {birth: moment for birth in births if (moment := timeline.moment_at(birth))}
        return trace

    def _scan(self, occasion: Literal["start", "pass", "loop", "end"], *, thorough: bool = False) -> Scan:
        passes = len(self.trace.passes) - (occasion == "pass")
        scan = self._scanner.scan(
            occasion,
            self._timeline.now(),
            passes,
            self._watch.updates,
            thorough=thorough,
            with_values=occasion == "end" and self._focus.readings,
            frames=self._timeline.suspended_frames(),
        )
        self.trace.scans.append(scan)
        return scan

    def _scan_at_pass(self, thorough: bool) -> Scan:
        return self._scan("pass", thorough=thorough)

    def _on_backward(self, call: EngineCall) -> Any:
        if os.getpid() != self._process:  # a DataLoader's worker
            return call.run(call.retain_graph)
        self._shortener.note_pass()
        is_late, is_on_thread = self._shortener.is_late, self._timeline.on_thread
        if self._statement and (is_on_thread or self._timeline.threads.follows_caller):
            is_mid_step = self._stepping > 0 and len(self.trace.passes) > self._passes_before_step
            try:
                self._shortener.before_pass(self._statement, is_late, is_mid_step)
            except Stop:
                self._stepping = 0  # Lightning runs its passes within the step
                raise
        if is_on_thread:
            self._timeline.note_pass()
        self._timeline.passes_in_run += 1
        index = len(self.trace.passes)
        if self._tracker:
            self._tracker.before_pass(index, call.roots)
        self._gradients.before_pass()
        if self._nested_passes > _MOST_NESTED_PASSES and graph.inside_backward():
            raise RecursionError("backward passes keep starting inside one another")
        self._nested_passes += 1
        try:
            result = self._watch.run_pass(call, observe=is_late)
        finally:
            self._nested_passes -= 1
        if not self._stepping:
            self._gradients.after_pass(self.trace.passes[index])
        return result

    def _on_transformed(self) -> None:
        self.trace.transformed_passes += 1

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._stepping += 1
        self._step_link = self._timeline.link
        self._passes_before_step = len(self.trace.passes)
        self._gradients.at_step(optimizer)
        updates = self.trace.updates
        if len(updates) >= _DETAILED_UPDATES and id(optimizer) in self._optimizers and not self._readings:
            return
        with graph.unobserved():
            tensors = [tensor for group in optimizer.param_groups for tensor in group["params"]]
            leaves = frozenset(map(self._leaves.of, tensors))
            if self._readings:
                self._readings.note_update(tensors)
        for leaf in leaves:
            leaf.optimized = True
        updates.append(Update(self._timeline.now(), len(self.trace.passes), leaves, id(optimizer)))
        self._optimizers[id(optimizer)] = updates[-1]

    @property
    def _is_in_step(self) -> bool:
        """Is an optimizer's own code running, and not the user's closure?"""
        return self._stepping > 0 and self._timeline.link is self._step_link

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._stepping -= 1
        if len(self.trace.passes) > self._passes_before_step:  # its closure made the gradients
            self._gradients.at_step(optimizer)

    def count_updates(self, look_again: bool) -> int:
        if look_again:
            self._watch.look_for_update()
        return self._watch.updates + self._watch.renewals

    def count_evaluations(self) -> int:
        """Calls of modules that are not training. The hook slows every module, so it waits until asked."""

        def count(module: torch.nn.Module, _: Any) -> None:
            self._evaluations = (self._evaluations or 0) + (
                not module.training or not torch.is_grad_enabled()
            )

        if self._evaluations is None:
            self._evaluations = 0
            self._hooks.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(count))
        return self._evaluations

    def hazards(self) -> Hazards:
        self._note_what_ran()
        return unrun.hazards_in(self.trace)

    def is_premature(self, shortcut: Shortcut) -> bool:
        self._note_what_ran()
        return unrun.is_premature(self.trace, shortcut)

    def _may_continue(self, loop: Loop) -> bool:
        is_scanned = loop.execution == 1 and self.trace.runs == 1
        if is_scanned and loop.iterations <= _SCANNED_ITERATIONS:
            self._scan_if_only_forward(loop)
        may_continue = self._shortener.may_continue(loop)
        loop.ask_from = (
            0 if is_scanned and loop.iterations < _SCANNED_ITERATIONS else self._shortener.free_run(loop)
        )
        return may_continue

    def _scan_if_only_forward(self, loop: Loop) -> None:
        """A validation loop can pile up graphs, and be gone by the next backward pass."""
        passes, clock = self._loop_starts.setdefault(loop.statement, (len(self.trace.passes), graph.clock()))
        builds_graphs = graph.clock() > clock and len(self.trace.passes) == passes
        may_leak = builds_graphs and not is_in_forward(loop.statement) and not graph.inside_transform()
        if may_leak and any(map(accumulates, loop.statement.inner)):
            self._scan("loop")
