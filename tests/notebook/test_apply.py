"""`%autograd_apply`, and following a repair by hand."""

import gc
import inspect
import traceback
import weakref
from pathlib import Path

import pytest
from IPython.core.error import UsageError

from autograd_magic import check
from tests.applying import applier_of
from tests.notebook.pretrained import (
    DATA,
    FIXED_NET,
    MODEL,
    NET,
    OPTIMIZER,
    PRETRAIN,
    SAVE,
    STORIES,
    TUNE,
)
from tests.notebooks import AMPLE, Notebook, is_same

pytestmark = pytest.mark.filterwarnings("ignore")

PRETRAINED = [DATA, NET, MODEL, OPTIMIZER, PRETRAIN, SAVE]
CARRIED = "w = torch.ones(3, requires_grad=True)\nstate = torch.ones(3)"
LOOP = "for _ in range(3):\n    state = torch.tanh(state * w)\n    state.sum().backward()"
MODULE = f"from torch import nn\n\n\n{NET}\n"


def weights(session):
    return [parameter.detach().clone() for parameter in session["model"].parameters()]


def files():
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().glob("*.p[ty]")}


def from_the_top(cells):
    with Notebook([], {}).opened() as session:
        session.run(*[cell.replace(NET, FIXED_NET) for cell in cells])
        return weights(session)


def checked(session, *cells):
    return session.check(*cells, options=AMPLE)


def refusal(session, line="%autograd_apply"):
    error = session.error_of(line)
    assert isinstance(error, UsageError)
    return " ".join(str(error).split())


def has_fault(session):
    return "inplace operation" in str(session.error_of(TUNE))


@pytest.mark.parametrize("way", ["applied", "by hand"])
@pytest.mark.parametrize("story", STORIES.values(), ids=STORIES)
def test_training_goes_on_as_if_the_fix_had_always_been_there(story, way):
    with Notebook([], {}).opened() as session:
        report = checked(session, "%load_ext autograd_magic", *story.history, TUNE)
        assert [edit.after for edit in report.repair.edits] == [FIXED_NET]
        before = files()
        if way == "applied":
            session.run("%autograd_apply")
            assert session.shell.rl_next_input == TUNE
        else:
            texts = [session[f"In[{cell.cell}]"].strip() for cell in report.repair.rerun]
            session.run(*[text.replace(NET, FIXED_NET) for text in texts if text in story.cells])
        session.run(TUNE)
        assert files() == before
        learnt = weights(session)
    assert is_same(learnt, from_the_top([DATA, *story.cells, TUNE]), 0)


@pytest.mark.parametrize("between", [[PRETRAIN, SAVE], [f"{PRETRAIN}\n{SAVE}"]], ids=["apart", "together"])
def test_the_report_warns_of_a_listed_cell_that_writes(session, between):
    effects = checked(session, DATA, NET, MODEL, OPTIMIZER, *between, TUNE).repair.effects
    assert any("In [7] again by hand would overwrite" in own for own in effects) == (len(between) == 1)


def test_it_shows_what_to_paste_and_later_checks_see_the_fix(session, capsys):
    checked(session, *PRETRAINED, TUNE)
    capsys.readouterr()
    session.run("%autograd_apply")
    shown = capsys.readouterr().out
    assert "paste it into In [4]" in shown
    assert "  - h += 1\n  + h = h + 1\n" in shown
    assert "applied already" in refusal(session)

    for report in (checked(session, TUNE), check(TUNE, session.shell.user_ns, budget=200)):
        assert (report.status, report.notes) == ("clean", ())
    assert "proposed none" in refusal(session)
    session.run("%autograd_apply --undo")
    assert [edit.before for edit in checked(session, TUNE).repair.edits] == [NET]


