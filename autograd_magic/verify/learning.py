"""Whether an edit brings learning back, and changes nothing else.

No run of the original can show what a missing gradient should have been. So the values have to stay as they
were up to the pass that the edit is about, and the routes of all other passes have to stay too.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from autograd_magic.diagnose import learning, routes, wording
from autograd_magic.diagnose.learning import NotLearning, names
from autograd_magic.schema import Place
from autograd_magic.trace.records import Pass, Trace
from autograd_magic.verify.comparison import first_losses
from autograd_magic.verify.verdict import Failed, Passed, Unknown, Verdict


@dataclass(frozen=True)
class Learns(Passed):
    """The losses stayed, and learning came back."""

    gained: frozenset[str] = frozenset()  # leaves that a pass trains now, and did not


def same_values(cause: NotLearning, before: Trace, edited: Trace) -> Verdict:
    """Whether the losses are as in `before`, up to the pass at fault or to a step that was moved."""
    last = min((at.index for at in cause.passes), default=len(before.passes) - 1) + 1
    steps = [next((u.passes for u in own.updates if u.passes), last) for own in (before, edited)]
    if cause.finding.kind == "not-updated" and steps[0] != steps[1]:
        last = min(last, *steps)
    found = first_losses(before, edited, last)
    if found is None:
        return Failed("it changes which backward passes run")
    if changed := [number for number, is_same in enumerate(found, 1) if not is_same]:
        if cause.finding.kind == "not-updated":  # new layers draw random numbers at another time
            return Unknown(f"the {wording.ordinal(changed[0])} loss is not the same")
        return Failed(f"it changes the {wording.ordinal(changed[0])} loss", is_tempting=True)
    is_settled = cause.is_doubt_about_routes and all(
        at.index < len(edited.passes) and _only_revives_one_term(at, edited.passes[at.index], cause.starved)
        for at in cause.passes
    )
    return Unknown(cause.doubt) if cause.doubt and not is_settled else Passed(len(found), 0, state=False)


def _only_revives_one_term(before: Pass, after: Pass, starved: Set[str]) -> bool:
    """Does one term now lead to the starved leaves, while all that trained before still do not?"""
    trained = Counter(term for term, leaves in _terms(before) if leaves)
    apart = Counter(term for term, leaves in _terms(after) if leaves and leaves.isdisjoint(starved))
    return trained <= apart and len({term for term, leaves in _terms(after) if leaves & starved}) == 1


def _terms(at: Pass) -> Iterator[tuple[object, set[str]]]:
    """Each addend of the loss, by where it is made, with the leaves that it reaches."""
    for term in itertools.chain.from_iterable(routes.terms_of(at).values()):
        yield (term.made and term.made.places, term.name), names(routes.reached_by([term]))


def routes_verdict(causes: Sequence[NotLearning], original: Trace, edited: Trace, losses: int) -> Verdict:
    """Whether a program with no finding left trains what it should, and nothing else."""
    before, after = _routes(original), _routes(edited)
    mended = {at.moment.places for cause in causes for at in cause.passes}
    only_reconnects = all(cause.finding.kind == "cut-graph" for cause in causes)
    for line in before.keys() & after.keys():
        if lost := before[line] - after[line]:
            return Failed(f"{line[-1]} stops training {wording.leaves(sorted(lost))}", is_tempting=True)
        is_settled = line not in mended and only_reconnects and not original.failure
        if is_settled and (new := after[line] - before[line]):
            return Failed(f"{line[-1]} would train {wording.leaves(sorted(new))} too", is_tempting=True)
    if not any(after.values()):
        return Unknown("the cell updates nothing, so check the one that trains")
    moving = names(
        leaf for leaf in learning.all_leaves(edited) if (leaf.fed if leaf.optimized else leaf.written)
    )
    gained = {name for line in after for name in after[line] - before.get(line, set())} & moving
    newly = moving - names(leaf for leaf in learning.all_leaves(original) if leaf.fed)
    for cause in (cause for cause in causes if cause.starved):
        if not (cause.starved & moving if cause.finding.kind == "cut-graph" else newly):
            return Failed(f"{learning.described(cause.starved)} would still not learn")
    return Learns(
        losses, 0, False, gained=frozenset(gained | newly.intersection(*(cause.starved for cause in causes)))
    )


def _routes(trace: Trace) -> dict[tuple[Place, ...], set[str]]:
    """What each line that calls `backward` trains."""
    passes = learning.first_passes(trace)
    return {at.moment.places: names(learning.learning_from(at)) for at in passes if at.leaves is not None}
