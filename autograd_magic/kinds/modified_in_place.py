"""modified-in-place: a tensor saved for backward is changed first, by user code or an optimizer.

Backward needs the value that the forward pass saw.

    y = x.exp()
    y += 1    # exp saved its result
"""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterator, Sequence, Set

from autograd_magic.diagnose import naming, origins, wording
from autograd_magic.diagnose.cause import Overwritten
from autograd_magic.diagnose.frontier import beneath, consumers_in, leaves_beneath
from autograd_magic.diagnose.graph import GraphBuilder
from autograd_magic.diagnose.reach import above
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.remedies import detach, detach_at_store, out_of_place, reorder
from autograd_magic.schema import Annotation, Finding, Span
from autograd_magic.trace.records import BackwardFault, Binding, Operation, Scan, Trace, ViewFault, Write

_UNNAMED = "a saved tensor"
_BY_USER = "Backward keeps no copy of what it needs, and a write to any part of a tensor counts."
_BY_OPTIMIZER = "`step()` overwrites the weights that this loss was computed with."


def from_backward(trace: Trace, fault: BackwardFault) -> Overwritten:
    """The cause of a pass that needed a saved tensor which had been written."""
    at = fault.at
    operations = [op for op in at.operations or () if op.modified_storage is not None]
    operations.sort(key=lambda operation: (operation.write is None, -operation.birth))
    write = next((op.write for op in operations if op.write), None) or _last_step(trace, fault, operations)
    operations = [
        op for op in operations if not op.write or not write or op.write.by_optimizer == write.by_optimizer
    ]
    scan = at.scan or trace.start
    storages = {op.modified_storage for op in operations if op.write == write or op.write is None}
    bindings = _written([binding for binding in scan.bindings if binding.storage in storages], write)
    readers = tuple(dict.fromkeys(op.made for op in operations if op.made and op.made.calls))
    saver = readers[0].calls[-1] if readers else at.statement
    names = _names(bindings, write, saver, scan)

    annotations = [Annotation(saver.place, "saves it for backward")] if readers else []
    if write:
        annotations.append(Annotation(write.moment.calls[-1].place, "changes it in place"))
    annotations.append(Annotation(at.statement.place, "needs the old value"))
    explanation = [_BY_OPTIMIZER if write and write.by_optimizer else _BY_USER]
    if write and write.layer and write.moment.calls[-1] is saver and not saver.writes_in_place:
        explanation.append(f"The write is made by a `{write.layer.class_name}` layer.")
    if fault.raised is None:
        explanation.append(
            "No error is raised, as this write bypasses torch's check. The gradients are wrong."
        )
    spans: tuple[Span, ...] = ("cells",) if operations and not readers else ()
    subject, is_plural = wording.subject(bindings if names == wording.tensor_names(bindings) else (), names)
    if write and write.layer and names == (naming.of_layer(write.layer, scan),):
        subject = f"the input of {subject}"
    actor = "by an optimizer" if write and write.by_optimizer else "in place"
    finding = Finding(
        kind="modified-in-place",
        severity="error",
        tensors=names,
        made_at=saver.place,
        changed_at=write.moment.calls[-1].place if write else None,
        used_at=at.statement.place,
        spans=spans,
        message=(
            f"{subject} {'are' if is_plural else 'is'} changed {actor} before backward has used the old value"
        ),
        annotations=tuple(annotations),
        explanation=tuple(explanation),
    )
    return Overwritten(
        finding,
        tuple(bindings),
        (scan,),
        (saver,),
        readers,
        (),
        tuple(operations),
        at,
        write=write,
    )


def from_forward(trace: Trace, fault: ViewFault) -> Overwritten:
    """The cause of a forward pass that torch stopped at a view of a written tensor."""
    statement = fault.moment.calls[-1]
    writer = fault.write.moment.calls[-1] if fault.write else statement
    scan = trace.scans[-1]
    bindings = _written(
        [binding for binding in scan.bindings if binding.keys[-1] in writer.stored_keys], fault.write
    )
    names = _names(bindings, fault.write, statement, scan)
    view = _view_maker(trace, scan, bindings, statement) or statement
    labels = {view: "takes a view of it", writer: "changes it in place"}
    labels.setdefault(statement, "uses the view, whose history is now wrong")
    finding = Finding(
        kind="modified-in-place",
        severity="error",
        tensors=names,
        made_at=view.place,
        changed_at=writer.place,
        used_at=None,
        spans=(),
        message=f"{wording.listed(names)} is changed in place while a view that shares its memory is in use",
        annotations=tuple(Annotation(line.place, label) for line, label in labels.items()),
        explanation=(
            "Indexing, unpacking and `split` give views, and autograd cannot follow this write through one.",
        ),
    )
    return Overwritten(finding, tuple(bindings), (scan,), (view,), uses=(fault.moment,), write=fault.write)


def _last_step(trace: Trace, fault: BackwardFault, operations: Sequence[Operation]) -> Write | None:
    """With no log of writes, the step that holds a weight which one of these read."""
    scan = fault.at.scan or trace.start
    storages = {operation.modified_storage for operation in operations}
    leaves = {binding.leaf for binding in scan.bindings if binding.storage in storages}
    steps = [update for update in trace.updates if update.passes <= fault.at.index and update.leaves & leaves]
    return Write(steps[-1].moment, True) if steps else None


