"""Give torch what it asks for where it refused a tensor: just the values, or a write that is not recorded."""

from __future__ import annotations

import ast
import dataclasses
import itertools
from collections.abc import Iterator

from autograd_magic.diagnose.cause import Cause, Refused
from autograd_magic.meanings import Cloned, Meaning, Unrecorded
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change, Insert, Wrap, call_on, wrapped_together
from autograd_magic.repair.remedies import carriers, out_of_place
from autograd_magic.repair.remedies.assignables import healing
from autograd_magic.repair.remedies.candidate import Candidate, subject
from autograd_magic.repair.remedies.carriers import Carrier
from autograd_magic.trace.records import Trace

_NO_GRAD = "with torch.no_grad()"


def at_conversion(cause: Refused, trace: Trace) -> Iterator[Candidate]:
    """Hand NumPy a detached tensor."""
    line, flow = cause.stores[0], trace.flow
    title = f"detaching {subject(cause)}"
    effect = f"NumPy gets the values of {subject(cause)}, which keeps its graph."
    refused = [Carrier(line, _before_moves(node)) for node in _refused(cause, trace)]
    for found in (refused, *carriers.from_callers(refused, flow), carriers.at_birth(refused, flow)):
        yield Candidate(
            title, "detach", carriers.calling("detach", found, flow), effect, Meaning(), heals=True
        )
    # A list or a tuple of tensors has no `detach`.
    births = {tensor.node for _, node in refused for tensor in flow.tensors(node) if tensor.node is not None}
    makers = dict.fromkeys(own for own, _ in flow.giving(births) if own.function is line.function)
    wraps = tuple(Wrap(maker, _NO_GRAD) for maker in list(makers)[:1] if maker.targets or maker is line)
    effect = f"{subject(cause)} is computed with no graph."
    yield Candidate("computing it under `torch.no_grad()`", "detach", wraps, effect, Meaning(), heals=True)


def _refused(cause: Refused, trace: Trace) -> list[ast.expr]:
    """The operands, with a graph, of the innermost operation that the failing line did not finish."""
    flow, failed_at = trace.flow, cause.uses[0]

    def has_finished(node: ast.expr) -> bool:
        return any(value.moment == failed_at for value in flow.of(node)[-1:])

    def search(operands: list[ast.expr]) -> list[ast.expr]:
        inner = (search(carriers.operands_of(node)) for node in operands if not has_finished(node))
        return next(filter(None, inner), None) or [
            node for node in operands if has_finished(node) and flow.requires_grad(node)
        ]

    parts = (part for part in ast.iter_child_nodes(cause.stores[0].node) if isinstance(part, ast.expr))
    return search([part for part in parts if not isinstance(getattr(part, "ctx", None), ast.Store)])


def _before_moves(node: ast.expr) -> ast.expr:
    """`x` for `x.cpu()`: the usual order is `x.detach().cpu().numpy()`."""
    while syntax.called_name(node) in ("cpu", "to") and (inner := syntax.receiver(node)):
        node = inner
    return node


def frozen_update(cause: Cause, trace: Trace) -> Iterator[Candidate]:
    """Torch does not refuse a write to a frozen parameter, as of an averaged model. It gives it a graph."""
    writers = [birth.calls[-1] for birth in cause.births[-1:] if birth.calls[-1].writes_in_place]
    if writers and cause.bindings and all(binding.path[-1].is_parameter for binding in cause.bindings):
        for candidate in unrecorded(cause, writers[0]):
            yield dataclasses.replace(candidate, preparations=healing(cause, trace), heals=False)


def unrecorded(cause: Cause, line: Statement) -> Iterator[Candidate]:
    """Put an update by hand under `no_grad`, together with the writes that follow it."""
    effect = f"{subject(cause)} is changed with no record in any graph, and stays a leaf."
    for lines in dict.fromkeys([_update_around(line), (line,)]):
        changes = wrapped_together(lines, _NO_GRAD)
        yield Candidate(
            "updating under `torch.no_grad()`", "detach", changes, effect, Unrecorded(), heals=True
        )


def _update_around(line: Statement) -> tuple[Statement, ...]:
    """The run of statements around it that do nothing but write in place."""

    def only_writes(statement: Statement) -> bool:
        if isinstance(statement.node, (ast.For, ast.If)):
            return all(only_writes(own) for own in statement.inner if own.parent is statement)
        is_number = isinstance(statement.node, ast.AugAssign) and (
            statement.calls_to("item") or isinstance(statement.value, ast.Constant)
        )
        return statement.writes_in_place and not is_number

    while line.parent and only_writes(line.parent):
        line = line.parent
    return (line, *itertools.takewhile(only_writes, line.block[line.block.index(line) + 1 :]))


def to_copy(cause: Refused, trace: Trace) -> Iterator[Candidate]:
    """Let a forward pass write to a copy of a leaf."""
    line = cause.stores[0]
    if not isinstance(cause.expression, ast.Name):
        return
    name = cause.expression.id
    meaning = Cloned(line.place, name, line.function.place if line.function else None)
    effect = f"The leaf keeps its values, and gets its gradient through the copy in `{name}`."
    binders = [
        own
        for own in trace.program.storing(name)
        if own in trace.executed and own.function is line.function and own.source is line.source
        if own.index < line.index and not own.writes_in_place and not own.is_loop
    ]
    at_binder: list[Change] = [
        call_on(binder, binder.value, "clone")
        for binder in binders[-1:]
        if binder.value and trace.flow.is_tensor(binder.value)
        if not any(map(syntax.makes_leaf, binder.calls))
    ]
    for changes in (
        out_of_place.rewritten(line, trace),
        at_binder,
        [Insert(line, f"{name} = {name}.clone()")],
    ):
        yield Candidate(
            f"writing to a copy of `{name}`", "out-of-place", tuple(changes), effect, meaning, heals=True
        )
