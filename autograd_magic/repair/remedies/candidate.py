"""An edit worth trying, and what it means."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from autograd_magic.diagnose import wording
from autograd_magic.diagnose.cause import Cause
from autograd_magic.meanings import Constant, Meaning, Period, Site, Truncated
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change
from autograd_magic.schema import Place, Remedy
from autograd_magic.trace.records import Moment, Trace


@dataclass(frozen=True)
class Candidate:
    """One edit by one remedy."""

    title: str  # completes "Tried ...": "detaching `h` in `forward`"
    remedy: Remedy
    changes: tuple[Change, ...]
    effect: str  # what it means for training
    meaning: Meaning
    # Earlier cells are never run again. These statements mend what they left, for the reference run too.
    preparations: tuple[str, ...] = ()
    _: KW_ONLY
    stand_ins: tuple[str, ...] = ()  # give live objects what the edit of an earlier cell would have
    heals: bool = False  # the edited code gets over a spent graph by itself
    intent: str = ""  # when to choose it; candidates that differ in this are alternatives
    is_obvious: bool = True  # a user may well try it, and should hear why it is no good
    unless_term_of: Meaning | None = None  # it is out if the loss has a term more under that meaning
    needs_whole_run: bool = False  # a shortened one could not show it to be wrong
    cuts_target: bool = False  # then a term may lose a route, if the loss keeps another to the same leaves
    doubt: str = ""  # a clause: why it may be offered as an alternative, but not called the verified repair


def subject(cause: Cause) -> str:
    """What sentences call its tensors."""
    return wording.subject(cause.bindings, cause.finding.tensors)[0]


def sites_of(cause: Cause) -> frozenset[Site]:
    store = cause.stores[0].place
    return frozenset(
        Site(frozenset(op.made.places if op.made else [store]), op.name) for op in cause.operations
    )


def period_of(cause: Cause) -> Period:
    """What came between the pass that had the graph and the one that ran into it."""
    own = [at for at in (cause.earlier, cause.at) if at]
    passes = frozenset(frozenset(_inside_loop(at.moment)) for at in own)
    if len({at.moment.run for at in own}) != 1:
        return Period(passes, 0)
    turns = own[-1].moment.turns
    if len(own) == 1:
        return Period(passes, len(turns), in_library=not turns)
    pairs = enumerate(zip(own[0].moment.turns, turns, strict=False), 1)
    moved_on = next((depth for depth, (then, now) in pairs if then != now), None)
    return Period(passes, moved_on or len(turns), in_library=not moved_on)


def _inside_loop(moment: Moment) -> tuple[Place, ...]:
    """The calls from the innermost loop on: that loop's function may be called from elsewhere too."""
    loops = [turn.loop for turn in moment.turns[-1:]]
    depths = (
        depth for depth, call in enumerate(moment.calls) if any(loop in call.enclosing for loop in loops)
    )
    return moment.places[max(depths, default=0) :]


def truncated(cause: Cause) -> Truncated:
    return Truncated(period_of(cause), sites_of(cause))


def constant(cause: Cause, readers: list[Moment] | None = None) -> Constant:
    """The meaning that its tensors are constants, for these readers or for all."""
    older = frozenset(operation.birth for operation in cause.operations if operation.made is None)
    return Constant(sites_of(cause), older, None if readers is None else frozenset(m.places for m in readers))


def live_name(function: Statement) -> str:
    """Code by which a stand-in gets at a function that is already defined."""
    name = f"{function.class_name}.{function.name}" if function.class_name else function.name
    module = function.source.module
    return f"__import__('sys').modules[{module!r}].{name}" if module else name


def is_defined_anew(function: Statement, trace: Trace) -> bool:
    """Does each trial run its `def`, so that an edit of its decorators needs no stand-in?"""
    return function.source in (trace.program.cell, *trace.imported) or function in trace.executed