def _written(bindings: list[Binding], write: Write | None) -> list[Binding]:
    """The names of the written tensors, by preference those that the write itself uses."""
    if write and write.by_optimizer:
        bindings = [binding for binding in bindings if binding.leaf] or bindings
    bindings = sorted(bindings, key=lambda binding: "param_groups" in binding.keys)
    stored = write.moment.calls[-1].stored_keys if write else frozenset()
    bindings = [binding for binding in bindings if binding.keys[-1] in stored] or bindings
    return list({binding.identity: binding for binding in reversed(bindings)}.values())[::-1][
        : wording.MOST_NAMES
    ]


def _names(
    bindings: Sequence[Binding], write: Write | None, fallback: Statement, scan: Scan
) -> tuple[str, ...]:
    writer = write.moment.calls[-1] if write and not write.by_optimizer else None
    if bindings:
        # The function that wrote it may have returned, and its name for it gone.
        stored = {key for store in (writer.stores if writer else ()) for key in syntax.keys_of(store)}
        is_renamed = not any(binding.leaf or binding.keys[-1] in stored for binding in bindings)
        if writer and writer.writes_in_place and is_renamed:
            return (origins.name_in(writer).removesuffix(".data"),)
        return wording.tensor_names(bindings)
    if write is None and fallback.calls_to("backward", "grad"):
        return (_UNNAMED,)
    statement = write.moment.calls[-1] if write else fallback
    flagged = [call.args[0] for call in statement.calls if syntax.keyword(call, "inplace") and call.args]
    if write and write.layer and not statement.writes_in_place and not flagged:
        # What the line stores, such as the loss, was not written.
        return (naming.of_layer(write.layer, scan),)
    written = [*flagged, *(store for store in statement.stores if store not in statement.targets)]
    return (ast.unparse(origins.variable_in(written[0])) if written else origins.name_in(statement),)


def _view_maker(trace: Trace, scan: Scan, bindings: Sequence[Binding], user: Statement) -> Statement | None:
    storages = {binding.storage for binding in bindings}
    views = (
        binding
        for binding in scan.bindings
        if binding.storage in storages and binding.keys[-1] in user.read_keys
    )
    makers = (store for view in views for store in origins.all_stores(view, trace) if store in trace.executed)
    return next((store for store in makers if _binds_view(store)), None)


def _binds_view(statement: Statement) -> bool:
    binds = isinstance(statement.node, (ast.Assign, ast.For)) and not statement.is_blank_store
    return binds and all(syntax.without_indices(target) is target for target in statement.targets)


def remedies(cause: Overwritten, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    for shared in cause.shared[:2]:
        yield detach.at_one_use(shared, trace, first=False)
    by_optimizer = cause.write is not None and cause.write.by_optimizer
    if by_optimizer:
        yield (
            edit
            for target in _targets(cause, trace, trained)
            for edit in detach_at_store.as_constant(target, trace, "")
        )
    if by_optimizer or any(binding.leaf for binding in cause.bindings):
        yield reorder.candidates(cause, trace)
    if not by_optimizer:
        yield out_of_place.candidates(cause, trace)


def _targets(cause: Overwritten, trace: Trace, trained: Set[str]) -> Iterator[Overwritten]:
    """A named result that only another optimizer's weights went into, and that holds all that was spoiled."""
    stepped = {
        leaf for u in trace.updates if cause.write and u.moment == cause.write.moment for leaf in u.leaves
    }
    spoiled = set(cause.operations)
    for top in sorted(above(spoiled, consumers_in(cause.at)) if cause.at else (), key=lambda op: -op.birth):
        makers = (s for s, node in trace.flow.giving({top.birth}) if s.targets and node is s.value)
        if not (maker := next(makers, None)) or not spoiled <= beneath([top]):
            continue
        if all(leaf in stepped or leaf.name not in trained for leaf in leaves_beneath([top])):
            finding = dataclasses.replace(cause.finding, tensors=(origins.name_in(maker),))
            yield dataclasses.replace(cause, finding=finding, bindings=(), stores=(maker,), operations=(top,))
            return


def draw(picture: GraphBuilder, index: int, cause: Overwritten) -> None:
    """The write, and the pass that needs what it overwrote."""
    if cause.write and cause.at in picture.passes and cause.at:
        end, writer = picture.backward(cause.at), cause.write.moment.calls[-1]
        draft = picture.sketch.draft(end.lane, writer)
        picture.blame(draft, index)
        draft.label = writer.heading if cause.write.by_optimizer else draft.label
        draft.order = cause.at.clock, cause.at.index - 0.5
        picture.sketch.connect(draft, end, "fault", index)


KIND = KindOfFault(
    "modified-in-place",
    remedies,
    "Write {} out of place, clone it where it is read, or go backward before it changes.",
    goes_first=True,
    asks_what_is_trained=True,
    draw=draw,
)
