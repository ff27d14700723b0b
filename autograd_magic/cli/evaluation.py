"""Tell a leak in a cell that only evaluates from graphs that another cell trains with."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_magic.diagnose.leaks.receivers import goes_backward, name_of, receivers
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.schema import Finding, Origin


def may_be_trained(finding: Finding, cells: Sequence[Source], modules: Sequence[Source]) -> bool:
    """May what the finding's line stores reach a backward call, in any cell? It errs on the side of yes."""
    whole = Source(Origin(None, None, None), "\n".join(cell.python for cell in cells if cell.statements))
    program, text = Program(whole, tuple(modules)), finding.made_at.text
    lines = (line for line in program.mentioning(text) if line.place.text == text)
    names = [name_of(store, line) for line in lines for store in line.stores]
    return not names or any(map(goes_backward, receivers(names, program)))
