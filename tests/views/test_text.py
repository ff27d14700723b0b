import re
from dataclasses import replace

import pytest

from autograd_magic.report import Report
from autograd_magic.schema import Annotation, Edit, Place
from autograd_magic.views import wording
from autograd_magic.views.diff import hunks, place_of
from autograd_magic.views.text import WIDTH, render_text
from tests.views import reports


def flowing(report, **options):
    return " ".join(render_text(report, **options).split())


def test_a_report_reads_from_the_fault_to_the_fix():
    text = flowing(reports.FAULTY)
    pieces = [
        "error[carried-state] gauge.state carries iteration 1's graph into iteration 2",
        f"In [1], line 12 {reports.MADE.text}",
        "Fix (In [1], after line 11; if you edit by hand, re-run In [1] and In [2]):",
        f"+ {reports.CUT.text}",
        "Gradients will no longer reach",
        "Line 13 has no effect: detach() returns a new tensor.",
        "gauge.state[0] and gauge.state[1] span iterations.",
        "Verified: 2 runs",
        "retain_graph=True does not help",
        "Or, if each window should start from a blank state",
        "Dry run: your variables are as they were.",
    ]
    positions = [text.index(piece) for piece in pieces]
    assert positions == sorted(positions)
    assert "step 0" not in text
    assert "gauge.rnn.weight" not in text
    assert max(map(len, render_text(reports.FAULTY).splitlines())) <= WIDTH


def test_an_unverified_repair_is_not_called_verified():
    text = flowing(reports.UNVERIFIED)
    assert "Possible fix" in text
    assert re.findall(r"\w+ [vV]erified", text) == ["Not verified"]


def test_a_clean_report_is_short_and_names_each_cut_once():
    text = render_text(reports.CLEAN)
    assert text.count(reports.CUT.text) == 1
    assert "cuts the graph of gauge.state[0] and gauge.state[1]" in text
    assert len(text.splitlines()) <= 7


def test_what_was_not_restored_replaces_the_reassurance():
    text = flowing(reports.PARTIAL)
    assert "could not put back batches (a generator cannot be rewound)" in text
    assert "as they were" not in text
    assert "Line 4 was never reached." in text


def test_then_run_does_not_ask_for_itself():
    text = flowing(reports.CLEAN, then_run=True)
    assert text.endswith("Now running the cell for real.")
    assert "--then-run" not in text


def test_a_check_that_could_not_run_does_not_invite_training():
    assert "To train" not in flowing(Report("could-not-check", "The cell is empty."))


@pytest.mark.parametrize("report", [reports.FAULTY, reports.CLEAN, reports.PARTIAL])
def test_colour_adds_only_colour_and_users_text_adds_no_controls(report):
    report = reports.hostile(report)
    plain, coloured = render_text(report), render_text(report, colour=True)
    assert coloured != plain
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == plain
    assert plain.replace("\n", "").isprintable()
    assert r"\x1b[2J" in plain


def test_several_findings_leave_the_fix_at_the_top_and_give_a_reason_once():
    text = render_text(replace(reports.FAULTY, findings=reports.FAULTY.findings * 4))
    assert text.splitlines()[5].startswith("  Fix")
    assert " ".join(text.split()).count("Parameters need no such care") == 1
    assert text.count("made here") == 4


def test_only_a_verified_fix_in_a_shell_points_to_the_magic_that_applies_it():
    assert "%autograd_apply" in render_text(reports.FAULTY)
    others = [
        render_text(reports.UNVERIFIED),
        render_text(reports.FAULTY, then_run=True),
        render_text(reports.FAULTY, closing=False),
        wording.closing(reports.FAULTY, then_run=False),
    ]
    assert not any("%autograd_apply" in text for text in others)


@pytest.mark.parametrize("report", [reports.FAULTY, reports.CLEAN, reports.PARTIAL])
def test_the_closing_line_holds_however_the_check_was_started(report):
    assert "magic" not in render_text(report).split("Dry run")[1]
    assert not re.search("magic|--then-run", wording.closing(report, then_run=False))


BARE = "a\nfor x in xs:\n    b\n\n    c\n    d\ne"
NESTED = "a\nwith f():\n    for x in xs:\n        b\n\n        c\n        d\ne"


