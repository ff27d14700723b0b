"""Which term of which loss reaches which leaves, and which update consumes that gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from autograd_magic.diagnose.frontier import roots_of
from autograd_magic.diagnose.reach import reach
from autograd_magic.meanings import Constant
from autograd_magic.trace.operations import is_linear
from autograd_magic.trace.records import Leaf, Operation, Pass, Trace, Update

IsCut = Callable[[Operation | None, Operation], bool]  # takes a consumer, None for the pass, and its input


def terms_of(at: Pass, is_cut: IsCut = lambda *_: False) -> dict[object, list[Operation]]:
    """The addends of the loss, through any scaling. Those that a loop makes at one line count as one."""
    terms: dict[object, list[Operation]] = {}
    for operation in _sum_and_terms(at, is_cut):
        if not is_sum(operation):
            line = operation.made.calls if operation.made else operation
            terms.setdefault((line, operation.name), []).append(operation)
    return terms


def sums_of(at: Pass) -> list[Operation]:
    """The operations that add up the terms of the loss."""
    found = _sum_and_terms(at, lambda *_: False)
    return [op for op in found if is_linear(op.name, len(op.inputs) + len(op.leaves))]


def _sum_and_terms(at: Pass, is_cut: IsCut) -> list[Operation]:
    roots = (root for root in roots_of(at) if not is_cut(None, root))
    return reach(roots, lambda op: (s for s in op.inputs if not is_cut(op, s)) if is_sum(op) else ())


def is_sum(operation: Operation) -> bool:
    """Does it only add up or scale other operations?"""
    return not operation.leaves and is_linear(operation.name, len(operation.inputs))


def cut_by(constant: Constant) -> IsCut:
    """Which edges of a graph go when these tensors are made constants."""

    def is_cut(consumer: Operation | None, source: Operation) -> bool:
        used, made = consumer and consumer.made, source.made
        if constant.readers is not None and consumer and not (used and used.places in constant.readers):
            return False
        if made is None:
            return source.birth in constant.older
        sites = (site for site in constant.sites if site.operation == source.name)
        return made != used and any(site.lines.issubset(made.places) for site in sites)

    return is_cut


def reached_by(term: Iterable[Operation], is_cut: IsCut = lambda *_: False) -> set[Leaf]:
    """The leaves beneath a term, by edges that are not cut."""
    below = reach(term, lambda operation: (s for s in operation.inputs if not is_cut(operation, s)))
    return {leaf for operation in below for leaf in operation.leaves}


def updates_after(at: Pass, trace: Trace) -> list[Update]:
    """The steps that come between it and the first later pass that follows a step."""
    following = [update for update in trace.updates if update.passes > at.index]
    return [update for update in following if update.passes == following[0].passes]
