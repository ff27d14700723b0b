"""graph-leak: a sum, list or log keeps graphs alive.

Memory grows for as long as the loop runs, and nothing fails until NumPy is handed the values. Merely
holding a graph is no fault; holding more and more that no backward pass will consume is. The rules
are in `diagnose/leaks`.

    total += loss
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Set
from dataclasses import replace

from autograd_magic.diagnose import leaks, wording
from autograd_magic.diagnose.cause import Leaking
from autograd_magic.diagnose.graph import GraphBuilder
from autograd_magic.diagnose.leaks import symptom
from autograd_magic.diagnose.leaks.leak import Leak
from autograd_magic.diagnose.sketch import LAST, DraftNode
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.program.source import Statement
from autograd_magic.repair.remedies import detach, refusals, release
from autograd_magic.schema import Annotation, Finding, Span
from autograd_magic.trace.records import Moment, Trace

_MEGABYTE = 10**6
_WHY = "Even a small tensor keeps its whole history alive."


def find(trace: Trace) -> list[Leaking]:
    failure = trace.failure
    failed = failure.statement if failure and failure.is_numpy_refusal else None
    if failed and (refused := symptom.behind_refusal(trace, failed)):
        return [_describe_refusal(refused, failed)]
    return [_describe(group) for group in leaks.find(trace)]


def _describe(group: list[Leak]) -> Leaking:
    first, trace = group[0], group[0].trace
    bindings = [binding for leak in group for binding in leak.bindings]
    names = wording.collection_names(bindings)
    subject = f"{wording.listed(names)} {'keep' if len(names) > 1 else 'keeps'}"
    spans: list[Span] = ["iterations"]
    if first.scans[-1].occasion == "start":
        spans = ["cells"]
        graphs = wording.count(len(bindings), "graph")
        message = f"{subject} {graphs} alive, of which this cell reads only the values"
    else:
        spans += ["runs"] if len({scan.moment.run for scan in first.scans} - {0}) > 1 else []
        message = f"{subject} {_which_graphs(first)} alive"
    births = dict.fromkeys(trace.births[b.node] for b in bindings if b.node in trace.births)
    stores = tuple(dict.fromkeys(leak.store for leak in group))
    # The holders of a group mostly share their graphs, so the figures are those of the costliest.
    costliest = max(group, key=lambda leak: leak.bytes_each)
    finding = Finding(
        kind="graph-leak",
        severity="warning",
        tensors=names,
        made_at=first.store.place,
        changed_at=None,
        used_at=None,
        spans=tuple(spans),
        message=message,
        annotations=tuple(
            Annotation(line.place, "stores a tensor with its graph") for line in stores[: wording.MOST_STORES]
        ),
        explanation=(_WHY, _figures(costliest)),
    )
    return Leaking(
        finding,
        tuple(bindings),
        tuple(reversed(trace.scans)),
        stores,
        tuple(births),
        costliest=costliest.pattern,
        growing=costliest.scans,
    )


def _which_graphs(leak: Leak) -> str:
    if any(hop.bounded for hop in leak.bindings[-1].path):
        return "the graph of each of its items"
    lines = (leak.store, *(leak.born.calls if leak.born else ()))
    if any(isinstance(outer.node, ast.If) for line in lines for outer in line.enclosing):
        return "the graph of every value stored"
    is_repeated = (
        leak.comprehensions or (leak.born and leak.born.turns) or len(leak.trace.passes) > leak.trace.runs
    )
    return "the graph of every iteration" if is_repeated else "the graph of every run"


def _figures(leak: Leak) -> str:
    least, most = leak.tallies[0].nodes, leak.tally.nodes
    growth = f"grew from {least:,} to" if least < most else "holds"
    figures = f"`{wording.collection_name(leak.pattern)}` {growth} {wording.count(most, 'node')}"
    if cost := leak.bytes_each:
        figures += f", at about {_in_bytes(cost)} an iteration"
    if _goes_backward(leak) or not leak.tally.has_layers:
        return f"{figures}."
    return f"{figures}. No backward pass in this cell frees their activations."


def _in_bytes(size: int) -> str:
    """To two figures: `4,200 bytes`, `1.1 MB`."""
    rounded = round(size, 2 - len(str(size)))
    return f"{rounded / _MEGABYTE:,g} MB" if rounded >= _MEGABYTE else f"{rounded:,} bytes"


def _goes_backward(leak: Leak) -> bool:
    """Did a pass run through any graph that it held? A scan at a pass sees the newest still whole."""
    scans = [scan for scan in leak.trace.scans if leak.pattern in scan.tallies]
    births = {birth for scan in scans for birth in leak.births_in(scan)}
    walked = (operation.birth for at in leak.trace.passes for operation in at.operations or ())
    return any(scan.tallies[leak.pattern].spent for scan in scans) or not births.isdisjoint(walked)


def _describe_refusal(group: list[Leak], failed: Statement) -> Leaking:
    cause = _describe(group)
    names = cause.finding.tensors
    finding = replace(
        cause.finding,
        severity="error",
        used_at=failed.place,
        message=(
            f"{wording.listed(names)} {'keep' if len(names) > 1 else 'keeps'} "
            "tensors with their graphs, which NumPy cannot take"
        ),
        annotations=(
            *cause.finding.annotations,
            Annotation(failed.place, "needs just the values, and fails"),
        ),
        explanation=(
            "Detaching at the line that fails, as torch advises, would stop the error and keep the leak.",
            cause.finding.explanation[-1],
        ),
    )
    if cause.births or group[0].trace.passes:
        return replace(cause, finding=finding)
    advice = (
        f"Store `.detach()` or `.item()` at {finding.made_at}, and run that again. "
        "For a verified edit, check the cell that trains."
    )
    return replace(cause, finding=finding, advice=advice)


def remedies(cause: Leaking, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    yield refusals.frozen_update(cause, trace)
    yield detach.as_new_leaf(cause, trace)
    yield release.candidates(cause, trace)


def draw(picture: GraphBuilder, index: int, cause: Leaking) -> None:
    """The holder in each iteration, handing all that it has kept on to the next."""
    store = cause.stores[0]
    keys = store.read_keys - store.stored_keys
    holders = []
    for iteration in picture.lanes.drawn:
        if _collects_in_loop(cause, iteration.passes[-1].moment):
            made = [draft for draft in picture.sketch.in_lane(iteration.lane) if _is_named(draft, keys)]
            holder = picture.sketch.draft(iteration.lane, store)
            picture.blame(holder, index)
            holder.order = LAST
            for source in made[-1:]:
                picture.sketch.connect(source, holder)
            holders.append((iteration.run, holder))
    for (run, holder), (next_run, next_holder) in itertools.pairwise(holders):
        if run == next_run or "runs" in cause.finding.spans:
            picture.sketch.connect(holder, next_holder, "fault", index)


def _is_named(draft: DraftNode, keys: frozenset[str]) -> bool:
    stored = draft.statement.stored_keys if draft.statement else frozenset()
    return draft.kind == "tensor" and not keys.isdisjoint(
        stored.union(*(binding.keys for binding in draft.bindings))
    )


def _collects_in_loop(cause: Leaking, backward: Moment) -> bool:
    """Does the leak grow in every turn of the loop that this backward pass is in?"""
    if not backward.turns:
        return False
    loop, store = backward.turns[-1].loop, cause.stores[0]
    made_in_loop = any(turn.loop is loop for birth in cause.births for turn in birth.turns)
    return made_in_loop and (store.function is not loop.function or loop in store.enclosing)


KIND = KindOfFault(
    "graph-leak",
    remedies,
    "Store `.detach()` or `.item()` of what goes into {}, or compute it under `torch.no_grad()`.",
    draw=draw,
)
