"""cut-graph: a value loses its graph on the way from a trainable leaf to a loss.

The loss has the right value, so nothing looks wrong; but a term of it, or a part of the model, does
nothing. Which cuts matter is decided in `diagnose/blockages`.

    loss = error + penalty.item()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence, Set

from autograd_magic.diagnose import blockages, learning, origins, wording
from autograd_magic.diagnose.blockages import Blockage, Spot
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.graph import GraphBuilder
from autograd_magic.diagnose.ignores import kinds_in
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.remedies import reconnect
from autograd_magic.repair.remedies.reconnect import CutGraph
from autograd_magic.schema import Annotation, Finding
from autograd_magic.trace.lineage import Cut, How
from autograd_magic.trace.records import Binding, Pass, Trace

# What the line does, and what to do where no edit of ours fits.
_WORDS: dict[How, tuple[str, str]] = {
    "detach": (
        "detaches it",
        "Use the tensor itself here, and detach only what is logged or meant as a target.",
    ),
    "no-grad": ("runs under `no_grad`", "Compute what should learn outside the `no_grad`."),
    "library": (
        "calls code that returns no graph",
        "Get this value by a call that keeps the graph, such as the module's `forward`.",
    ),
    "switched-off": (
        "switches gradients off, for all that runs later",
        "Run `torch.set_grad_enabled(True)`, and evaluate in a `with torch.no_grad():` block.",
    ),
    "number": (
        "takes it out of torch",
        "Autograd follows only torch's own operations: write this part with them, not with `math` or NumPy.",
    ),
    "copy": (
        "copies the values alone",
        "Join tensors with `torch.stack` or `torch.cat`, which keep the graph.",
    ),
    "leaf": (
        "makes a new leaf of it",
        "Pass the computed tensor on as it is: to a function of `torch.nn.functional`, if it is a weight.",
    ),
    "derivative": ("returns a derivative with no graph", "Pass `create_graph=True`."),
    "function": (
        "runs with no input that requires grad, and so records nothing",
        "Pass `use_reentrant=False` to a checkpoint; give a custom function its parameters as arguments.",
    ),
    "sample": (
        "draws with no graph",
        "Use `rsample()`. Where there is none, use `gumbel_softmax`, or weight `log_prob` by the outcome.",
    ),
    "choice": (
        "makes a hard choice, which has no gradient",
        "Train on the probabilities or logits, and keep `argmax` and thresholds for metrics. If the value "
        "must be hard, use `hard + soft - soft.detach()`, or weight the `log_prob` of a draw by its outcome.",
    ),
    "flat": (
        "has a gradient of zero everywhere",
        "Let the gradient pass straight through, as in `x + (x.round() - x).detach()`.",
    ),
}
_SUBJECTS = {"flat": "the gradient turns to zero", "switched-off": "grad mode is off"}
_NO_FREEZE = "This looks like no freeze: nothing loads or trains those weights, so they stay as initialised."
_NO_CURE = "Making the loss require grad stops torch's error, and brings no graph back."
_OTHER_USES = "the value is used in other places too, where it may be meant to have no graph"


def find(trace: Trace) -> list[Cause]:
    by_spot: dict[object, list[Blockage]] = {}
    shared = set()
    for blockage in blockages.find(trace):
        if not blockage.is_note:
            by_spot.setdefault(blockage.spots[0].key, []).append(blockage)
        if blockage.is_shared:
            shared.add(blockage.spots[0].key)
    found = [_describe(own, trace, is_shared=key in shared) for key, own in by_spot.items()]
    return found or list(_all_frozen(trace))


def notes(trace: Trace) -> list[str]:
    """Notes on the cuts that cannot be told from a deliberate freeze."""
    frozen: dict[tuple[str, Statement, How], set[str]] = {}
    for blockage in blockages.find(trace):
        for spot in blockage.spots if blockage.is_note else ():
            key = blockage.what, _line_of(spot.first, blockage, trace), spot.first.how
            frozen.setdefault(key, set()).update(learning.names(spot.leaves))
    found = []
    for (what, line, how), leaves in frozen.items():
        is_plural = len(wording.groups(sorted(leaves))) > 1
        state = "are in the optimizer, and get" if is_plural else "is in the optimizer, and gets"
        subject = f"{learning.described(leaves)} {state} no gradient"
        if what == "constant":
            subject = "A term of the loss is a constant, and trains nothing"
        if "cut-graph" not in kinds_in(line.place.text):
            found.append(f"{subject}: {line.place} {_WORDS[how][0]}.")
    return found


def _describe(group: Sequence[Blockage], trace: Trace, *, is_shared: bool) -> Cause:
    first = min(group, key=lambda blockage: (bool(blockage.rivals), blockage.what == "leaf"))
    spots = [blockage.spots[0] for blockage in group]
    cut, at = first.spots[0].first, first.at
    line = _line_of(cut, first, trace)
    behind = learning.names(leaf for spot in spots for leaf in spot.leaves)
    starved = behind & learning.names((learning.starved if cut.how == "flat" else learning.unreached)(trace))
    waiting = sorted({own for blockage in group for own in blockage.waiting}, key=blockages.position)
    names = _names_of(cut, line, at)
    subject = _SUBJECTS.get(cut.how) or (f"`{names[0]}` loses its graph" if names else "the graph is cut")
    consequence, suffering = f"{learning.described(starved)} cannot learn", "gives it no gradient"
    if first.what == "error":
        consequence, suffering = f"no gradient can reach {learning.described(behind)}", "fails for want of it"
    elif not starved:
        consequence, suffering = f"a term of the loss does not train {learning.described(behind)}", ""
    failed = trace.failure.statement if trace.failure and trace.failure.symptom else None
    used = failed or at.statement
    is_line_unknown = cut.statement is None and line is at.statement
    labels = {line: "runs with grad mode off" if is_line_unknown else _WORDS[cut.how][0]}
    for rival in first.rivals:
        labels.setdefault(_line_of(rival.first, first, trace), "cuts the same term")
    cures = [own.statement for own in waiting if own.how == "leaf" and own.statement]
    labels |= {cure: "starts a new graph, which leads nowhere" for cure in cures if cure not in labels}
    if first.term:
        labels.setdefault(first.term, "takes its value, and passes nothing back to it")
    if suffering or not first.term:
        labels.setdefault(used, suffering or "gets no gradient from it")
    explanation = [_NO_FREEZE] if first.is_untrained else []
    explanation += [_NO_CURE] if cures and at.operations == [] else []
    tensors = tuple(dict.fromkeys([*names, *wording.groups(sorted(starved or behind))]))
    finding = Finding(
        kind="cut-graph",
        severity="error",
        tensors=tensors[: wording.MOST_NAMES] or (origins.name_in(line),),
        made_at=line.place,
        changed_at=None,
        used_at=used.place,
        spans=(),
        message=f"{subject}, so {consequence}",
        annotations=tuple(Annotation(statement.place, label) for statement, label in labels.items()),
        explanation=tuple(explanation),
    )
    strays = _strays(spots, line, trace)
    doubt = _doubt(group, first, line, strays)
    starves_each_time = all(starved & learning.names(own.leaves) for spot in spots for own in spot.cuts)
    return CutGraph(
        finding,
        (),
        (),
        (line,),
        uses=(at.moment,),
        passes=tuple(dict.fromkeys(blockage.at for blockage in group)),
        starved=frozenset(starved),
        doubt=doubt or (_OTHER_USES if is_shared else ""),
        is_doubt_about_routes=is_shared and not doubt and starves_each_time,
        in_words=_WORDS["number" if any(own.how == "number" for own in waiting) else cut.how][1],
        cut=cut,
        term=first.term,
        waiting=tuple(waiting),
        strays=strays,
    )


def _strays(spots: Sequence[Spot], block: Statement, trace: Trace) -> tuple[Statement, ...]:
    """The lines of a block that run layers which no pass reaches, and go on from there; if others do not."""
    if not isinstance(block.node, ast.With):
        return ()
    reached = learning.names(learning.reached(trace))
    cuts = (cut for spot in spots for cut in spot.cuts if learning.names(cut.leaves & spot.leaves) - reached)
    starts = {line for cut in cuts for line in cut.lines}
    found: list[Statement] = []
    for line in (lines := block.inner[0].block):
        if line in starts or any(own.stored_keys & line.read_keys for own in found):
            found.append(line)
    return tuple(found) if len(found) < len(lines) and not any(line.inner for line in lines) else ()


def _doubt(group: Sequence[Blockage], first: Blockage, line: Statement, strays: Sequence[Statement]) -> str:
    """Why no run could show that removing the cut is what its author wants; empty if one can."""
    # A layer under `no_grad` may pass for a fixed projection, and still be the prediction of a dead term.
    others = (rival for blockage in group for rival in blockage.rivals if first.is_untrained)
    if first.rivals or any(rival.first.how == "no-grad" and not rival.is_target for rival in others):
        return "the term is cut in several places, and one of them may be meant"
    if isinstance(line.node, ast.With) and not _is_one_chain(strays or line.inner):
        return "some lines of that block may be meant to have no graph"
    if all(blockage.is_untrained for blockage in group):
        return ""
    spot = first.spots[0]
    callers = {own for cut in spot.cuts for own in cut.callers}
    has_other_uses = spot.first.how != "sample" and (any(c.is_target for c in spot.cuts) or len(callers) > 1)
    if spot.may_be_meant and has_other_uses:
        return _OTHER_USES
    if spot.may_be_meant and all(blockage.what == "leaf" for blockage in group):
        return "the loss trains something else as it is, so the cut may be meant"
    return ""


def _is_one_chain(lines: Sequence[Statement]) -> bool:
    """Does each line hand its result on to a later one, so that none can be meant to be cut by itself?"""
    return all(
        any(line.stored_keys & later.read_keys for later in lines[index + 1 :])
        for index, line in enumerate(lines[:-1])
    )


def _line_of(cut: Cut, blockage: Blockage, trace: Trace) -> Statement:
    """The line to blame. Grad mode that was off from the start was switched off by an earlier cell."""
    if cut.statement:
        return cut.statement
    earlier = (s for s in trace.program.mentioning("set_grad_enabled") if reconnect.switches_off(s))
    return next(reversed(list(earlier)), blockage.at.statement)


def _names_of(cut: Cut, line: Statement, at: Pass) -> list[str]:
    """What the line calls the value: the variable that it cuts, or else the one that it stores to."""
    has_operand = cut.how in ("detach", "number", "leaf", "copy")
    operand = reconnect.operand_of(cut.expression) if has_operand else None
    if operand is not None and syntax.is_dotted_name(operand):
        return [ast.unparse(operand)]
    own = line.inner[-1] if isinstance(line.node, ast.With) else line
    stored = [origins.name_in(own)] if own.stores and not own.is_loop else []
    piece = operand and syntax.without_indices(operand)
    keeps_graph = any(op.made and op.made.calls[-1:] == (line,) for op in at.operations or ())
    if piece is None or (stored and not keeps_graph and not syntax.is_dotted_name(piece)):
        return stored
    return list(dict.fromkeys([ast.unparse(piece), *stored]))


def _all_frozen(trace: Trace) -> Iterator[Cause]:
    """A loss with no graph and no cut: nothing that the optimizer holds requires grad."""
    failure = trace.failure
    if not failure or failure.symptom != "no-graph" or not failure.statement or not trace.passes:
        return
    if failure.run > 1:  # the cell freezes what it has trained
        return
    scan = trace.scans[-1]
    own = [binding for binding in scan.bindings if learning.optimizer_of(binding)]
    identities = {binding.identity for binding in own}
    named = [
        binding
        for binding in scan.bindings
        if binding.identity in identities and not learning.optimizer_of(binding)
    ]
    if not named or any(binding.leaf for binding in own) or not (line := _freezing(named, trace)):
        return
    names = sorted({binding.identity: binding.name for binding in reversed(named)}.values())
    finding = Finding(
        kind="cut-graph",
        severity="error",
        tensors=wording.groups(names)[: wording.MOST_NAMES],
        made_at=line.place,
        changed_at=None,
        used_at=failure.statement.place,
        spans=(),
        message=f"the loss has no graph: the optimizer holds only {learning.described(names)}, frozen",
        annotations=(
            Annotation(line.place, "leaves `requires_grad` off"),
            Annotation(failure.statement.place, "fails for want of a graph"),
        ),
    )
    at = trace.passes[-1]
    advice = "Call `requires_grad_(True)` on what should learn, or freeze before you add the new layers."
    yield CutGraph(finding, tuple(named), (), (line,), uses=(at.moment,), passes=(at,), in_words=advice)


def _freezing(bindings: Sequence[Binding], trace: Trace) -> Statement | None:
    keys = {key for binding in bindings for key in binding.keys}

    def freezes(line: Statement) -> bool:
        if line.calls_to("from_pretrained"):
            return reconnect.frozen_table(line) is not None and not keys.isdisjoint(line.stored_keys)
        flags = [arg for call in line.calls_to("requires_grad_") for arg in call.args]
        flags += [flag.value for call in line.calls if (flag := syntax.keyword(call, "requires_grad"))]
        flags += [line.value] if line.value and "requires_grad" in line.stored_keys else []
        return any(not (isinstance(flag, ast.Constant) and flag.value) for flag in flags)

    lines = [line for line in trace.program.mentioning("requires_grad", "from_pretrained") if freezes(line)]
    return lines[-1] if lines else None


def remedies(cause: CutGraph, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    yield reconnect.candidates(cause, trace)


def draw(picture: GraphBuilder, index: int, cause: CutGraph) -> None:
    """What should learn, the cut, and the term that its value goes into."""
    if not (drafts := learning.drawn_beside_pass(picture, index, cause)):
        return
    culprit, end = drafts
    terms = (
        draft
        for draft in picture.sketch.in_lane(end.lane)
        if cause.term in draft.calls and draft is not culprit
    )
    target = next(terms, end)
    culprit.order = target.rank[0], -1
    picture.connect_parameters(cause.cut.leaves if cause.cut else (), culprit)
    picture.sketch.connect(culprit, target, "fault", index)


KIND = KindOfFault("cut-graph", remedies, "Keep the graph of {}.", draw=draw)
