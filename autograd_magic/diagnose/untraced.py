"""Say which of the user's functions ran without probes, and so can be neither blamed nor edited."""

from __future__ import annotations

from collections.abc import Collection

from autograd_magic.diagnose import wording
from autograd_magic.trace.records import Trace

_CALLED_BY_TORCH = ("forward", "__call__")


def notes(untraced: Collection[str], trace: Trace) -> list[str]:
    """A note on those of these qualified names that seem to have been called.

    Nothing reports their calls, so those that running code names count.
    """
    read = {key for statement in trace.executed for key in statement.read_keys} if untraced else set()
    hops = (hop for binding in trace.scans[-1].bindings if binding.keys[0] in read for hop in binding.path)
    classes = {kind.__name__ for hop in hops for kind in hop.object_type.__mro__}

    def was_called(name: str) -> bool:
        owner, _, own = name.rpartition(".")
        return own in read or (own in _CALLED_BY_TORCH and owner in classes)

    names = sorted(filter(was_called, untraced))
    if not names:
        return []
    return [
        f"Could not trace {wording.listed(names)}: the source was not found, or has changed since it ran. "
        "What happens in there counts as the calling line's, and cannot be edited."
    ]
