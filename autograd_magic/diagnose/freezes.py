"""Tell a freeze from a mistake, where an explicit cut starves leaves that an optimizer holds.

The graph is the same either way. But a freeze keeps weights that are worth keeping, and so makes no sense
for those that nothing has ever loaded or trained.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Set

from autograd_magic.diagnose import learning
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.trace import operations
from autograd_magic.trace.lineage import Cut
from autograd_magic.trace.records import Leaf, Pass, Trace
from autograd_magic.trace.unrun import unreached

_MOST_INITIAL_WRITES = 2  # to a weight: by its layer's constructor, and by the model's
_LOADERS = ("load_state_dict", "from_pretrained", "load_from_checkpoint")
_PACKAGES_THAT_LOAD = frozenset({"torch", "hub", "jit", "clip"})
_WEIGHTS = frozenset({"data", "weight"})


def has_switch(cut: Cut) -> bool:
    """Is it made only under a condition? Then somebody chose to make it."""
    lines = [cut.statement, *cut.statement.enclosing] if cut.statement else []
    return any(map(_is_switch, lines))


def _is_switch(line: Statement) -> bool:
    is_conditional = isinstance(line.node, ast.If) and "__name__" not in line.read_keys
    is_conditional |= any(isinstance(node, ast.IfExp) for node in line.expressions)
    return is_conditional or bool(line.calls_to("set_grad_enabled"))


def idles_an_optimizer(leaves: Set[Leaf], whole: Trace) -> bool:
    """Do the optimizers that hold these leaves train nothing at all? Nobody steps one for that."""
    names = learning.names(leaves)
    held = (update.leaves for update in whole.updates if names & learning.names(update.leaves))
    return not any(leaf.fed for own in held for leaf in own)


def keeps_initial_weights(
    cuts: Collection[Cut], leaves: Set[Leaf], at: Pass, trace: Trace, whole: Trace
) -> bool:
    """Do these cuts leave weights as they were initialised, where random ones are of no use?

    They are of use as a target, and as one layer that is run under `no_grad`: a fixed projection.
    """
    if any(cut.how == "library" or cut.is_target for cut in cuts) or _is_only_compared(cuts, at, trace):
        return False
    layers = {name.rpartition(".")[0] for name in learning.names(leaves)}
    if len(layers) < 2 and not any(cut.sources or cut.how == "detach" for cut in cuts):
        return False
    bindings = [binding for scan in trace.scans for binding in scan.bindings if binding.leaf in leaves]
    if not bindings or any(binding.version > _MOST_INITIAL_WRITES for binding in bindings):
        return False
    return not _may_load_weights(
        {key for binding in bindings for key in binding.keys} - _WEIGHTS, trace, whole
    )


def _is_only_compared(cuts: Collection[Cut], at: Pass, trace: Trace) -> bool:
    """Does the value enter the graph only as one side of a difference?"""
    marked = {
        op for op in at.operations or () if not trace.lineage.cuts.get(op.birth, set()).isdisjoint(cuts)
    }
    entries = [operation for operation in marked if marked.isdisjoint(operation.inputs)]
    return bool(entries) and all(operations.is_comparison(operation.name) for operation in entries)


def _may_load_weights(keys: Set[str], trace: Trace, whole: Trace) -> bool:
    """In a line that ran before training, or in an earlier cell; or by copying, in any that may run.

    `keys` are the names on the way to the weights in question.
    """
    program = trace.program
    has_earlier_cells = any(not source.module for source in program.context)

    later = {*whole.executed, *unreached(whole)}
    hops = (hop for scan in trace.scans for binding in scan.bindings for hop in binding.path)
    other_models = {hop.key for hop in hops if hop.is_network} - keys - {"self"}

    def may_have_run(line: Statement) -> bool:
        return line in trace.executed or (has_earlier_cells and line.source is not program.cell)

    def may_load(line: Statement) -> bool:
        filled = {syntax.key_of(syntax.receiver(call) or call) for call in line.calls_to("load_state_dict")}
        if filled and filled <= other_models:
            return False
        if may_have_run(line):
            return _loads(line) or _copies_weights(line, keys)
        return line in later and _copies_weights(line, keys)

    return any(map(may_load, program.mentioning("load", "pretrained", "weight", "data")))


def _loads(line: Statement) -> bool:
    owners = (syntax.key_of(syntax.receiver(call) or call) for call in line.calls_to("load"))
    options = (item for call in line.calls for item in call.keywords if item.arg in ("pretrained", "weights"))
    return (
        bool(line.calls_to(*_LOADERS))
        or not _PACKAGES_THAT_LOAD.isdisjoint(owners)
        or any(getattr(option.value, "value", True) for option in options)
    )


def _copies_weights(line: Statement, keys: Set[str]) -> bool:
    if line.calls_to("load_state_dict") and line.calls_to("state_dict"):
        return True
    if not isinstance(line.node, ast.Assign) and not line.calls_to("copy_"):
        return False
    over_parameters = any(outer.calls_to("parameters", "named_parameters") for outer in line.enclosing)
    stores = (set(syntax.keys_of(store)) for store in line.stores)
    return any(store & _WEIGHTS and (over_parameters or store & keys) for store in stores)
