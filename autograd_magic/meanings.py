"""What each remedy means, said without its edit: how the unedited program is to be run as its reference.

Lines go by their `Place`, which is the same before and after any edit.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from autograd_magic.schema import Place


class Site(NamedTuple):
    """Where a tensor is made: by which operation, while which lines are running."""

    lines: frozenset[Place]
    operation: str


class Period(NamedTuple):
    """What separates one iteration from the next. A new run of the cell always does."""

    passes: frozenset[frozenset[Place]]  # it follows a pass during which one such set of lines is running
    loops: int  # and is a turn of any of this many outermost loops
    in_library: bool = False  # or that pass itself, where the loop is a library's


@dataclass(frozen=True)
class Meaning:
    """What a remedy does to a run. This one, the base of all, changes nothing that is computed."""

    words: ClassVar[str] = ""  # completes "the original, run ..."
    keeps_values: ClassVar[bool] = True  # of every tensor, and not just of the leaves


@dataclass(frozen=True)
class Truncated(Meaning):
    """No gradient flows into an earlier iteration."""

    words = "with its graph cut between iterations"
    period: Period
    sites: frozenset[Site]


@dataclass(frozen=True)
class Constant(Meaning):
    """No gradient flows into these tensors."""

    words = "with that tensor as a constant"
    sites: frozenset[Site]
    older: frozenset[int]  # births of those that were made before the check
    readers: frozenset[tuple[Place, ...]] | None = None  # only from these calls


@dataclass(frozen=True)
class NewLeaf(Meaning):
    """These tensors start a graph of their own."""

    words = "with that tensor as a leaf"
    sites: frozenset[Site]
    is_parameter: bool = False


@dataclass(frozen=True)
class Replayed(Meaning):
    """The operations of these lines are done again, on the leaves as they are by then."""

    words = "with that value derived anew for each update"
    keeps_values = False
    lines: frozenset[Place]
    period: Period | None
    before: Place | None = None  # and each time that this line runs
    moved: frozenset[Place] = frozenset()  # lines whose own first run is to use up no random numbers
    prelude: tuple[str, ...] = ()  # preparations that stand for lines which ran before the check


@dataclass(frozen=True)
class Restarted(Meaning):
    """Each iteration begins with the first value."""

    words = "with that state started afresh for each update"
    keeps_values = False
    period: Period
    code: str  # that sets it
    function: Place | None  # whose variables the code uses
    users: frozenset[Place]  # lines that read or store it
    # A random first value is drawn where the edit draws it, so that every other draw stays the same.
    draws_before: Place | None = None
    moved_from: tuple[Place, Place] | None = None  # the line that the edit moves there, and the next


@dataclass(frozen=True)
class Retained(Meaning):
    """No pass frees its graph."""

    words = "with its graph retained"


@dataclass(frozen=True)
class Summed(Retained):
    """No pass frees its graph, and only the sum of the losses between two updates has to stay."""


@dataclass(frozen=True)
class Differentiated(Meaning):
    """The derivative taken at this line has a graph."""

    words = "with a graph for that derivative"
    line: Place


@dataclass(frozen=True)
class Copied(Meaning):
    """Backward sees what the forward pass saw, whatever is written since."""

    words = "with copies of what backward needs"


@dataclass(frozen=True)
class PrivateWrite(Meaning):
    """This line writes to a copy."""

    words = "with that write made to a copy"
    line: Place


@dataclass(frozen=True)
class Cloned(Meaning):
    """Before this line, a variable that names a leaf is given a copy of it."""

    words = "with that write made to a copy"
    line: Place
    variable: str
    function: Place | None  # whose variable it is


@dataclass(frozen=True)
class Unrecorded(Meaning):
    """A write to a leaf is no part of any graph."""

    words = "with its writes to leaves left out of the graph"


@dataclass(frozen=True)
class Postponed(Meaning):
    """What one line does to the weights waits for the pass at another."""

    words = "with that write put off until after the backward pass"
    line: Place
    until: Place
