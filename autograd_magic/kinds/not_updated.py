"""not-updated: a gradient arrives, and no update uses it.

An optimizer trains the very tensors that it was given, with the gradients that it finds when it steps.

    model = Net()    # made again, while `optimizer` holds the old one
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from autograd_magic.diagnose import learning, optimizers, origins, routes, wording
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.graph import GraphBuilder
from autograd_magic.diagnose.learning import described, names
from autograd_magic.diagnose.wipes import Miss, Wipe
from autograd_magic.diagnose.wipes import find as find_wipes
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.remedies import register, wipes
from autograd_magic.repair.remedies.register import NotUpdated, Way
from autograd_magic.schema import Annotation, Finding
from autograd_magic.trace import paths
from autograd_magic.trace.records import Binding, Leaf, Pass, Scan, Trace
from autograd_magic.trace.unrun import unreached

_ADVICE: dict[Way, str] = {
    "wiped": "Call `zero_grad()`, then each `backward()`, then `step()`.",
    "rebound": "Change the tensor in place, under `torch.no_grad()`, so that it stays the same leaf.",
    "stale": "Make the optimizer, and any scheduler, after the model's last change, from that model.",
    "container": "Keep layers in an `nn.ModuleList` or `nn.ModuleDict`, and make the optimizer after that.",
    "attribute": "Wrap the finished value in `nn.Parameter`, and make the optimizer after that.",
    "non-leaf": "Compute, move and convert first, and ask for gradients last.",
    "passing": "Make the layer once, in `__init__`; an `nn.LazyLinear` finds its input size by itself.",
}
_MISSES: dict[Miss, str] = {
    "finds none": "does not find them",
    "finds the last": "finds only those of the last pass",
    "fails": "does not find them, and fails",
    "is not called": "is not called",
}


def find(trace: Trace) -> list[Cause]:
    found: list[Cause] = [_describe_wipe(wipe) for wipe in find_wipes(trace)]
    if learning.ends_early(trace):
        return [*found, *_behind_error(trace)][:1]
    if orphans := _unread(learning.orphans(trace), trace):
        found += list(_stale(orphans, trace))[:1] or [
            *_unregistered(orphans, trace),
            *(_passing(trace) if orphans & learning.passing(trace) else ()),
        ]
    return found


def lacks_step(cause: Cause) -> bool:
    """Are gradients wiped because no line steps their optimizer at all?"""
    return isinstance(cause, NotUpdated) and cause.way == "wiped" and cause.step is None


def notes(trace: Trace) -> list[str]:
    """About parameters that no optimizer holds, as in a freeze, and gradients that are never cleared."""
    idle = names(leaf for leaf in _unread(learning.idle(trace), trace) if leaf.is_parameter)
    found = [f"No step uses the gradients of {described(idle)}."] if idle else []
    is_by_hand = any("grad" in syntax.keys_of(store) for line in trace.executed for store in line.stores)
    may_clear_later = any(line.calls_to("zero_grad") for line in unreached(trace))
    piling = names(leaf for leaf in learning.all_leaves(trace) if leaf.is_never_cleared)
    if piling and not is_by_hand and not may_clear_later:
        found.append(f"Steps use the old gradients of {described(piling)} again. Is `zero_grad()` missing?")
    return found


def _cause(
    way: Way, tensors: Iterable[str], message: str, labels: Mapping[Statement, str], **details: Any
) -> NotUpdated:
    """A cause that blames the first of the labelled lines. `details` are its other fields."""
    passes: Sequence[Pass] = details.get("passes", ())
    finding = Finding(
        kind="not-updated",
        severity="error",
        tensors=tuple(dict.fromkeys(tensors))[: wording.MOST_NAMES],
        made_at=next(iter(labels)).place,
        changed_at=None,
        used_at=list(labels)[-1].place,
        spans=(),
        message=message,
        annotations=tuple(Annotation(line.place, label) for line, label in labels.items()),
    )
    details = {"bindings": (), "scans": (), "stores": tuple(labels)[:1], **details}
    uses = tuple(at.moment for at in passes)
    return NotUpdated(finding, uses=uses, way=way, in_words=_ADVICE[way], **details)


def _unread(leaves: set[Leaf], trace: Trace) -> set[Leaf]:
    """The leaves, less those whose gradients the user's code may read, as of an attacked input."""
    read = {syntax.key_of(owner) for line in trace.executed for owner in line.gradients_read}
    keys = {
        binding.leaf: binding.keys[-1]
        for scan in trace.scans
        for binding in scan.bindings
        if binding.leaf in leaves
    }
    return {leaf for leaf in leaves if leaf not in keys or keys[leaf] not in read}