def test_a_block_that_is_only_indented_anew_is_summed_up():
    def shown(before, after):
        (hunk,) = hunks(Edit(1, None, None, before, after))
        return [f"{sign} {text}" for sign, text in hunk]

    block = ["for x in xs:", "    ...", "    d"]
    assert shown(BARE, NESTED) == [
        "  a",
        "+ with f():  # wrap these 5 lines",
        *(f"      {line}" for line in block),
        "  e",
    ]
    assert shown(NESTED, BARE) == [
        "  a",
        "- with f():  # unwrap these 5 lines",
        *(f"  {line}" for line in block),
        "  e",
    ]


def test_a_change_inside_a_wrapped_block_is_not_hidden():
    lines = [line for hunk in hunks(Edit(1, None, None, BARE, NESTED.replace("c", "C"))) for line in hunk]
    assert ("+", "        C") in lines
    assert not any("wrap" in text for _, text in lines)


def test_a_line_never_breaks_inside_code():
    code = "a + b + c + d"
    for padding in range(WIDTH - 20, WIDTH):
        assert code in render_text(replace(reports.CLEAN, notes=(f"{'x' * padding} `{code}`",)))


def test_a_diff_keeps_distant_changes_apart_and_ignores_line_endings():
    before = "def f():\r\n\ta\r\n\tb\r\n\tc\r\n\td\r\n\te\r\n\tf\r\n\tg"
    after = before.replace("b", "B").replace("\tg", "\tg\r\n\th\r\n")
    assert hunks(Edit(1, None, None, before, after)) == [
        [(" ", "a"), ("-", "b"), ("+", "B"), (" ", "c")],
        [(" ", "g"), ("+", "h")],
    ]


@pytest.mark.parametrize(
    ("after", "lines"),
    [
        ("a\nB\nc", "line 2"),
        ("a\nb\nnew\nc", "after line 2"),
        ("new\na\nb\nc", "before line 1"),
        ("a\nc\nb", "lines 2 to 3"),
    ],
)
def test_a_fix_says_which_lines_it_changes(after, lines):
    edit = Edit(None, None, "lib/nets.py", "a\nb\nc", after)
    report = replace(reports.FAULTY, repair=replace(reports.FAULTY.repair, edits=(edit,), rerun=()))
    assert f"Fix (nets.py, {lines}):" in render_text(report)


def test_a_cells_lines_are_numbered_only_if_the_report_shows_where_it_starts():
    edit = Edit(7, None, None, "a\nb", "a\nB")
    report = replace(reports.FAULTY, repair=replace(reports.FAULTY.repair, edits=(edit,)))
    assert place_of(edit, report) == "In [7]"
    under_magic = Annotation(Place(7, None, None, 2, "a"), "made here")
    finding = replace(report.findings[0], annotations=(under_magic,))
    assert place_of(edit, replace(report, findings=(finding,))) == "In [7], line 3"


def test_labels_stand_in_one_column_or_below_their_code():
    rows = [("x" * 66, "made here"), ("first()", "frees that graph"), ("second()", "needs that graph again")]
    lines = tuple(Annotation(Place(1, None, None, n, code), label) for n, (code, label) in enumerate(rows, 1))
    finding = replace(reports.FAULTY.findings[0], annotations=lines)
    assert render_text(replace(reports.FAULTY, findings=(finding,))).splitlines()[1:5] == [
        f"  In [1], line 1   {'x' * 66}",
        "                   ^ made here",
        "  In [1], line 2   first()    frees that graph",
        "  In [1], line 3   second()   needs that graph again",
    ]


def test_items_span_under_the_name_that_the_finding_gives_their_collection():
    finding = replace(reports.FAULTY.findings[0], tensors=("gauge.state",))
    assert "gauge.state spans iterations." in flowing(replace(reports.FAULTY, findings=(finding,)))


def test_an_error_is_quoted_by_its_message_and_not_by_its_notes_or_source():
    noted = ValueError("no `x`")
    noted.__notes__ = ["while loading"]
    assert wording.error_line(noted) == "ValueError: no 'x'"
    assert wording.error_line(SyntaxError("bad", ("cell", 1, 1, "def (:"))) == "SyntaxError: bad"


def test_what_is_no_report_is_refused_in_plain_words():
    with pytest.raises(TypeError, match="not str"):
        Report.from_dict("{}")
    with pytest.raises(ValueError, match="command line"):
        Report.from_dict({"schema": 1, "files": []})
