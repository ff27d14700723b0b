"""not-detached: a tensor that requires grad is treated as plain data, and torch refuses.

Autograd can follow it neither into NumPy nor through a write to a leaf. It is only ever found at that error.

    plt.plot(model(x).numpy())
    w -= 0.1 * w.grad
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Set

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.cause import Refusal, Refused
from autograd_magic.diagnose.leaks.symptom import conversions
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.remedies import refusals
from autograd_magic.schema import Annotation, Finding
from autograd_magic.trace.loop_roles import is_in_forward
from autograd_magic.trace.records import Binding, Scan, Trace

_WITHOUT_GRAPH = frozenset({"detach", "data", "item", "tolist", "grad", "shape", "size"})

# The message, the line's label, and what to do where no edit of ours fits.
_WORDS: dict[Refusal, tuple[str, str, str]] = {
    "converted": (
        "requires grad, and NumPy cannot take it",
        "needs just the values, and fails",
        "Convert `.detach()` of it, or compute it under `torch.no_grad()`. A loss has to stay in torch.",
    ),
    "updated": (
        "is a leaf, and is updated in place while autograd records",
        "writes to it outside `no_grad`, and fails",
        "Make the update under `torch.no_grad()`.",
    ),
    "overwritten": (
        "is a leaf, and the forward pass writes to it",
        "changes it in place, and fails",
        "Write out of place, or to a `.clone()`. Under `no_grad` the write would change the leaf for good.",
    ),
}


def find(trace: Trace) -> list[Refused]:
    failure = trace.failure
    if not failure or not (line := failure.statement):
        return []
    scan = trace.scans[-1]
    if failure.is_numpy_refusal:
        return [_describe("converted", _converted(line, scan), line, trace)]
    if failure.symptom != "leaf-written":
        return []
    written = _written(line, scan)
    way: Refusal = "overwritten" if _is_forward_write(written, line, scan) else "updated"
    return [_describe(way, written, line, trace)]


def _describe(way: Refusal, expression: ast.expr | None, line: Statement, trace: Trace) -> Refused:
    scan = trace.scans[-1]
    message, label, in_words = _WORDS[way]
    name = ast.unparse(syntax.without_indices(expression)) if expression else origins.name_in(line)
    bindings = _named(expression, line, scan) if expression else []
    labels = {}
    if bindings and (born := trace.births.get(bindings[0].node or -1)):
        reachable = trace.program.reachable_functions(trace.entered)
        if maker := origins.find_store(bindings[0], born, trace, reachable):
            labels[maker] = "makes it, with a graph"
    labels[line] = label
    # A result that has no name of its own goes by the one that the line would have given it too.
    stored = [origins.name_in(line)] if line.stores and not bindings else []
    finding = Finding(
        kind="not-detached",
        severity="error",
        tensors=tuple(dict.fromkeys([name, *stored])),
        made_at=line.place,
        changed_at=None if way == "converted" else line.place,
        used_at=line.place,
        spans=(),
        message=f"`{name}` {message}" if expression else f"a tensor that this line uses {message}",
        annotations=tuple(Annotation(own.place, text) for own, text in labels.items()),
    )
    return Refused(
        finding, (), (scan,), (line,), uses=(scan.moment,), in_words=in_words, way=way, expression=expression
    )


def _named(reference: ast.expr, line: Statement, scan: Scan) -> list[Binding]:
    """The tensors that require grad and that this reference, in this line, stands for."""
    keys = syntax.keys_of(reference)
    own = (b for b in scan.bindings if (b.leaf or b.node is not None) and b.keys[-1:] == keys[-1:])
    found = [b for b in own if len(keys) > 1 or (b.keys == keys and b.scope in (line.function, None))]
    return sorted(found, key=lambda binding: binding.scope is not line.function)


def _converted(line: Statement, scan: Scan) -> ast.expr | None:
    """What the line hands to NumPy with its graph."""
    receivers = filter(None, map(syntax.receiver, line.calls_to("numpy")))
    calls = (*conversions(line), *line.calls)
    arguments = (part for call in calls for part in (*call.args, *(item.value for item in call.keywords)))
    parts = [*receivers, *arguments, *filter(None, [line.value])]
    sources = [source for part in parts for source in _sources(part, line, scan)]
    named = (source for source in sources if not isinstance(source, ast.Call))
    direct = next(_sources(parts[0], line, scan), None) if parts and conversions(line) else None
    return direct or next(named, None) or next(iter(sources), None)


def _sources(node: ast.expr, line: Statement, scan: Scan) -> Iterator[ast.expr]:
    """The references and calls of models from which an expression may have its graph, leftmost first."""
    if (syntax.called_name(node) or getattr(node, "attr", None)) in _WITHOUT_GRAPH:
        return
    is_attached = isinstance(node, syntax.REFERENCES) and _named(node, line, scan)
    if is_attached or (isinstance(node, ast.Call) and _calls_model(node, scan)):
        yield node
    else:
        inner = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
        yield from (source for child in inner for source in _sources(child, line, scan))


def _calls_model(call: ast.Call, scan: Scan) -> bool:
    keys = set(syntax.keys_of(call.func))
    return any(hop.is_network and hop.key in keys for b in scan.bindings if b.leaf for hop in b.path)


def _written(line: Statement, scan: Scan) -> ast.expr | None:
    """The leaf that the line writes to; or that it hands to a layer which does."""
    stores = [origins.variable_in(store) for store in line.stores] if line.writes_in_place else []
    given = [part for call in line.calls for part in call.args if isinstance(part, syntax.REFERENCES)]
    leaves = (part for part in (*stores, *given) if any(b.leaf for b in _named(part, line, scan)))
    return next(iter(stores), None) if len(stores) == 1 else next(leaves, next(iter(stores + given), None))


def _is_forward_write(written: ast.expr | None, line: Statement, scan: Scan) -> bool:
    """Is the write a step on the way to a loss, and not meant to change the leaf for good?"""
    if line.gradients_read or not isinstance(written, ast.Name):
        return False
    values = (node for node in ast.iter_child_nodes(line.node) if isinstance(node, ast.expr))
    takes_graph = any(
        isinstance(source, ast.Call) or any(b.node is not None for b in _named(source, line, scan))
        for value in values
        for source in _sources(value, line, scan)
        if syntax.keys_of(source) != [written.id]
    )
    in_forward = any(map(is_in_forward, scan.moment.calls))
    is_by_layer = not line.writes_in_place and bool(line.targets)
    goes_over_leaves = any(outer.is_loop and written.id in outer.stored_keys for outer in line.enclosing)
    return (takes_graph and not goes_over_leaves) or in_forward or is_by_layer


def remedies(cause: Refused, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    if cause.way == "converted":
        yield refusals.at_conversion(cause, trace)
    elif cause.way == "updated":
        yield refusals.unrecorded(cause, cause.stores[0])
    else:
        yield refusals.to_copy(cause, trace)


KIND = KindOfFault("not-detached", remedies, "Detach {}.")
