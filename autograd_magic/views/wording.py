"""The sentences that every view shares. As in a Report, text between backticks is code."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator, Sequence
from typing import get_args

from autograd_magic.phrases import in_prose
from autograd_magic.schema import (
    Annotation,
    Contents,
    Crossing,
    Edit,
    Finding,
    Origin,
    Place,
    Repair,
    Span,
    TensorLayout,
)
from autograd_magic.views.diff import place_of

# Controls other than tab and newline, overrides of text direction, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CODE_SPAN = re.compile(r"`([^`]+)`")
_NAMES_SHOWN = 4
_OUTPUT_SHOWN, _ERROR_SHOWN = 4000, 500  # characters

LIFETIME_ROWS = 40
OPTIONAL_HEADING = "To save memory too:"
STATUS_LABELS = {"clean": "clean", "partial": "partly checked", "could-not-check": "could not check"}


def printable(text: str) -> str:
    """Spell out the characters that would act on a terminal or reorder a line."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text.strip()).replace("\n", "\\n").replace("\t", " ")


def error_line(error: BaseException) -> str:
    """An error's type and message, to quote in a sentence."""
    # A syntax error's source lines come first, and are indented. Notes come last.
    line = next(line for line in traceback.format_exception_only(error) if not line.startswith(" "))
    return one_line(line).replace("`", "'")[:_ERROR_SHOWN]


def code_spans(prose: str) -> Iterator[tuple[str, bool]]:
    """The pieces of a sentence, each with whether it is code."""
    for index, piece in enumerate(_CODE_SPAN.split(prose)):
        if piece:
            yield piece, index % 2 == 1


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number_of_bytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number_of_bytes >= scale:
            return f"{number_of_bytes / scale:,.1f} {unit}"
    return f"{number_of_bytes} B"


def series(items: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def some_names(names: Sequence[str]) -> str:
    """The first few names, as code, and how many more there are."""
    phrases = in_prose(names)
    shown = phrases if len(phrases) <= _NAMES_SHOWN else phrases[: _NAMES_SHOWN - 1]
    more = [f"{len(phrases) - len(shown):,} more"] if len(shown) < len(phrases) else []
    return series(shown + more)


def shape(tensor: Crossing | TensorLayout) -> str:
    return str(list(tensor.shape)) if tensor.shape else "scalar"


def annotated_lines(finding: Finding) -> tuple[Annotation, ...]:
    """A finding's annotated lines; failing those, its bare places."""
    places = [
        (finding.made_at, "made here"),
        (finding.changed_at, "changed here"),
        (finding.used_at, "used here"),
    ]
    return finding.annotations or tuple(Annotation(place, label) for place, label in places if place)


def titles(origins: Sequence[Origin]) -> str:
    return series(list(dict.fromkeys(origin.title for origin in origins)))


def edited(edits: Sequence[Edit], report: Contents) -> str:
    """Where the edits go: the lines of one, or the cells and files of several."""
    return place_of(edits[0], report) if len(edits) == 1 else titles(edits)


def repair_heading(repair: Repair, report: Contents) -> str:
    rerun = f"; if you edit by hand, re-run {titles(repair.rerun)}" if repair.rerun else ""
    return f"{'Fix' if repair.verified else 'Possible fix'} ({edited(repair.edits, report)}{rerun})"


def reasons(report: Contents) -> list[str]:
    """The findings' explanations, with what several share said once."""
    return list(dict.fromkeys(text for finding in report.findings for text in finding.explanation))


def verdict(repair: Repair) -> tuple[str, str]:
    """Whether a repair was verified, and the evidence."""
    return "Verified" if repair.verified else "Not verified", uncapitalised(repair.evidence)


def uncapitalised(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def at_fault(report: Contents) -> list[str]:
    """Sentences on what the tensors at fault span, where that is part of a fault."""
    by_spans: dict[tuple[str, ...], dict[str, None]] = {}
    named = [name for finding in report.findings for name in finding.tensors]
    for crossing in report.crossings if any(finding.spans for finding in report.findings) else ():
        if crossing.role == "at fault" and crossing.spans:
            spans = tuple(span for span in get_args(Span) if span in crossing.spans)
            # An item goes by its collection's name, if that is what the finding names.
            name = next((name for name in named if crossing.name.startswith(f"{name}[")), crossing.name)
            by_spans.setdefault(spans, {})[name] = None
    return [
        f"{some_names(list(names))} {'spans' if len(names) == 1 else 'span'} {series(spans)}."
        for spans, names in by_spans.items()
    ]


def parameters(report: Contents) -> list[Crossing]:
    return [crossing for crossing in report.crossings if crossing.role == "parameter"]


def non_parameters(report: Contents) -> list[Crossing]:
    """The crossings worth a row each, those at fault first."""
    rows = [crossing for crossing in report.crossings if crossing.role != "parameter"]
    return sorted(rows, key=lambda crossing: crossing.role != "at fault")


def cuts(report: Contents) -> list[Annotation]:
    """Each line that keeps a graph from being carried, and what it does so for."""
    names_by_place: dict[Place, list[str]] = {}
    for crossing in report.crossings:
        if crossing.cut_at:
            names_by_place.setdefault(crossing.cut_at, []).append(crossing.name)
    return [
        Annotation(place, f"cuts the graph of {some_names(names)}") for place, names in names_by_place.items()
    ]


def output_lines(report: Contents) -> list[str]:
    """The cell's output as a terminal would have left it: no colour, and progress bars at their end."""
    text = _TERMINAL_CODE.sub("", report.output).strip("\r\n")
    return [printable(line.rstrip("\r").rpartition("\r")[2]) for line in text.split("\n")] if text else []


def abridged(lines: Sequence[str]) -> str:
    """The start and the end of a long output."""
    text = "\n".join(lines)
    if len(text) <= _OUTPUT_SHOWN:
        return text
    head, tail = text[: _OUTPUT_SHOWN // 2], text[-_OUTPUT_SHOWN // 2 :]
    return f"{head}\n[{count(len(text) - _OUTPUT_SHOWN, 'character')} left out]\n{tail}"


def closing(report: Contents, then_run: bool, *, in_shell: bool = False) -> str:
    """What the check left behind, and what to do next. Only a report `in_shell` speaks of magics."""
    state = "Dry run: your variables are as they were."
    if report.not_restored:
        exceptions = "; ".join(f"`{item.name}` ({item.reason.rstrip('.')})" for item in report.not_restored)
        state = f"Dry run: could not put back {exceptions}."
    # The summary says which cell was checked. A report with no finding begins with it.
    sentences = [report.summary if report.findings else "", state, _next_step(report, then_run, in_shell)]
    return " ".join(filter(None, sentences))


def _next_step(report: Contents, then_run: bool, in_shell: bool) -> str:
    if then_run:
        return "Now running the cell for real."
    if in_shell and report.repair and report.repair.verified:
        return "`%autograd_apply` applies the fix."
    if report.status == "could-not-check" or any(finding.severity == "error" for finding in report.findings):
        return ""
    return f"To train, run the cell unchecked{' or with `--then-run`' if in_shell else ''}."
