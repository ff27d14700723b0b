"""Tell which errors after a shortcut a trace may pass over, to go on with the cell's next statement."""

from __future__ import annotations

from autograd_magic.program.source import Statement
from autograd_magic.torch_api import arrays, graph
from autograd_magic.trace import errors
from autograd_magic.trace.records import Moment, Trace
from autograd_magic.trace.unrun import hazards_in, unreached

_ABOUT_NOTHING = (LookupError, ValueError, ZeroDivisionError)  # or about too few items
_ABOUT_RESULTS = (*_ABOUT_NOTHING, AssertionError, AttributeError, TypeError, NameError, FileNotFoundError)


def is_excused(error: Exception, moment: Moment, trace: Trace, *, forgives: bool) -> bool:
    """With `forgives` it is enough that the line is aside from the training.

    That is for the user's own text alone: in an edited program, the edit may be to blame.
    """
    line = moment.calls[-1]
    if not moment.turns and _lacks_result(error, line, trace) and not hazards_in(trace).touches_graph(line):
        return True
    return forgives and _may_lack_result(error, line, trace) and _is_aside(moment, trace)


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
    hazards = hazards_in(trace)
    if hazards.trains(line):
        return False
    kept = hazards.kept(trace.executed, [line])
    return not any(use.line is line and hazards.flow.has_history(*use) for use in kept)
