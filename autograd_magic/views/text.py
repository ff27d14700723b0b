"""A report as text, for terminals and logs."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autograd_magic.report import Annotation, Edit, Finding, Repair, Report
from autograd_magic.sightings import Note
from autograd_magic.views import wording
from autograd_magic.views.diff import hunks, optional_edits
from autograd_magic.views.learning import what_learns
from autograd_magic.views.wording import one_line, printable

WIDTH = 100
_INDENT = "  "
_CROSSINGS_SHOWN = 12
_STYLES = {"bold": "1", "dim": "2", "+": "32", "-": "31", "error": "1;31", "warning": "1;33", "ok": "1;32"}
_CODE_STYLE = "36"
# Private-use characters mark code while a paragraph is wrapped.
_CODE_START, _CODE_END, _CODE_SPACE = "\U000f0000", "\U000f0001", "\U000f0002"

Block = list[str]


def render_text(report: Report, colour: bool = False, *, then_run: bool = False, closing: bool = True) -> str:
    """The whole report. With `then_run`, the last line says that the cell now runs for real."""
    *body, last_line = _Writer(colour).report(report, then_run)
    blocks = [*body, last_line] if closing else body
    return "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks if block)


def render_note(note: Note, closing: Sequence[str], colour: bool = False) -> str:
    writer = _Writer(colour)
    headline = writer.headline("autograd_watch", note.severity, note.message)
    return "\n".join([*headline, *writer.annotations(note.annotations), *writer.paragraphs(closing)])


@dataclass(frozen=True)
class _Writer:
    colour: bool

    def report(self, report: Report, then_run: bool) -> Iterator[Block]:
        if report.findings:
            for finding in report.findings:
                yield from self.finding(finding)
        else:
            label = wording.STATUS_LABELS.get(report.status, report.status)
            style = "ok" if report.status == "clean" else "warning"
            yield self.headline(label, style, report.summary) + self.wrap(what_learns(report))
        if report.repair:
            yield from self.repair(report.repair)
        yield self.paragraphs(report.advice)
        yield self.crossings(report) if report.findings else self.annotations(wording.cuts(report))
        yield self.paragraphs([f"Note: {note}" for note in report.notes] + _folded_output(report), "dim")
        yield self.wrap(wording.closing(report, then_run), indent="")

    def finding(self, finding: Finding) -> Iterator[Block]:
        yield self.headline(f"{finding.severity}[{finding.kind}]", finding.severity, finding.message)
        yield self.annotations(wording.annotated_lines(finding))
        yield self.paragraphs(finding.explanation)

    def headline(self, label: str, style: str, message: str) -> Block:
        # Not wrapped, so that a search of a log finds the whole sentence.
        return [f"{self.paint(label, style)}  {self.paint(_plain(message), 'bold')}"]

    def annotations(self, annotations: Sequence[Annotation]) -> Block:
        rows = [(one_line(str(a.place)), one_line(a.place.text), _plain(a.label)) for a in annotations]
        place_width = max((len(place) for place, _, _ in rows), default=0)
        code_width = max((len(code) for _, code, _ in rows), default=0)
        margin = len(_INDENT) + place_width + 3
        side_by_side = all(margin + code_width + 4 + len(label) <= WIDTH for _, _, label in rows)
        lines = []
        for place, code, label in rows:
            start = f"{_INDENT}{self.paint(place.ljust(place_width), 'dim')}   {self.paint(code, 'code')}"
            if side_by_side:
                lines.append(f"{start}{' ' * (code_width - len(code) + 4)}{label}")
            else:
                lines += [start, *self.wrap(f"^ {label}", indent=" " * margin)]
        return lines

    def repair(self, repair: Repair) -> Iterator[Block]:
        yield self.wrap(f"{wording.repair_heading(repair)}:", "bold") + self.edits(
            repair.essential or repair.edits
        )
        if repair.essential:
            yield self.wrap(wording.OPTIONAL_HEADING) + self.edits(optional_edits(repair))
        verdict, evidence = wording.verdict(repair)
        proof = self.wrap(f"{verdict}: {evidence}" if evidence else f"{verdict}.")
        proof[0] = proof[0].replace(verdict, self.paint(verdict, "ok" if repair.verified else "warning"), 1)
        yield self.paragraphs(repair.effects) + proof
        for alternative in repair.alternatives:
            heading = f"Or, in {wording.titles(alternative.edits)}: {alternative.when}"
            yield self.wrap(heading) + self.edits(alternative.edits)

    def edits(self, edits: Sequence[Edit]) -> Block:
        lines = []
        for edit in edits:
            if len(edits) > 1:
                lines.append(_INDENT + self.paint(f"{one_line(edit.title)}:", "dim"))
            for index, hunk in enumerate(hunks(edit)):
                if index:
                    lines.append(_INDENT + self.paint("  ...", "dim"))
                lines += [_INDENT + self.paint(f"{sign} {printable(text)}", sign) for sign, text in hunk]
        return lines

    def crossings(self, report: Report) -> Block:
        if not report.crossings:
            return []
        crossings = wording.non_parameters(report)
        rows = [
            (
                one_line(c.name),
                wording.shape(c),
                c.role,
                f"spans {wording.series(c.spans)}" if c.spans else "",
            )
            for c in crossings[:_CROSSINGS_SHOWN]
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [_INDENT + self.paint("Tensors that outlive an iteration, run or cell:", "bold")]
        lines += [_INDENT * 2 + "   ".join(map(str.ljust, row, widths)) for row in rows]
        if len(crossings) > len(rows):
            lines.append(f"{_INDENT * 2}and {len(crossings) - len(rows):,} more")
        return lines + self.wrap(wording.parameters_line(report), indent=_INDENT * 2)

    def paragraphs(self, paragraphs: Sequence[str], style: str = "") -> Block:
        return [line for paragraph in paragraphs for line in self.wrap(paragraph, style)]

    def wrap(self, prose: str, style: str = "", indent: str = _INDENT) -> Block:
        """Fill a paragraph, never breaking a line inside code."""
        marked = "".join(
            f"{_CODE_START}{piece.replace(' ', _CODE_SPACE)}{_CODE_END}" if is_code else piece
            for piece, is_code in wording.code_spans(printable(prose))
        )
        lines = textwrap.wrap(marked, WIDTH - len(indent), break_long_words=False, break_on_hyphens=False)
        code = re.compile(f"{_CODE_START}(.*?){_CODE_END}")
        code_style = "" if style else "code"
        lines = [code.sub(lambda match: self.paint(match[1], code_style), line) for line in lines]
        return [indent + self.paint(line.replace(_CODE_SPACE, " "), style) for line in lines]

    def paint(self, text: str, style: str) -> str:
        code = _CODE_STYLE if style == "code" else _STYLES.get(style)
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour and code else text


def _plain(prose: str) -> str:
    return one_line("".join(piece for piece, _ in wording.code_spans(prose)))


def _folded_output(report: Report) -> list[str]:
    lines = wording.output_lines(report)
    if not lines:
        return []
    return [
        f"The cell printed {wording.count(len(lines), 'line')}, kept in the report's `output` (see `-o`)."
    ]
