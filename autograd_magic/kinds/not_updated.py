"""not-updated: a gradient arrives, and no update uses it.

An optimizer trains the very tensors that it was given, with the gradients that it finds when it steps.

    model = Net()    # made again, while `optimizer` holds the old one
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from autograd_magic.diagnose import learning, optimizers, origins, routes, updates, wording
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.graph import GraphBuilder
from autograd_magic.diagnose.learning import described, names
from autograd_magic.diagnose.phases import is_periodic
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.remedies import register, wipes
from autograd_magic.repair.remedies.register import NotUpdated, Way
from autograd_magic.schema import Annotation, Finding
from autograd_magic.trace import paths
from autograd_magic.trace.records import Binding, Leaf, Pass, Scan, Trace, Update

_ADVICE: dict[Way, str] = {
    "wiped": "Call `zero_grad()`, then each `backward()`, then `step()`.",
    "rebound": "Change the tensor in place, under `torch.no_grad()`, so that it stays the same leaf.",
    "stale": "Make the optimizer, and any scheduler, after the model's last change, from that model.",
    "container": "Keep layers in an `nn.ModuleList` or `nn.ModuleDict`, and make the optimizer after that.",
    "attribute": "Wrap the finished value in `nn.Parameter`, and make the optimizer after that.",
    "non-leaf": "Compute, move and convert first, and ask for gradients last.",
    "passing": "Make the layer once, in `__init__`; an `nn.LazyLinear` finds its input size by itself.",
}


def find(trace: Trace) -> list[Cause]:
    if trace.failure:
        return [*_wiped_before_error(trace), *_behind_error(trace)][:1]
    found = [cause for at in learning.wasted_passes(trace) for cause in _wiped(at, trace)]
    if orphans := _unread(learning.orphans(trace), trace):
        found += list(_stale(orphans, trace))[:1] or [
            *_unregistered(orphans, trace),
            *(_passing(trace) if orphans & learning.passing(trace) else ()),
        ]
    return found


def lacks_step(cause: Cause) -> bool:
    return isinstance(cause, NotUpdated) and cause.way == "wiped" and cause.step is None


def notes(trace: Trace) -> list[str]:
    """Leaving a part out of the optimizer is a common way to freeze it."""
    idle = names(leaf for leaf in _unread(learning.idle(trace), trace) if leaf.is_parameter)
    return [f"No step uses the gradients of {described(idle)}."] if idle else []


def _cause(
    way: Way, tensors: Iterable[str], message: str, labels: Mapping[Statement, str], **details: Any
) -> NotUpdated:
    """The first of the labelled lines is the one to blame."""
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
    """Less those whose gradients the user's code may be reading, as it does of an attacked input."""
    read = {syntax.key_of(owner) for line in trace.executed for owner in line.gradients_read}
    keys = {
        binding.leaf: binding.keys[-1]
        for scan in trace.scans
        for binding in scan.bindings
        if binding.leaf in leaves
    }
    return {leaf for leaf in leaves if leaf not in keys or keys[leaf] not in read}


def _wiped(at: Pass, trace: Trace) -> Iterator[Cause]:
    """A pass whose gradients are wiped before any step, where that cannot be meant."""
    if not at.fate or updates.unrun_may_train(trace):
        return
    # What a pass spills into a model that another pass trains, as into a critic, is meant to be wiped.
    held = learning.in_optimizers(trace.scans) | {leaf for leaf in at.fate.given if leaf.optimized}
    meant = {leaf for leaf in at.leaves or () if leaf.is_parameter or leaf in held}
    unfed = {leaf for leaf in meant & at.fate.given if not leaf.fed}
    leaves = (unfed or meant) & at.fate.wiped.keys() & held
    if not (wiper := _wiper(at, leaves, trace)):
        return
    steps = [update for update in trace.updates if update.moment.calls]
    steps = [step for step in steps if step.leaves >= (unfed & leaves or meant)]
    if step := _step_after_accumulating(at, wiper, steps):
        message = f"the gradients for {described(names(leaves))} are wiped while they accumulate"
        labels = {wiper: "wipes them in every iteration", at.statement: "makes them"}
        labels.setdefault(step, "finds only those of the last pass")
        yield _cause("wiped", _groups(leaves, at), message, labels, passes=(at,), step=step)
    elif not any(
        own.fate and own.fate.stepped for own in trace.passes if own.moment.calls == at.moment.calls
    ):
        yield from _never_used(at, leaves, wiper, steps, trace)


