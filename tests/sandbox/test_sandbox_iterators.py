import sys

import pytest

SETUP = """
import itertools, queue
from torch.utils.data import DataLoader
def counting():
    for n in range(99): yield n
def forever():
    while True: yield torch.rand(1)
def repeating(items):
    while True: yield from items
class Own:
    n = 0
    def __next__(self): self.n += 1; return self.n
open("lines", "w").write("a\\nb\\nc\\nd\\n")
"""


@pytest.mark.parametrize(
    ("iterator", "second"),
    [
        ("iter([0, 1, 2, 3])", 1),
        ("iter('abcd')", "b"),
        ("reversed([0, 1, 2, 3])", 2),
        ("zip([0, 1, 2, 3], (4, 5, 6, 7))", (1, 5)),
        ("map(str, [0, 1, 2, 3])", "1"),
        ("Own()", 2),
        ("open('lines', 'rb')", b"b\n"),
    ],
)
def test_what_can_be_rewound_is(notebook, iterator, second):
    notebook.run(f"{SETUP}it = {iterator}; next(it)")
    assert notebook.lost_by("next(it); next(it)", trials=3) == []
    assert next(notebook["it"]) == second


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize(
    "iterator",
    [
        "counting()",
        "forever()",
        "repeating([1])",
        "(0 for _ in itertools.repeat(None))",
        "(n for n in [1, 1, 1])",
        "iter(DataLoader(range(9)))",
        "enumerate(DataLoader(range(9)))",
        "zip(counting(), [1, 2, 3])",
        "itertools.cycle([1, 2, 3])",
        "itertools.chain([1, 2, 3])",
        "itertools.count()",
        "iter({1: 1, 2: 2, 3: 3})",
    ],
)
def test_the_rest_is_named_only_if_advanced(notebook, iterator, started):
    notebook.run(f"{SETUP}feeds = dict(train={iterator})" + "; next(feeds['train'])" * started)
    assert notebook.lost_by("other = forever(); next(other)") == []
    assert notebook.lost_by("next(feeds['train'])") == ["feeds['train']"]
    assert sys.getprofile() is None


def test_an_exhausted_iterator_is_named(notebook):
    notebook.run("it = iter([1, 2]); done = iter(()); list(done)")
    assert notebook.lost_by("list(it); list(done)") == ["it"]


def test_a_cycle_stays_in_step_with_its_source(notebook):
    notebook.run(f"{SETUP}it = itertools.cycle([1, 2, 3])")
    notebook.dry_run("next(it)", trials=1)
    assert [next(notebook["it"]) for _ in range(6)] == [2, 3, 1, 2, 3, 1]


def test_a_text_file_is_rewound_unless_it_cannot_tell_its_position(notebook):
    notebook.run(f"{SETUP}file = open('lines'); file.readline()")
    assert notebook.lost_by("with file: next(file)") == []
    assert next(notebook["file"]) == "b\n"
    assert notebook.lost_by("pass") == []
    assert notebook.lost_by("next(file)") == ["file"]


def test_objects_are_named_as_the_user_would_write_them(notebook):
    notebook.run(f"{SETUP}model = nn.ModuleDict(dict(body=nn.Sequential(nn.Tanh())))")
    notebook.run("model.body[0].noise = counting()")
    assert notebook.lost_by("next(model.body[0].noise)") == ["model.body[0].noise"]


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        ("import queue; thing = queue.Queue(); thing.put(1)", "thing.get()"),
        ("import ipywidgets; thing = ipywidgets.IntSlider()", "thing.value = 3"),
        ("import tqdm; thing = tqdm.tqdm(total=9, file=open(os.devnull, 'w'))", "thing.update()"),
        ("import matplotlib.figure as f; thing = f.Figure().add_subplot()", "thing.plot([1])"),
        (
            "import sqlite3; thing = sqlite3.connect(':memory:'); thing.execute('create table t (x)')",
            "thing.execute('insert into t values (1)')",
        ),
    ],
)
def test_changes_that_reach_the_outside_are_named(notebook, setup, cell):
    notebook.run(setup)
    assert notebook.lost_by("pass") == []
    assert notebook.lost_by(cell) == ["thing"]


@pytest.mark.parametrize(
    ("keeper", "statement", "name"),
    [
        ("db = connection", "drop table t", "db"),
        ("db = connection", "pragma user_version = 3", "db"),
        ("db = type(os)('library'); db.execute = connection.execute", "drop table t", "<Connection>"),
    ],
)
def test_a_change_to_an_open_database_is_named(notebook, keeper, statement, name):
    notebook.run(
        "import sqlite3; connection = sqlite3.connect('db'); connection.execute('create table t (x)')"
    )
    notebook.run(f"{keeper}; del connection")
    assert notebook.lost_by("db.execute('select * from t').fetchall()") == []
    assert notebook.lost_by(f"db.execute({statement!r})") == [name]