@pytest.mark.parametrize("in_module", [False, True])
def test_the_new_code_is_plain_and_knows_its_lines(session, in_module):
    Path("nets.py").write_text(MODULE)
    session.run(DATA)
    session.error_of("from nets import Net" if in_module else f"\n\n{NET}")
    checked(session, MODEL, OPTIMIZER, TUNE)
    session.run("%autograd_apply")
    forward = session["Net.forward"]
    assert inspect.getsource(forward).rstrip() == FIXED_NET[FIXED_NET.index("    def forward") :]
    assert set(forward.__code__.co_consts) <= {None, 1}
    frames = traceback.extract_tb(session.error_of("model(None)").__traceback__)
    own = next(frame for frame in frames if frame.name == "forward")
    assert (own.lineno, own.line) == (7 + 3 * in_module, "h = self.body(x).sigmoid()")
    if in_module:
        assert own.filename == str(Path("nets.py").resolve())
    else:
        numbers = getattr(session.shell.compile, "_filename_map", {})  # IPython 7 has it in the name
        assert numbers.get(own.filename) == 4 or own.filename.startswith("<ipython-input-4-")


def test_undo_keeps_the_training_done_since(session):
    checked(session, *PRETRAINED, TUNE)
    code = session["Net.forward.__code__"]
    session.run("%autograd_apply", TUNE, FIXED_NET, "second = Net()")
    trained = weights(session)
    session.run("%autograd_apply --undo")
    assert is_same(weights(session), trained, 0)
    assert session["type(model).forward.__code__"] is code
    assert "h += 1" in inspect.getsource(session["second.forward"])
    assert has_fault(session)
    assert "nothing to undo" in refusal(session, "%autograd_apply --undo")
    session.run("%autograd_apply", TUNE)


def test_a_compiled_model_gets_the_fix_and_loses_it(session):
    compiled = "model = torch.compile(nn.Sequential(model), backend='eager')\nmodel(x);"
    checked(session, DATA, NET, MODEL, OPTIMIZER, compiled, TUNE)
    session.run("%autograd_apply", TUNE, "%autograd_apply --undo")
    assert has_fault(session)


def test_a_module_is_fixed_in_memory_and_its_file_is_left_alone(session, capsys):
    Path("nets.py").write_text(MODULE)
    checked(session, DATA, "import importlib, nets\nfrom nets import Net", MODEL, OPTIMIZER, TUNE)
    before = files()
    session.run("%autograd_apply", TUNE)
    assert "`nets.py` was not written" in capsys.readouterr().out
    assert files() == before
    report = checked(session, TUNE)
    assert (report.status, report.notes) == ("clean", ())

    reloading = ["Net = importlib.reload(nets).Net", MODEL, OPTIMIZER]
    assert checked(session, "\n".join([*reloading, TUNE])).findings
    session.run(*reloading)
    assert "h += 1" in inspect.getsource(session["Net.forward"])
    assert [edit.before for edit in checked(session, TUNE).repair.edits] == [MODULE]
    Path("nets.py").write_text(MODULE.replace("sigmoid", "tanh"))
    assert "`nets.py` has changed" in refusal(session)


def test_watch_mode_reads_a_module_as_it_runs(session, capsys):
    carried = "def carried(model, x):\n    total = 0\n    for _ in range(2):\n"
    carried += "        total = total + model(x).sum()\n        total.backward()\n"
    Path("nets.py").write_text(MODULE.replace("h += 1", "h = nn.Linear(3, 3)(h)") + carried)
    (edit,) = checked(session, DATA, "from nets import *", MODEL, OPTIMIZER, TUNE).repair.edits
    assert edit.after.count("\n") > edit.before.count("\n")
    session.run("%autograd_apply", "%autograd_watch on")
    session.error_of("carried(model, x)")
    last = edit.after.count("\n")
    assert f"line {last} total.backward() needs" in " ".join(capsys.readouterr().out.split())


def test_undo_leaves_the_lines_of_a_module_that_was_rewritten(session):
    Path("nets.py").write_text(MODULE)
    checked(session, DATA, "import importlib, nets\nfrom nets import Net", MODEL, OPTIMIZER, TUNE)
    session.run("%autograd_apply")
    Path("nets.py").write_text(MODULE.replace("h += 1", "h = h * 20"))
    session.run("importlib.reload(nets)", "%autograd_apply --undo")
    assert "h * 20" in inspect.getsource(session["nets.Net.forward"])