def _describe_wipe(wipe: Wipe) -> NotUpdated:
    leaves, starved = names(wipe.leaves), names(leaf for leaf in wipe.leaves if not leaf.fed)
    whose = "the gradients" if starved else "this pass's gradients"
    message = f"{whose} for {described(leaves)} are wiped, and never used"
    if wipe.miss == "finds the last":
        message = f"the gradients for {described(leaves)} are wiped while they accumulate"
    labels = {wipe.wiper: "wipes the gradients before a step uses them", wipe.at.statement: "makes them"}
    if wipe.step:
        labels.setdefault(wipe.step, _MISSES[wipe.miss])
    tensors = wording.groups(sorted(leaves)) or [origins.name_in(wipe.at.statement)]
    return _cause(
        "wiped", tensors, message, labels, passes=(wipe.at,), starved=frozenset(starved), step=wipe.step
    )


def _stale(orphans: set[Leaf], trace: Trace) -> Iterator[Cause]:
    """An optimizer holds what no pass reaches, while other leaves get the gradients."""
    followed = (at for at in trace.passes if at.fate and at.nodes and at.moment.run == 1)
    for at, scan in ((at, at.scan) for at in followed if at.scan and at.scan.complete):
        named = [
            binding
            for binding in _first_names(scan)
            if binding.leaf in orphans and binding.leaf in (at.leaves or ())
        ]
        for step in routes.updates_after(at, trace) if named else ():
            own = [
                binding
                for binding in scan.bindings
                if binding.leaf in step.leaves and learning.optimizer_of(binding)
            ]
            owned = {binding.leaf for binding in scan.bindings if not learning.optimizer_of(binding)}
            dropped = [
                binding
                for binding in own
                if binding.leaf not in owned and binding.leaf not in (at.leaves or ())
            ]
            trains_nothing = not learning.learning_from(at) and not any(leaf.fed for leaf in step.leaves)
            if own and step.moment.calls and (dropped or trains_nothing):
                optimizer = learning.optimizer_of(own[0]) or ()
                yield from _describe_stale(named, dropped, optimizer, at, step.moment.calls[-1], trace)


def _describe_stale(
    named: list[Binding],
    dropped: list[Binding],
    optimizer: paths.Path,
    at: Pass,
    step: Statement,
    trace: Trace,
) -> Iterator[Cause]:
    maker, name = optimizers.constructor_of(optimizer, trace), paths.text_of(optimizer)
    read = optimizers.keys_given(maker, trace) if maker else set()
    meant = [binding for binding in named if binding.keys[0] in read]
    details: dict[str, Any] = {"passes": (at,), "optimizer": optimizer, "dropped": tuple(dropped)}
    lines = {
        binding: line
        for binding in meant or named
        for line in _rebinding(binding, trace)
        if line in trace.executed
    }
    if dropped and lines:
        tensors = [binding.name for binding in lines]
        message = f"{wording.listed(tensors)} is bound to a new tensor, while `{name}` keeps the old one"
        labels = dict.fromkeys(lines.values(), "makes a new tensor") | {step: "updates the old one"}
        yield _cause(
            "rebound",
            tensors,
            message,
            labels,
            bindings=tuple(lines),
            stores=tuple(lines.values()),
            **details,
        )
        return
    if not meant and learning.learning_from(at):
        return
    leaves = names(binding.leaf for binding in meant or named if binding.leaf)
    remade = optimizers.remaking(meant, maker, trace) if maker and dropped else None
    labels = {remade: "makes new parameters"} if remade else {}
    labels |= {maker: "was given the old ones" if remade else "was given others"} if maker else {}
    labels.setdefault(step, "finds no gradient for those")
    message = f"`{name}` does not hold {described(leaves)}, but {'older' if remade else 'other'} tensors"
    yield _cause(
        "stale",
        [*wording.groups(sorted(leaves))[: wording.MOST_NAMES - 1], name],
        message,
        labels,
        starved=frozenset(leaves),
        step=remade,
        **details,
    )