def _wiper(at: Pass, leaves: set[Leaf], trace: Trace) -> Statement | None:
    """The line that wiped them, which only the closer look saw."""
    passes = trace.closer.passes if trace.closer else ()
    fates = (own.fate for own in passes if own.fate and own.moment.calls == at.moment.calls)
    return next(
        (line for fate in fates for leaf, line in fate.wiped.items() if leaf.name in names(leaves)), None
    )


def _groups(leaves: set[Leaf], at: Pass) -> Sequence[str]:
    return wording.groups(sorted(names(leaves))) or [origins.name_in(at.statement)]


def _step_after_accumulating(at: Pass, wiper: Statement, steps: Sequence[Update]) -> Statement | None:
    """A step that comes once in so many turns of a loop, each of which wipes and goes backward."""
    loop = wiper.parent
    if not loop or not at.moment.turns or loop is not at.moment.turns[-1].loop:
        return None
    lines = {call for step in steps for call in step.moment.calls if loop in call.enclosing}
    guards = {line: line.parent for line in lines if line.parent and isinstance(line.parent.node, ast.If)}
    if len(lines) != 1 or not guards or not any(call.parent is loop for call in at.moment.calls):
        return None
    ((line, guard),) = guards.items()
    return line if is_periodic(guard.expressions[0]) else None


def _never_used(
    at: Pass, leaves: set[Leaf], wiper: Statement, steps: Sequence[Update], trace: Trace
) -> Iterator[Cause]:
    in_turn = (step.moment for step in steps if step.moment.turns[:1] == at.moment.turns[:1])
    own = next((moment.calls[-1] for moment in in_turn if moment.same_iteration(at.moment)), None)
    uncalled = optimizers.uncalled_step(trace)
    starved = {leaf for leaf in leaves if not leaf.fed}
    if own:  # if another pass trains them, this one may be for a look at its gradients
        is_lost = bool(starved) or (bool(at.moment.turns) and not _reads_gradients(trace))
    else:
        is_forgotten = bool(at.moment.turns) and not optimizers.is_ever_stepped(leaves, trace)
        is_lost = (is_forgotten or uncalled is not None) and not _reads_gradients(trace)
    if not is_lost:
        return
    labels = {wiper: "wipes the gradients before a step uses them", at.statement: "makes them"}
    if step := own or uncalled:
        labels.setdefault(step, "does not find them" if own else "is not called")
    whose = "the gradients" if starved else "this pass's gradients"
    message = f"{whose} for {described(names(leaves))} are wiped, and never used"
    yield _cause(
        "wiped",
        _groups(leaves, at),
        message,
        labels,
        passes=(at,),
        starved=frozenset(names(starved)),
        step=step,
    )


def _wiped_before_error(trace: Trace) -> Iterator[Cause]:
    """A gradient scaler refuses to step an optimizer that has no gradients."""
    step = trace.failure.statement if trace.failure and trace.failure.symptom == "no-gradient" else None
    if not step or not step.calls_to("step") or not trace.passes or not (fate := trace.passes[-1].fate):
        return
    at, leaves = trace.passes[-1], set(fate.given)
    if wiper := _wiper(at, leaves, trace):
        labels = {wiper: "wipes the gradients before a step uses them", at.statement: "makes them"}
        labels.setdefault(step, "does not find them, and fails")
        message = f"the gradients for {described(names(leaves))} are wiped, and never used"
        starved = frozenset(names(leaves))
        yield _cause("wiped", _groups(leaves, at), message, labels, passes=(at,), starved=starved, step=step)