def test_a_module_that_the_cell_loads_needs_its_file_edited(session):
    Path("nets.py").write_text(MODULE)
    cell = f"from nets import Net\n{MODEL}\n{OPTIMIZER}\n{TUNE}"
    (edit,) = checked(session, DATA, cell).repair.edits
    assert "loads `nets.py` from its file" in refusal(session)
    Path("nets.py").write_text(edit.after)
    session.run("%autograd_apply", cell)


@pytest.mark.parametrize(
    "since",
    ["print(model)\nlr = 3", PRETRAIN, NET, FIXED_NET, f"{MODEL}\n{OPTIMIZER}", "def plot(): pass"],
    ids=["scratch", "more training", "class again", "fix pasted", "new model", "other function"],
)
def test_what_does_not_matter_to_a_fix(session, since):
    checked(session, *PRETRAINED, TUNE)
    session.run(since)
    before = weights(session)
    session.run("%autograd_apply")
    assert is_same(weights(session), before, 0)
    session.run(TUNE)


@pytest.mark.parametrize(
    ("since", "reason"),
    [
        (NET.replace("sigmoid", "tanh"), "has defined `Net.forward` anew"),
        ("del opt", "fails with `NameError`"),
        ("y = model.head.weight.exp().sum()", "still has a fault"),
    ],
    ids=["class changed", "variable gone", "new fault"],
)
def test_what_does_matter(session, since, reason):
    checked(session, *PRETRAINED, TUNE)
    session.run(since)
    code = session["type(model).forward.__code__"]
    message = refusal(session)
    assert reason in message
    assert (
        "from the top. In [7] would train again, from the start. In [8] would write files again." in message
    )
    assert session["type(model).forward.__code__"] is code
    assert not hasattr(session.shell, "rl_next_input")


def test_it_is_all_or_nothing(session):
    net = NET.replace("h += 1", "h = self.extra[1](self.extra[0](h))").replace(
        "nn.Linear(3, 1)\n", "nn.Linear(3, 1)\n        self.extra = [nn.Linear(3, 3) for _ in range(2)]\n"
    )
    checked(session, DATA, net, MODEL, f"rate = 0.1\n{OPTIMIZER.replace('0.1', 'rate')}", TUNE)
    del session.shell.user_ns["rate"]  # as a widget's callback might, with no cell run
    names, code = set(session["globals()"]), session["Net.__init__.__code__"]
    assert "NameError" in refusal(session)
    assert type(session["model.extra"]) is list
    assert session["Net.__init__.__code__"] is code
    assert {name for name in session["globals()"].keys() - names if not name.startswith("_i")} == set()


def test_an_optimizer_that_gains_parameters_keeps_its_state_and_schedule(session):
    net = NET.replace("h += 1", "h = nn.Linear(3, 3)(h)")
    schedule = f"{OPTIMIZER}\nplan = torch.optim.lr_scheduler.StepLR(opt, 1, 0.5)"
    checked(session, DATA, net, MODEL, schedule, f"{PRETRAIN}\nplan.step()", TUNE)
    session.run("%autograd_apply", TUNE)
    assert session["opt.param_groups[0]['lr'], plan.last_epoch, plan.optimizer is opt"] == (0.05, 1, True)
    assert session["[int(opt.state[own.weight]['step']) for own in (model.body, model.linear)]"] == [6, 3]

    trained = weights(session)
    session.run("%autograd_apply --undo", "%autograd_apply")
    assert is_same(weights(session), trained, 0)