def _first_names(scan: Scan) -> list[Binding]:
    return [
        binding
        for binding in scan.bindings
        if binding.leaf and (binding.leaf.name == binding.name or binding.scope)
    ]


def _rebinding(binding: Binding, trace: Trace) -> list[Statement]:
    """Lines that give its name a new tensor, made of the old one."""
    reachable = trace.program.reachable_functions(trace.entered)
    return [
        line
        for line in trace.program.storing(binding.keys[-1])
        if isinstance(line.node, ast.Assign)
        and list(map(syntax.key_of, line.targets)) == binding.keys[-1:]
        and syntax.is_dotted_name(line.targets[0])
        and binding.keys[-1] in line.read_keys
        and origins.can_run(line, trace, reachable)
        and (line.function or line.enclosing or line.gradients_read)
    ]


def _unregistered(orphans: set[Leaf], trace: Trace) -> Iterator[Cause]:
    """What a model holds, but does not list among the parameters that its optimizer was given."""
    found: dict[tuple[Way, Statement], tuple[Pass, list[Binding]]] = {}
    for at in learning.first_passes(trace):
        bindings = at.scan.bindings if at.scan else ()
        trained = {
            hop.object_id
            for binding in bindings
            if binding.leaf and binding.leaf.optimized
            for hop in binding.path
        }
        hidden = {
            operation.birth
            for operation in at.operations or ()
            if operation.made is None or not operation.made.turns
            if operation.birth in (at.scan.by_node if at.scan else ())
            and (behind := routes.reached_by([operation])) <= orphans
            and not names(behind)
        }
        for binding in (binding for binding in bindings if binding.leaf in orphans or binding.node in hidden):
            way, depth = register.hiding(binding)
            owners = {hop.object_id for hop in binding.path[:depth] if hop.is_network}
            line = register.assignment(binding.path[: depth + 1], trace) if owners & trained else None
            if way and line and _is_meant_to_learn(way, binding, line, trace):
                found.setdefault((way, line), (at, []))[1].append(binding)
    for (way, line), (at, own) in found.items():
        tensors = list(
            dict.fromkeys(paths.text_of(binding.path[: register.hiding(binding)[1] + 1]) for binding in own)
        )
        what = "a plain container" if way == "container" else "no `nn.Parameter`"
        message = f"`{tensors[0]}` is {what}, so `parameters()` leaves it out and it never learns"
        labels = {
            line: "does not register it with its module",
            at.statement: "gives it gradients that go unused",
        }
        starved = frozenset(binding.name for binding in own)
        yield _cause(way, tensors, message, labels, bindings=tuple(own), passes=(at,), starved=starved)


def _is_meant_to_learn(way: Way, binding: Binding, line: Statement, trace: Trace) -> bool:
    if way == "container":  # a list of one is the usual way to hide a finished model from `parameters()`
        return not (isinstance(line.value, (ast.List, ast.Tuple)) and len(line.value.elts) == 1)
    is_input = any(at.is_grad for at in trace.passes) or binding.leaf in learning.passing(trace)
    return not is_input and any(map(syntax.makes_leaf, line.calls))


def _passing(trace: Trace) -> Iterator[Cause]:
    """Layers that the forward pass makes, with other values each time: a fixed filter has the same."""
    if not (closer := trace.closer):
        return
    lineage, made = closer.lineage, dict[Statement, dict[Pass, set[object]]]()
    orphans = {leaf for leaf in learning.passing(closer) if not leaf.optimized}
    for at in closer.passes:
        functions = {op.made.calls[-1].function for op in at.operations or () if op.made and op.made.calls}
        for leaf in orphans.intersection(at.leaves or (), lineage.first_uses):
            calls = lineage.first_uses[leaf].calls
            line = next(
                (call for call in reversed(calls) if call.function and call.function in functions), None
            )
            is_noise = line and any("training" in outer.read_keys for outer in line.enclosing)
            if line and line.class_name and not is_noise:
                made.setdefault(line, {}).setdefault(at, set()).add(lineage.first_values.get(leaf))
    for line, values in made.items():
        if len(set(map(frozenset, values.values()))) > 1:
            at = next(iter(values))
            inline = [call.func.func for call in line.calls if isinstance(call.func, ast.Call)]
            name = ast.unparse(inline[0]) if inline else origins.name_in(line)
            message = f"`{name}` is made anew in each forward pass, and so never learns"
            labels = {
                line: "makes it, with new random weights",
                at.statement: "gives it gradients that go unused",
            }
            yield _cause("passing", [name], message, labels, passes=(at,), starved=frozenset([name]))


