"""What a trial did to run a repair, as text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from autograd_magic.program.program import Program
from autograd_magic.program.source import Source, Statement


@dataclass(frozen=True, eq=False)
class Recipe:
    """Swap the edited functions in, run `set_up`, and only the checked cell is left. Holds no live object."""

    program: Program  # edited
    set_up: tuple[str, ...]
    tried: tuple[str, ...]  # the trial's own, which differs where that threw values away
    functions: frozenset[Statement]  # that the trial ran
    imported: frozenset[str]  # the files of modules that the cell itself loads
    lasting: tuple[str, ...]  # those of `set_up` that make parameters, which may learn from then on
    runs: int  # of the cell
    findings: int  # that the trial still had
    gets_through: bool  # the trial ended with no error

    @property
    def edited(self) -> list[Source]:
        return [source for source in self.program.sources if source.text != source.original.text]

    @property
    def repeated(self) -> Recipe:
        """For a second time: what has learnt since the first is not made anew."""
        return replace(self, set_up=tuple(code for code in self.set_up if code not in self.lasting))

    @property
    def original(self) -> Program:
        return self._mapped(lambda source: source.original)

    @property
    def reverse(self) -> Program:
        """The original, as an edit of the edited program."""
        return self._mapped(lambda source: replace(source, previous=None).edited(source.original.text))

    def _mapped(self, revision: Callable[[Source], Source]) -> Program:
        edited = self.edited
        *context, cell = (revision(s) if s in edited else s.original for s in self.program.sources)
        return Program(cell, tuple(context))
