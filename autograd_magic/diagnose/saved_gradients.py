"""Tell of a gradient that a graph saved without a copy, and that a later pass added to.

g = w.grad.detach()    # the same memory
w2 = w - rate * g      # saves `g`, and the next `backward()` adds to it
"""

from __future__ import annotations

import dataclasses

from autograd_magic.diagnose.cause import Overwritten
from autograd_magic.trace.records import Trace

_UNNAMED = "a saved gradient"
_WHY = "`backward()` adds to `.grad` in place, and a view, `.data` or `.detach()` of it is the same memory."


def retold(cause: Overwritten, trace: Trace) -> Overwritten:
    """The cause under the gradient's own name, if that is what was written. Any other is left as it is."""
    if not cause.operations or not all(operation.saved_gradient for operation in cause.operations):
        return cause
    if cause.write and all(at.statement is not cause.write.moment.calls[-1] for at in trace.passes):
        return cause
    first = min(cause.operations, key=lambda operation: operation.birth)
    # By the pass that suffers, its variable may have moved on to a newer gradient.
    scans = (at.scan for at in trace.passes if at.scan and at.clock > first.birth)
    bindings = [own for scan in scans for own in scan.bindings if own.storage == first.modified_storage]
    read = {key for call in (first.made.calls if first.made else ()) for key in call.read_keys}
    best = max(bindings, key=lambda binding: binding.keys[-1] in read, default=None)
    name = best.name if best else _UNNAMED
    subject = f"`{name}`" if best else name
    finding = dataclasses.replace(
        cause.finding,
        tensors=(name,),
        message=f"{subject} shares memory with a `.grad`, which changes while a graph still needs it",
        explanation=(_WHY, *cause.finding.explanation[1:]),
    )
    return dataclasses.replace(cause, finding=finding, bindings=())