@pytest.mark.parametrize(
    ("set_up", "loss", "switch"),
    [
        (
            "net = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.ReLU(inplace=True))",
            "net(x).sum()",
            "net[2].inplace",
        ),
        (
            "net = nn.Linear(3, 1)\n@functools.cache\ndef scale():\n    return net.weight.exp()",
            "(x * scale()).sum()",
            "hasattr(scale, 'cache_clear')",
        ),
        (
            "net = nn.Embedding.from_pretrained(x)",
            "net(torch.arange(3)).sum()",
            "not net.weight.requires_grad",
        ),
    ],
    ids=["flag", "decorator", "frozen table"],
)
def test_undo_takes_back_what_stood_in_for_an_edit(session, set_up, loss, switch):
    cell = f"for _ in range(3):\n    opt.zero_grad()\n    {loss}.backward()\n    opt.step()"
    optimizer = "opt = torch.optim.SGD(net.parameters(), lr=0.1)"
    checked(session, DATA, "import functools", set_up, optimizer, cell)
    session.run("%autograd_apply")
    assert not session[switch]
    session.run(session.shell.rl_next_input, "%autograd_apply --undo")
    assert session[switch]


def test_an_alternative_and_only_one_fix_at_a_time(session):
    session.run(CARRIED)
    session.error_of(LOOP)
    (other,) = checked(session, LOOP).repair.alternatives
    assert "has 1 alternative." in refusal(session, "%autograd_apply --alternative 2")
    session.run("%autograd_apply --alternative 1")
    assert session.shell.rl_next_input == other.edits[0].after
    assert "Undo that first" in refusal(session)
    assert "no other option" in refusal(session, "%autograd_apply --undo --alternative 1")
    session.run(other.edits[0].after, "%autograd_apply --undo", "%autograd_apply")
    session.run(session.shell.rl_next_input)


def test_nothing_that_is_kept_holds_a_tensor(session, capsys):
    session.run(CARRIED, "(state := torch.tanh(state * w)).sum().backward()")
    spent, leaf = weakref.ref(session["state"]), weakref.ref(session["w"])
    checked(session, LOOP)
    session.run("%autograd_apply")
    assert "it ran `state = state.detach()`" in capsys.readouterr().out
    gc.collect()
    assert spent() is None
    session.run("del state, w")
    gc.collect()
    assert leaf() is None
    assert applier_of(session).applied


def test_a_history_that_leaks_keeps_its_values(session):
    cell = """
    for _ in range(10):
        loss = (w * w).sum()
        loss.backward()
        if loss.isfinite():
            history.append(loss)
        else:
            history.append(missing)
    """
    checked(session, CARRIED, "history, missing = [], None", cell, cell)
    assert "history = []" in applier_of(session).latest[0].recipe.tried
    session.run("%autograd_apply")
    assert session["[(float(loss), loss.grad_fn) for loss in history]"] == [(3, None)] * 10


def test_an_unverified_fix_is_applied_only_on_request(session, capsys):
    assert not checked(session, CARRIED, f"{LOOP}\nprint(typo)").repair.verified
    assert "--unverified" in refusal(session)
    session.run("%autograd_apply --unverified")
    assert "Applied, though not verified" in capsys.readouterr().out


def test_which_cells_train_or_write(session):
    cells = {
        "def fit_once():\n    loss.backward()\ndef keep():\n    torch.save(model, 'a')": (False, False),
        "fit_once()": (True, False),
        "%%time\nfit_once()\nkeep()": (True, True),
        "model.train()\nopen('a').read()\n!ls\ntext.replace('a', 'b')": (False, False),
        "trainer.train()": (True, False),
        "yolo.train(epochs=3)": (True, False),
        "opt.step(fit_once)": (True, False),
        "w = w - torch.autograd.grad(loss, w)[0]": (True, False),
        "class Run:\n    def __init__(self):\n        fit_once()": (False, False),
        "Run()": (True, False),
        "env.step(0)": (False, False),
        "with open('a', 'wb') as file:\n    pass": (False, True),
        "!rm -r runs": (False, True),
        "%%writefile a.py\nnot Python": (False, True),
        "frame.to_csv('a')": (False, True),
        "def (": (False, False),
    }
    assert applier_of(session).effects(list(cells)) == list(cells.values())
