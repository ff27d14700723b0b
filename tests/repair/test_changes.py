import pytest

from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.repair.edit.apply import apply
from autograd_magic.repair.edit.changes import Insert, Remove, Wrap, call_on
from autograd_magic.schema import Origin


def edited(text, code, make):
    source = Source(Origin(1, None, None), text)
    statement = next(statement for statement in source.statements if statement.heading == code)
    return apply(Program(source), [make(statement)]).cell


def before(statement):
    return Insert(statement, "new()")


def after(statement):
    return Insert(statement, "if new:\n    newer()", after=True)


@pytest.mark.parametrize(
    ("text", "make", "expected"),
    [
        ("a\n\n# why\nb  # note", before, "a\n\n# why\nnew()\nb  # note"),
        ("for _ in x:\n\tb\nc\n", after, "for _ in x:\n\tb\n\tif new:\n\t\tnewer()\nc\n"),
        ("if x:\r\n  b\r\n", after, "if x:\r\n  b\r\n  if new:\r\n    newer()\r\n"),
        ("if x: b  # note", before, "if x:  # note\n    new()\n    b"),
        ("b; c", before, "new()\nb; c"),
        ("a; b; c  # note", Remove, "a\nc  # note"),
        ("a\n# why\nb\nc", Remove, "a\n# why\nc"),
        ("if x:\n    a\nelif y:\n    b", Remove, "if x:\n    a\nelif y:\n    pass"),
        ("b", lambda statement: Wrap(statement, "with c()"), "with c():\n    b"),
        ("%time a\n!ls \\\n -a\nb", before, "%time a\n!ls \\\n -a\nnew()\nb"),
        ("%%time\n\nb", before, "%%time\n\nnew()\nb"),
        ("  a\n  b", before, "  a\n  new()\n  b"),
        ("é = '''\n  é'''; b", lambda s: call_on(s, s.value, "detach"), "é = '''\n  é'''; b.detach()"),
    ],
)
def test_all_other_text_stays_as_written(text, make, expected):
    assert edited(text, "b", make).text == expected


def test_lines_of_an_edited_cell_are_placed_in_the_original():
    cell = edited("a\nb\nc", "b", before)
    assert [(s.place.line, s.place.text) for s in cell.statements if s.heading != "new()"] == [
        (1, "a"),
        (2, "b"),
        (3, "c"),
    ]


def test_a_loop_keeps_its_id_through_an_edit():
    cell = edited("b\nfor i in x:\n    pass", "b", before)
    assert cell.statements[2].id == cell.original.statements[1].id
