"""What the rest of the package needs to know of a kind of fault."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Generic, TypeVar

from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.graph import GraphBuilder
from autograd_magic.repair.remedies.candidate import Candidate
from autograd_magic.schema import Kind
from autograd_magic.trace.records import Trace

Own = TypeVar("Own", bound=Cause)  # the class of a kind's causes
Candidates = Iterable[Candidate]  # of one remedy, made as they are asked for
Remedies = Callable[[Own, Trace, Set[str]], Iterator[Candidates]]  # likeliest first; takes trained leaves


@dataclass(frozen=True)
class KindOfFault(Generic[Own]):
    """A kind's remedies and drawing, and how the search for a repair should treat it."""

    name: Kind
    remedies: Remedies[Own]
    in_words: str  # the remedies, for when no edit is verified; `{}` is the tensor
    goes_first: bool = False  # its repair may make a value new that other findings take for old
    asks_what_is_trained: bool = False  # which takes a run that gets past the fault
    draw: Callable[[GraphBuilder, int, Own], None] | None = None  # beyond the edges into an old graph