def _reads_gradients(trace: Trace) -> bool:
    def reads(line: Statement) -> bool:
        is_measured = line.calls_to("clip_grad_norm_") and not isinstance(line.node, ast.Expr)
        return bool(is_measured or line.gradients_read) and not line.is_blank_store

    has_hooks = any(True for _ in trace.program.mentioning("register_hook", "backward_hook", "grad_hook"))
    return has_hooks or any(map(reads, trace.executed))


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
            own = [h for h in scan.bindings if h.leaf in step.leaves and learning.optimizer_of(h)]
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
        [*wording.groups(sorted(leaves))[:3], name],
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
            step.object_id for item in bindings if item.leaf and item.leaf.optimized for step in item.path
        }
        hidden = {
            operation.birth
            for operation in at.operations or ()
            if operation.made is None or not operation.made.turns
            if operation.birth in (at.scan.by_node if at.scan else ())
            and (behind := routes.reached_by([operation])) <= orphans
            and not names(behind)
        }
        for item in (item for item in bindings if item.leaf in orphans or item.node in hidden):
            way, depth = register.hiding(item)
            owners = {step.object_id for step in item.path[:depth] if step.is_network}
            line = register.assignment(item.path[: depth + 1], trace) if owners & trained else None
            if way and line and _is_meant_to_learn(way, item, line, trace):
                found.setdefault((way, line), (at, []))[1].append(item)
    for (way, line), (at, own) in found.items():
        tensors = list(
            dict.fromkeys(paths.text_of(item.path[: register.hiding(item)[1] + 1]) for item in own)
        )
        what = "a plain container" if way == "container" else "no `nn.Parameter`"
        message = f"`{tensors[0]}` is {what}, so `parameters()` leaves it out and it never learns"
        labels = {
            line: "does not register it with its module",
            at.statement: "gives it gradients that go unused",
        }
        starved = frozenset(item.name for item in own)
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
    failure, scan = trace.failure, trace.scans[-1]
    if not failure or failure.symptom in (None, "leaf-written") or not (failed := failure.statement):
        return
    passes = tuple(trace.passes[-1:]) if failure.symptom != "non-leaf" else ()
    read = {syntax.key_of(owner) for owner in failed.gradients_read}
    were_leaves = {
        (binding.scope, binding.name)
        for earlier in trace.scans
        for binding in earlier.bindings
        if binding.leaf
    }
    lines = {
        binding: line
        for binding in scan.bindings
        if failure.symptom != "non-leaf" and not binding.leaf and (binding.node is None or read)
        if binding.path[-1].kind in ("name", "attribute")
        for line in _rebinding(binding, trace)
        if not any(map(syntax.makes_leaf, line.calls))
        if binding.keys[-1] in map(syntax.key_of, line.gradients_read)
        or ((binding.scope, binding.name) in were_leaves and isinstance(line.value, ast.BinOp))
    }
    if lines and (
        failure.symptom == "no-graph" or not read.isdisjoint(binding.keys[-1] for binding in lines)
    ):
        tensors = [binding.name for binding in lines]
        message = (
            f"the update binds {wording.listed(tensors)} to a result, which is no leaf and gets no `.grad`"
        )
        labels = dict.fromkeys(lines.values(), "makes a new tensor")
        labels.setdefault(failed, "fails in the next iteration")
        yield _cause(
            "rebound",
            tensors,
            message,
            labels,
            bindings=tuple(lines),
            stores=tuple(lines.values()),
            passes=passes,
        )
    wanted = failed.read_keys if failure.symptom == "non-leaf" else read
    nodes = {
        binding.node
        for binding in scan.bindings
        if binding.node is not None and not wanted.isdisjoint(binding.keys)
    }
    for binding in (
        binding for binding in scan.bindings if binding.node in nodes and binding.node is not None
    ):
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
    if boxes := learning.drawn_beside_pass(picture, index, cause):
        culprit, end = boxes
        culprit.order = end.time[0], end.time[1] + 0.5
        picture.sketch.connect(end, culprit, "fault", index)


KIND = KindOfFault("not-updated", remedies, "See that an optimizer holds {}.", draw=draw)
