"""Tell a fault in the code from a spent graph that a failed run left in a variable."""

from __future__ import annotations

import dataclasses

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.cause import Cause, Overwritten
from autograd_magic.kinds import diagnose
from autograd_magic.repair.remedies.assignables import healing
from autograd_magic.repair.remedies.reallocate import starting_over
from autograd_magic.trace import paths
from autograd_magic.trace.records import Trace
from autograd_magic.trace.request import TO_FAULT
from autograd_magic.trials import Outcome, Trials

_STATE = ("carried-state", "reused-buffer")


def past_broken_step(outcome: Outcome, trials: Trials) -> Outcome:
    """The outcome with the optimizer cleared, if an error in a closure has left L-BFGS unable to step."""
    trace = outcome.trace
    if (
        not trace.failure
        or not trace.updates
        or trace.failure.statement not in trace.updates[-1].moment.calls[-1:]
    ):
        return outcome
    hops = ((binding.path, end) for binding in trace.start.bindings for end in range(1, len(binding.path)))
    owners = (path[:end] for path, end in hops if path[end - 1].object_id == trace.updates[-1].optimizer)
    clearing = tuple({f"{paths.code_of(owner)}.state.clear()" for owner in owners})
    again = trials.first(trace.program, clearing) if clearing and not trace.fault else outcome
    return again if again.trace.fault and again.causes else outcome


def discounted(outcome: Outcome, trials: Trials) -> tuple[Outcome, str | None]:
    """The outcome to report, and what to say if its findings are only about what a failed run left.

    If the code then shows no other fault the findings stand, since the cell would still fail as things are.
    """
    causes = outcome.causes
    if outcome.preparations:
        code = "; ".join(outcome.preparations)
        return outcome, f"The failed run also left an optimizer halfway through a step. Run `{code}` once."
    is_old_state = (c.finding.kind in _STATE and not c.births for c in causes)
    if not causes or not all(is_old_state):
        return outcome, None
    preparations = tuple(code for cause in causes for code in healing(cause, outcome.trace))
    trace = trials.trace(outcome.trace.program, preparations, TO_FAULT)
    patterns = {pattern for cause in causes for pattern in cause.identity}
    # A value that is never made again would stay frozen for good.
    is_remade = all(any(cause.identity & scan.tallies.keys() for scan in trace.scans) for cause in causes)
    found = diagnose(trace)
    if (
        not preparations
        or trace.failure
        or not is_remade
        or any(cause.identity & patterns for cause in found)
    ):
        return outcome, None
    cure = f"Run `{'; '.join(preparations)}` once, or re-run the cell that creates it."
    if not trace.fault:
        return outcome, f"The cell itself is sound: an earlier run left a spent graph behind. {cure}"
    if not found:
        return outcome, None
    healed = dataclasses.replace(trials.examined(trace, preparations), preparations=preparations)
    return healed, f"An earlier run also left an old graph behind. {cure}"


def is_older(outcome: Outcome) -> bool:
    """Is a graph at fault that was made before the check?"""
    return any(cause.operations and not cause.births for cause in outcome.causes)


def as_if_new(outcome: Outcome, set_up: tuple[str, ...], trials: Trials) -> Outcome:
    """The outcome with its flow, and with `preparations` that undo what earlier runs did to its variables.

    A repair has to work on a new kernel, and only there does a trace see the faulty graph being made.
    """
    clearing = tuple(code for cause in outcome.causes for code in _clearing(cause, outcome.trace))
    if clearing:
        cleared = trials.followed(outcome, set_up + clearing)
        patterns = {pattern for cause in outcome.causes for pattern in cause.identity}
        if (
            cleared
            and not cleared.trace.failure
            and any(cause.identity & patterns for cause in cleared.causes)
        ):
            return dataclasses.replace(cleared, preparations=clearing)
    return trials.followed(outcome, set_up) or dataclasses.replace(outcome, preparations=())


def _clearing(cause: Cause, trace: Trace) -> tuple[str, ...]:
    if not cause.operations:  # a leak, whose first value may be stored by a branch of its own
        has_run = trace.executed.issuperset(origins.sibling_stores(cause, trace))
        return () if has_run or isinstance(cause, Overwritten) else starting_over(cause, trace)
    if cause.births or isinstance(cause, Overwritten):
        return ()
    if cause.finding.kind in _STATE:
        return healing(cause, trace)
    is_cache = any(map(origins.fills_cache, cause.stores)) or origins.can_be_emptied(cause, trace)
    return starting_over(cause, trace) if is_cache else ()
