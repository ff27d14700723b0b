"""A report as text, for terminals and logs."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autograd_magic.live_records import Note
from autograd_magic.schema import Alternative, Annotation, Contents, Edit, Finding, Place, Repair
from autograd_magic.views import wording
from autograd_magic.views.diff import DiffLine, hunks, one_line_change, optional_edits, place_of
from autograd_magic.views.learning import what_learns
from autograd_magic.views.wording import one_line, printable

WIDTH = 100
_INDENT = "  "
_GAP = 3  # spaces between a line's place, its code and its label
_MOST_LINES_ABOVE_FIX = 8
_STYLES = {"bold": "1", "dim": "2", "+": "32", "-": "31", "error": "1;31", "warning": "1;33", "ok": "1;32"}
_CODE_STYLE = "36"
# Private-use characters mark code while a paragraph is wrapped.
_CODE_START, _CODE_END, _CODE_SPACE = "\U000f0000", "\U000f0001", "\U000f0002"

Block = list[str]


def render_text(
    report: Contents, colour: bool = False, *, then_run: bool = False, closing: bool = True
) -> str:
    """The whole report. The closing line is for a shell; with `then_run` it says that the cell now runs."""
    writer = _Writer(colour)
    last = writer.wrap(wording.closing(report, then_run, in_shell=True), indent="") if closing else []
    blocks = [*writer.report(report), last]
    return "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks if block)


def render_note(note: Note, closing: Sequence[str], colour: bool = False) -> str:
    """A note of watch mode, followed by the paragraphs in `closing`."""
    writer = _Writer(colour)
    headline = writer.headline("autograd_watch", note.severity, note.message)
    return "\n".join([*headline, *writer.annotations(note.annotations), *writer.paragraphs(closing)])


@dataclass(frozen=True)
class _Writer:
    """Writes the parts of a report as blocks of lines."""

    colour: bool

    def report(self, report: Contents) -> Iterator[Block]:
        notes = self.paragraphs([f"Note: {note}" for note in report.notes] + _folded_output(report), "dim")
        if report.findings:
            *blocks, last = filter(None, self.findings(report))
            yield from (*blocks, last + notes)
            return
        label = wording.STATUS_LABELS.get(report.status, report.status)
        style = "ok" if report.status == "clean" else "warning"
        yield self.headline(label, style, report.summary) + self.wrap(what_learns(report))
        yield self.paragraphs(report.advice)
        yield self.annotations(wording.cuts(report))
        yield notes

    def findings(self, report: Contents) -> Iterator[Block]:
        """The findings and their fix. If several findings' lines would push the fix down, they follow it."""
        heads = [self.headline(f"{f.severity}[{f.kind}]", f.severity, f.message) for f in report.findings]
        places = [self.annotations(_by_line(finding)) for finding in report.findings]
        whole = [line for head, own in zip(heads, places, strict=True) for line in head + own]
        is_split = len(heads) > 1 and len(whole) > _MOST_LINES_ABOVE_FIX
        yield [line for head in heads for line in head] if is_split else whole
        reasons = [*wording.reasons(report), *wording.at_fault(report)]
        if report.repair:
            yield self.repair(report.repair, report, reasons)
        else:
            yield self.prose(report.advice) + self.prose(reasons)
        if is_split:
            titles = (
                self.wrap(f"{wording.some_names(f.tensors)} ({f.kind}):", "bold") for f in report.findings
            )
            yield [line for title, own in zip(titles, places, strict=True) for line in title + own]

    def headline(self, label: str, style: str, message: str) -> Block:
        # Not wrapped, so that a search of a log finds the whole sentence.
        return [f"{self.paint(label, style)}  {self.paint(_plain(message), 'bold')}"]

    def annotations(self, annotations: Sequence[Annotation]) -> Block:
        """The labels in one column beside the code; those that have no room there, below their code."""
        rows = [(one_line(str(a.place)), one_line(a.place.text), _plain(a.label)) for a in annotations]
        place_width = max((len(place) for place, _, _ in rows), default=0)
        margin = len(_INDENT) + place_width + _GAP
        room = [WIDTH - margin - _GAP - len(label) for _, _, label in rows]
        widths = [len(code) for _, code, _ in rows]

        def labels_beside(column: int) -> int:
            return sum(width <= column <= own for width, own in zip(widths, room, strict=True))

        column = max(sorted(widths, reverse=True), key=labels_beside, default=0)
        lines = []
        for (place, code, label), own in zip(rows, room, strict=True):
            start = _INDENT + self.paint(place.ljust(place_width + _GAP), "dim") + self.paint(code, "code")
            if len(code) <= column <= own:
                lines.append(f"{start}{' ' * (column - len(code) + _GAP)}{label}")
            else:
                lines += [start, *self.wrap(f"^ {label}", indent=" " * margin)]
        return lines

    def repair(self, repair: Repair, report: Contents, reasons: Sequence[str]) -> Block:
        lines = self.wrap(f"{wording.repair_heading(repair, report)}:", "bold")
        is_spread = len(repair.edits) > 1
        lines += self.edits(repair.essential or repair.edits, report, titled=is_spread)
        if repair.essential:
            lines += self.wrap(wording.OPTIONAL_HEADING)
            lines += self.edits(optional_edits(repair), report, titled=is_spread)
        verdict, evidence = wording.verdict(repair)
        proof = self.prose([f"{verdict}: {evidence}" if evidence else f"{verdict}.", *report.advice])
        proof[0] = proof[0].replace(verdict, self.paint(verdict, "ok" if repair.verified else "warning"), 1)
        paragraphs = [repair.effects, reasons] if len(report.findings) > 1 else [[*repair.effects, *reasons]]
        lines += [line for sentences in paragraphs for line in self.prose(sentences)] + proof
        return lines + [line for other in repair.alternatives for line in self.alternative(other, report)]

    def alternative(self, other: Alternative, report: Contents) -> Block:
        when = f"Or, {wording.uncapitalised(other.when).removesuffix('.')}"
        if len(other.edits) == 1 and (change := one_line_change(other.edits[0], report)):
            start, code = f"{_INDENT}{_plain(when)} ({one_line(change[0])}):", one_line(change[1])
            if len(f"{start}  {code}") <= WIDTH:
                return [f"{start}  {self.paint(code, 'code')}"]
            return [*self.wrap(f"{when} ({change[0]}):"), _INDENT * 2 + self.paint(code, "code")]
        heading = self.wrap(f"{when} ({wording.edited(other.edits, report)}):")
        return heading + self.edits(other.edits, report, titled=len(other.edits) > 1)

    def edits(self, edits: Sequence[Edit], report: Contents, *, titled: bool) -> Block:
        lines = []
        for edit in edits:
            if titled:
                lines.append(_INDENT + self.paint(f"{one_line(place_of(edit, report))}:", "dim"))
            for index, hunk in enumerate(hunks(edit, report)):
                if index:
                    lines.append(_INDENT + self.paint("  ...", "dim"))
                lines += [
                    _INDENT + self.paint(f"{sign} {printable(text)}", sign) for sign, text in _trimmed(hunk)
                ]
        return lines

    def prose(self, sentences: Sequence[str]) -> Block:
        return self.wrap(" ".join(sentences))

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


def _by_line(finding: Finding) -> list[Annotation]:
    """A finding's annotations, with one for a line that plays two parts."""
    labels: dict[Place, list[str]] = {}
    for annotation in wording.annotated_lines(finding):
        labels.setdefault(annotation.place, []).append(annotation.label)
    return [Annotation(place, ", and ".join(own)) for place, own in labels.items()]


def _trimmed(hunk: list[DiffLine]) -> list[DiffLine]:
    """The hunk without its context, if it replaces one line: that shows its own place."""
    if "".join(sign for sign, _ in hunk).strip() != "-+":
        return hunk
    old, new = textwrap.dedent("\n".join(text for sign, text in hunk if sign != " ")).split("\n")
    return [DiffLine("-", old), DiffLine("+", new)]


def _plain(prose: str) -> str:
    return one_line("".join(piece for piece, _ in wording.code_spans(prose)))


def _folded_output(report: Contents) -> list[str]:
    lines = wording.output_lines(report)
    if not lines:
        return []
    return [
        f"The cell printed {wording.count(len(lines), 'line')}, kept in the report's `output` (see `-o`)."
    ]
