"""What a trace shows of learning: who is meant to learn, from which pass, and whether to look closer."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from autograd_magic.diagnose import routes, wording
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.graph import GraphBuilder
from autograd_magic.diagnose.reach import above, consumers_of
from autograd_magic.diagnose.sketch import DraftNode
from autograd_magic.program.source import Statement
from autograd_magic.trace import operations
from autograd_magic.trace.paths import Path
from autograd_magic.trace.records import Binding, Leaf, Operation, Pass, Scan, Trace

_MOST_PASSES_PER_ITERATION = 16


@dataclass(frozen=True, eq=False)
class NotLearning(Cause):
    """A cause of either kind that stops learning."""

    passes: tuple[Pass, ...] = ()  # whose gradients go astray; the first of each line
    starved: frozenset[str] = frozenset()  # leaves that a repair has to make learn
    doubt: str = ""  # why no run could show an edit to be the one that is meant
    is_doubt_about_routes: bool = False  # it goes if the terms that trained get no way to the starved leaves


def names(leaves: Iterable[Leaf] | None) -> set[str]:
    """The names of those that have one. Leaves are told apart by name from one trace to the next."""
    return {leaf.name for leaf in leaves or () if leaf.name}


def described(leaves: Iterable[str]) -> str:
    """`encoder` (12 parameters), or `w` and `b`."""
    own = sorted(leaves)
    if len(groups := wording.groups(own)) == len(own):
        return wording.listed(own) or "its parameters"
    return f"{wording.listed(groups)} ({wording.count(len(own), 'parameter')})"


def first_passes(trace: Trace) -> list[Pass]:
    """The first pass at each line that calls `backward`."""
    firsts = [at for at in trace.passes if at.iteration == 1]  # of their runs
    own = (at for at in reversed(firsts) if at.moment.calls and not at.is_grad and not at.outer)
    return sorted({at.moment.calls: at for at in own}.values(), key=lambda at: at.index)


def extended_passes(trace: Trace) -> list[Pass]:
    """The later calls of `backward` with a term from a new line, as after a warm-up."""
    own = (at for at in trace.passes if at.new_lines and not at.is_grad and not at.outer)
    return [at for at in own if any(_is_new(operation, at) for operation in routes.sums_of(at))]


def _is_new(operation: Operation, at: Pass) -> bool:
    return operation.made is not None and not at.new_lines.isdisjoint(operation.made.calls)


def late_suspects(trace: Trace) -> list[Pass]:
    """The extended passes whose new term may be dead."""

    def signs(at: Pass) -> list[Operation]:
        return [*filter(_may_add_constant, routes.sums_of(at)), *idle_terms(at, trace, trace)]

    return [at for at in extended_passes(trace) if any(_is_new(sign, at) for sign in signs(at))]


def same_line(at: Pass, other: Trace) -> Pass | None:
    """Its first pass in another trace of the same program."""
    return next((own for own in other.passes if own.moment.calls == at.moment.calls and not own.outer), None)


def all_leaves(trace: Trace) -> set[Leaf]:
    named = {binding.leaf for scan in trace.scans for binding in scan.bindings if binding.leaf}
    return named.union(
        *(at.leaves or () for at in trace.passes), *(update.leaves for update in trace.updates)
    )


def reached(trace: Trace) -> set[Leaf]:
    """The leaves that any call of `backward` reached."""
    return set().union(*(at.leaves or () for at in trace.passes if not at.is_grad))


def meant_to_learn(at: Pass, trace: Trace) -> set[Leaf]:
    """The leaves that should learn from a pass: those of the next steps, or those updated by hand."""
    if trace.updates:
        earlier = [update for update in trace.updates if update.passes <= at.index][-1:]
        # The step whose closure it is in.
        around = [u for u in earlier if u.moment.calls == at.moment.calls[: len(u.moment.calls)]]
        return {leaf for update in around or routes.updates_after(at, trace) for leaf in update.leaves}
    return {leaf for leaf in all_leaves(trace) if leaf.written}


def learning_from(at: Pass) -> set[Leaf]:
    """The leaves that do learn from a pass."""
    wiped = at.fate.wiped if at.fate else {}
    return {leaf for leaf in at.leaves or () if (leaf not in wiped if leaf.optimized else leaf.written)}


def optimizer_of(binding: Binding) -> Path | None:
    """The path to the optimizer that this name leads through, if any."""
    ends = (end for end, hop in enumerate(binding.path) if hop.key == "param_groups")
    return next((binding.path[:end] for end in ends), None)


def in_optimizers(scans: Iterable[Scan]) -> set[Leaf]:
    """The leaves that any optimizer holds, also one that has yet to step."""
    return {
        binding.leaf for scan in scans for binding in scan.bindings if binding.leaf and optimizer_of(binding)
    }


def starved(trace: Trace) -> set[Leaf]:
    """Leaves that an optimizer steps, and never with a gradient."""
    trainable = {binding.leaf for scan in trace.scans for binding in scan.bindings if binding.leaf}
    own = {leaf for update in trace.updates for leaf in update.leaves if not leaf.fed} & trainable
    with_graph = reached(trace)
    return {leaf for leaf in own if leaf in with_graph or not leaf.written}


def unreached(trace: Trace) -> set[Leaf]:
    """The starved leaves that no graph leads to. The others have a gradient of zero, which may be right."""
    return starved(trace) - reached(trace)


def idle(trace: Trace) -> set[Leaf]:
    """Leaves that get gradients which nothing uses, while an optimizer trains or tries to."""
    return {leaf for leaf in reached(trace) if trace.updates and not leaf.optimized and not leaf.written}


def orphans(trace: Trace) -> set[Leaf]:
    """The idle leaves that no optimizer holds."""
    own = idle(trace)
    return own and own - in_optimizers(trace.scans)


def reached_with_slope(term: Iterable[Operation]) -> set[Leaf]:
    """The leaves that a term reaches by no operation whose derivative is zero."""
    sloped = (operation for operation in term if not operations.is_flat(operation.name))
    return routes.reached_by(sloped, lambda _, source: operations.is_flat(source.name))


def idle_terms(at: Pass, trace: Trace, whole: Trace) -> list[Operation]:
    """The terms whose graph leads to nothing that learns. It takes `whole` to show late steps."""
    if any(other.outer is at for other in trace.passes):  # a reentrant checkpoint hides its leaves
        return []
    meant, useful = meant_to_learn(at, trace), names(learning_from(same_line(at, whole) or at))
    sloped = [operation for operation in at.operations or () if not operations.is_flat(operation.name)]
    ends = (op for op in sloped if any(leaf in meant or leaf.name in useful for leaf in op.leaves))
    live = above(ends, consumers_of(sloped, lambda operation: operation.inputs))
    return [operation for term in routes.terms_of(at).values() for operation in term if operation not in live]


def ends_early(trace: Trace) -> bool:
    """Did an error keep it from showing what learns? Not one that only a shortcut or a re-run may cause."""
    if (failure := trace.failure) is None:
        return False
    is_late = (failure.run > 1 or bool(trace.shortcuts)) and any(at.updates for at in trace.passes)
    return bool(failure.symptom) or failure.is_numpy_refusal or not is_late


def needs_closer_look(trace: Trace) -> bool:
    """Is there any sign that only the lineage of values can confirm or explain?"""
    if trace.failure and ends_early(trace):
        return trace.failure.symptom in ("no-graph", "no-gradient")
    passes = first_passes(trace)
    if wasted_passes(trace):
        return True
    if not any(meant_to_learn(at, trace) for at in passes):
        return False
    return bool(
        starved(trace)
        or any(leaf.is_parameter for leaf in orphans(trace) & passing(trace))
        or any(at.operations == [] or idle_terms(at, trace, trace) for at in passes)
        or any(_may_add_constant(operation) for at in passes for operation in routes.sums_of(at))
        or late_suspects(trace)
        or any(at.is_grad and not at.creates_graph for at in trace.passes)
        or any(op.name.startswith("NormalBackward") for at in passes for op in at.operations or ())
        or any(statement.calls_to("sample") for statement in trace.executed)
    )


def passes_to_look_at(trace: Trace) -> int | None:
    """How many a closer look needs: one at each line or suspect term, and the next after any wasted one."""
    if ends_early(trace) or not (passes := first_passes(trace)):
        return None
    passes += late_suspects(trace)
    for at in wasted_passes(trace):
        later = trace.passes[at.index + 1 :][:_MOST_PASSES_PER_ITERATION]
        passes += [own for own in later if own.moment.calls == at.moment.calls][:1]
    return max(at.index for at in passes) + 2


def wasted_passes(trace: Trace) -> list[Pass]:
    """At each line that calls `backward`, the first whose gradients were wiped with no update."""
    wasted = (at for at in reversed(trace.passes) if at.moment.run == 1 and _is_wasted(at))
    return sorted({at.moment.calls: at for at in wasted}.values(), key=lambda at: at.index)


def _is_wasted(at: Pass) -> bool:
    """Were its gradients wiped, with no step and no update by hand before that?"""
    fate = at.fate
    if not fate or fate.stepped or any(leaf.written and not leaf.optimized for leaf in fate.wiped):
        return False
    return bool(fate.wiped) and bool(at.statement.calls_to("backward"))


def passing(trace: Trace) -> set[Leaf]:
    """The leaves that only one pass reached, though its line ran again."""
    known = [at for at in trace.passes if at.leaves]
    lines = Counter(at.moment.calls for at in known)
    times = Counter(leaf for at in known for leaf in at.leaves or ())
    return {
        leaf for at in known if lines[at.moment.calls] > 1 for leaf in at.leaves or () if times[leaf] == 1
    }


def _may_add_constant(operation: Operation) -> bool:
    if operation.name.startswith("Stack"):
        return True
    has_one_operand = len(operation.inputs) + sum(leaf.optimized for leaf in operation.leaves) <= 1
    if not has_one_operand or not operation.name.startswith(("Add", "Sub", "Rsub")):
        return False
    return not (operation.made and operation.made.calls and _only_adds_literals(operation.made.calls[-1]))


def _only_adds_literals(statement: Statement) -> bool:
    sums = [
        n for n in statement.expressions if isinstance(n, ast.BinOp) and isinstance(n.op, (ast.Add, ast.Sub))
    ]
    is_plain = bool(sums) and not isinstance(statement.node, ast.AugAssign) and not statement.calls_to("sum")
    return is_plain and all(
        isinstance(n.left, ast.Constant) or isinstance(n.right, ast.Constant) for n in sums
    )


def drawn_beside_pass(
    picture: GraphBuilder, index: int, cause: NotLearning
) -> tuple[DraftNode, DraftNode] | None:
    """A draft for the line to blame, and that of the pass which suffers, if that is drawn."""
    lines = {at.moment.calls for at in cause.passes}
    if (at := next((at for at in picture.passes if at.moment.calls in lines), None)) is None:
        return None
    end = picture.backward(at)
    # The line may compute something else too, which has a draft of its own.
    culprit = picture.sketch.draft(end.lane, cause.stores[0], name=cause.finding.tensors[0])
    picture.blame(culprit, index)
    culprit.label = cause.finding.tensors[0]
    return culprit, end