def _behind_error(trace: Trace) -> Iterator[Cause]:
    """The names that hold a result where the failing line needs a leaf."""
    failure = trace.failure
    if not failure or not (failed := failure.statement):
        return
    if failure.symptom == "non-leaf":
        yield from _results(failed.read_keys, failed, (), trace)
    elif failure.symptom in ("no-graph", "no-gradient"):
        read = {key for owner in failed.gradients_read if (key := syntax.key_of(owner))}
        lines = _rebound_by_update(bool(read), trace)
        if lines and (failure.symptom == "no-graph" or any(binding.keys[-1] in read for binding in lines)):
            yield _describe_rebound(lines, failed, trace)
        yield from _results(read, failed, tuple(trace.passes[-1:]), trace)


def _rebound_by_update(may_have_graph: bool, trace: Trace) -> dict[Binding, Statement]:
    """The names that an update by hand has bound to its result, each with that line."""
    were_leaves = {(own.scope, own.name) for scan in trace.scans for own in scan.bindings if own.leaf}
    return {
        binding: line
        for binding in trace.scans[-1].bindings
        if not binding.leaf and (binding.node is None or may_have_graph)
        if binding.path[-1].kind in ("name", "attribute")
        for line in _rebinding(binding, trace)
        if not any(map(syntax.makes_leaf, line.calls))
        if binding.keys[-1] in map(syntax.key_of, line.gradients_read)
        or ((binding.scope, binding.name) in were_leaves and isinstance(line.value, ast.BinOp))
    }


def _describe_rebound(lines: Mapping[Binding, Statement], failed: Statement, trace: Trace) -> Cause:
    tensors = [binding.name for binding in lines]
    message = f"the update binds {wording.listed(tensors)} to a result, which is no leaf and gets no `.grad`"
    labels = dict.fromkeys(lines.values(), "makes a new tensor")
    labels.setdefault(failed, "fails in the next iteration")
    details = {"bindings": tuple(lines), "stores": tuple(lines.values()), "passes": tuple(trace.passes[-1:])}
    return _cause("rebound", tensors, message, labels, **details)


def _results(keys: Set[str], failed: Statement, passes: tuple[Pass, ...], trace: Trace) -> Iterator[Cause]:
    """Tensors under these names that were meant to be leaves, and are computed from one."""
    computed = [binding for binding in trace.scans[-1].bindings if binding.node is not None]
    nodes = {binding.node for binding in computed if not keys.isdisjoint(binding.keys)}
    for binding in (binding for binding in computed if binding.node in nodes):
        stores = [line for line in origins.all_stores(binding, trace) if isinstance(line.node, ast.Assign)]
        line = next(reversed([line for line in stores if line in trace.executed] or stores), None)
        is_own = line and (any(map(syntax.makes_leaf, line.calls)) or line.stored_keys & line.read_keys)
        if line and is_own and list(map(syntax.key_of, line.targets)) == binding.keys[-1:]:
            message = f"`{binding.name}` is computed from a leaf, and is none itself, so it gets no `.grad`"
            labels = {line: "stores a result, and lets the leaf go"}
            labels.setdefault(failed, "needs a leaf, and fails")
            yield _cause("non-leaf", [binding.name], message, labels, bindings=(binding,), passes=passes)


def remedies(cause: NotUpdated, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    yield wipes.candidates(cause, trace) if cause.way == "wiped" else register.candidates(cause, trace)


def draw(picture: GraphBuilder, index: int, cause: NotUpdated) -> None:
    """The pass, and where its gradients come to nothing."""
    if drafts := learning.drawn_beside_pass(picture, index, cause):
        culprit, end = drafts
        culprit.order = end.rank[0], end.rank[1] + 0.5
        picture.sketch.connect(end, culprit, "fault", index)


KIND = KindOfFault("not-updated", remedies, "See that an optimizer holds {}.", draw=draw)
