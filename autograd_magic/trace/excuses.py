"""Tell which errors after a shortcut a trace may pass over, to go on with the cell."""

from __future__ import annotations

from collections.abc import Callable

from autograd_magic.program.source import Statement
from autograd_magic.torch_api import arrays, graph
from autograd_magic.trace import errors
from autograd_magic.trace.pace import Pace
from autograd_magic.trace.records import Moment, Trace
from autograd_magic.trace.unrun import hazards_in, rest_after, unreached

Rule = Callable[[Exception, Moment, Trace], bool]

_ABOUT_NOTHING = (LookupError, ValueError, ZeroDivisionError)  # or about too few items
_ABOUT_RESULTS = (*_ABOUT_NOTHING, AssertionError, AttributeError, TypeError, NameError, FileNotFoundError)


def is_excused(error: Exception, moment: Moment, trace: Trace, *, pace: Pace) -> bool:
    """Where the pace forgives it, it is enough that the line is aside from the training.

    That is for errors of the user's own text alone: an edit may be to blame for any other.
    """
    line = moment.calls[-1]
    if not moment.turns and _lacks_result(error, line, trace) and not hazards_in(trace).touches_graph(line):
        return True
    marks = {(line.place, type(error).__name__), (line.place, repr(error))}
    if not pace.forgives and marks.isdisjoint(pace.forgiven):
        return False
    is_aside = _may_lack_result(error, line, trace) and _is_aside(moment, trace)
    return is_aside or is_about_short_result(error, moment, trace)


def is_about_short_result(error: Exception, moment: Moment, trace: Trace) -> bool:
    """Did a training that was shortened come to its end, and give a result of the wrong shape?

    The line may be the very one that called it. Nothing that touches a graph may be left out with it.
    """
    line = moment.calls[-1]
    if type(error) not in (ValueError, RuntimeError) or not _may_lack_result(error, line, trace):
        return False
    trained = (shortcut for shortcut in trace.shortcuts if shortcut.updates is not None)
    ends = [trace.passes[shortcut.passes - 1].moment for shortcut in trained]
    callers = {end.calls[len(moment.calls) - 1] for end in ends if _is_nested(end, moment)}
    if not callers:
        return False
    hazards = hazards_in(trace)
    for own in moment.calls:
        # Only of one call, to a function of the user's, is it known how far it got.
        calls = hazards.training_calls(own)
        if len(calls) > 1 or not all(hazards.names.functions_called(call, own) for call in calls):
            return False
        rest = (*own.inner, *rest_after(own))
        if any(hazards.touches_graph(later) or hazards.replaces_graph(later) for later in rest):
            return False
    return (line in callers or not hazards.trains(line)) and not _keeps_graph(line, trace)


def _is_nested(inner: Moment, outer: Moment) -> bool:
    """Is it in a loop that began within the other's iteration and call of its function?"""
    depth, callers = len(outer.turns), outer.calls[:-1]
    is_deeper = inner.run == outer.run and len(inner.turns) > depth and len(inner.calls) > len(callers)
    return is_deeper and inner.turns[:depth] == outer.turns and inner.calls[: len(callers)] == callers


def _lacks_result(error: Exception, line: Statement, trace: Trace) -> bool:
    """Did it fail for want of something that a shortcut kept from being stored?"""
    stopped = [calls[0] for calls in trace.abandoned]
    missing = {key for other in (*unreached(trace), *stopped) for key in other.stored_keys}
    if isinstance(error, (NameError, AttributeError)) and error.name:
        return error.name in missing
    if not isinstance(error, KeyError):
        missing |= {key for shortcut in trace.shortcuts for own in shortcut.lines for key in own.stored_keys}
    return isinstance(error, _ABOUT_NOTHING) and not missing.isdisjoint(line.read_keys)


def _may_lack_result(error: Exception, line: Statement, trace: Trace) -> bool:
    """Could it come of a history that is too short, or a checkpoint that was never saved?"""
    if type(error) is NameError:
        return any(error.name in other.bound_names for other in trace.program.mentioning(error.name or ""))
    if errors.symptom_of(error, bool(line.gradients_read)) or errors.is_refused_write(error):
        return False
    if any(graph.graph_error(own) or arrays.is_refusal(own) for own in errors.causes(error)):
        return False
    return isinstance(error, _ABOUT_RESULTS) or type(error) is RuntimeError


def _is_aside(moment: Moment, trace: Trace) -> bool:
    """Is it outside every loop that trains, at a line whose graphs no pass or pile would get?"""
    line, loops = moment.calls[-1], {turn.loop for turn in moment.turns}
    if any(turn.loop in loops for at in trace.passes for turn in at.moment.turns):
        return False
    return not hazards_in(trace).trains(line) and not _keeps_graph(line, trace)


def _keeps_graph(line: Statement, trace: Trace) -> bool:
    hazards = hazards_in(trace)
    kept = hazards.kept(trace.executed, [line])
    return any(use.line is line and hazards.flow.has_history(*use) for use in kept)
