"""An optimizer that keeps stepping with no gradient is noted, once. One that merely rests is not."""

import textwrap

import pytest

from tests.shells import LINEAR_MODEL

pytestmark = pytest.mark.filterwarnings("ignore")

BACKWARD = "model(x).square().mean().backward()"
HEAD = "head = nn.Linear(1, 1)\nother = torch.optim.SGD(head.parameters(), lr=0.1)"
REMADE = "model = nn.Linear(3, 1)"


def loop(*lines, steps=8):
    return f"for i in range({steps}):\n" + textwrap.indent("\n".join(lines), "    ")


TRAIN = loop("opt.zero_grad()", BACKWARD, "opt.step()")
WIPED = loop(BACKWARD, "opt.zero_grad()", "opt.step()")
BESIDE = loop("opt.zero_grad()", "head(model(x).detach()).sum().backward()", "other.step()", "opt.step()")


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        ([WIPED], "Those steps changed nothing"),
        ([loop("loss = model(x).sum()", "opt.step()")], "No backward pass"),
        ([REMADE, TRAIN], "The gradients are in `model`"),
        ([TRAIN, REMADE, TRAIN], "The gradients are in `model`"),
        ([HEAD, BESIDE], "Those steps changed nothing"),
        (
            [
                "model.requires_grad_(False);",
                loop("model(x).sum().requires_grad_().backward()", "opt.step()"),
            ],
            "frozen",
        ),
        ([f"{BACKWARD}\nopt.zero_grad()\nopt.step()"] * 5, "Those steps changed nothing"),
    ],
    ids=["wiped", "no backward", "stale", "stale after training", "beside another", "frozen", "step by step"],
)
def test_it_is_noted_once(watched, notes, cells, advice):
    watched.run(*cells[:-1])
    assert notes == []
    watched.run(cells[-1])
    (note,) = notes
    assert (note.severity, note.tensors) == ("warning", ("opt",))
    assert advice in note.advice
    assert note.annotations[0].place.text.startswith("opt = ")
    assert note.annotations[-1].place.text == "opt.step()"
    watched.run(*[cells[-1]] * 6)
    assert notes == [note]


def test_a_new_optimizer_is_noted_anew(watched, notes):
    watched.run(WIPED, LINEAR_MODEL, WIPED)
    assert len(notes) == 2


def test_optimizers_that_are_gone_by_the_end_of_the_cell_share_a_note(watched, notes):
    fit = "def fit():\n    opt = torch.optim.Adam(model.parameters())\n" + textwrap.indent(WIPED, "    ")
    watched.run(fit, loop("fit()", steps=3))
    (note,) = notes
    assert note.tensors == ("opt",)
    assert [line.place.text for line in note.annotations] == ["opt.step()"]


def test_a_closure_that_feeds_another_model(watched, notes):
    closure = f"def closure():\n    {BACKWARD}\n    return 0.0"
    watched.run("opt = torch.optim.LBFGS(model.parameters())", REMADE, closure, loop("opt.step(closure)"))
    assert [note.tensors for note in notes] == [("opt",)]


def test_an_interrupted_cell(watched, notes):
    assert isinstance(watched.error_of(f"{WIPED}\nraise KeyboardInterrupt"), KeyboardInterrupt)
    assert [note.tensors for note in notes] == [("opt",)]


def test_a_late_starter_that_an_interrupt_kept_from_starting(watched, notes):
    watched.run(HEAD)
    assert isinstance(watched.error_of(f"{BESIDE}\nraise KeyboardInterrupt"), KeyboardInterrupt)
    assert notes == []


CLOSURE = """
opt = torch.optim.LBFGS(model.parameters(), max_iter=2)
def closure():
    loss = model(x).square().mean()
    loss.backward()
    return loss
"""
IN_HOOKS = """
each = {p: torch.optim.SGD([p], lr=0.1) for p in model.parameters()}
def update(p):
    each[p].step()
    each[p].zero_grad()
for p in each:
    p.register_post_accumulate_grad_hook(update)
"""
AVERAGE = """
class Average(torch.optim.Optimizer):
    def step(self):
        self.seen = model(x)
opt = Average(model.parameters(), {})
"""
FILL = "def fill(*_):\n    model[0].bias.grad = torch.ones(4)\nopt.register_step_pre_hook(fill);"
BY_HAND = "with torch.no_grad():\n    for p in model.parameters():\n        p -= 0.1 * p.grad"
SCALED = "scaler.scale(model(x).sum() * (float('inf') if i < 6 else 1)).backward()"
QUIET = {
    "training": [TRAIN, TRAIN],
    "one empty step": [f"{BACKWARD}\nopt.zero_grad()\nopt.step()"],
    "a schedule's plot": [loop("opt.step()", steps=50), "model(x);"] * 6,
    "a closure": [CLOSURE, loop("opt.zero_grad()", "opt.step(closure)")],
    "steps in hooks": [IN_HOOKS, loop(BACKWARD, "opt.step()")],
    "filled by a hook": [FILL, WIPED],
    "cleared by a hook": ["opt.register_step_post_hook(lambda *_: opt.zero_grad());", TRAIN],
    "updated by hand": [loop(BACKWARD, BY_HAND, "opt.zero_grad()", "opt.step()")],
    "a scaler": [
        "scaler = torch.amp.GradScaler('cpu')",
        loop("opt.zero_grad()", SCALED, "scaler.step(opt)", "scaler.update()"),
    ],
    "sometimes fed": [
        loop("opt.zero_grad()", "model(x)", f"if i % 20 == 10: {BACKWARD}", "opt.step()", steps=40)
    ],
    "has had its turn": [TRAIN, HEAD, BESIDE],
    "frozen beside another": ["model.requires_grad_(False)\n" + HEAD, BESIDE],
    "needs no gradient": [AVERAGE, loop("opt.step()")],
    "a dry run": [f"%%autograd_check --diagnose-only\n{WIPED}"],
    "ignored at the step": [WIPED + "  # autograd: ignore[not-updated]"],
    "ignored where made": ["opt = torch.optim.SGD(model.parameters())  # autograd: ignore[cut-graph]", WIPED],
}


@pytest.mark.parametrize("cells", QUIET.values(), ids=QUIET)
def test_no_note(watched, notes, capsys, cells):
    watched.run(*cells)
    assert notes == []
    assert "could not look" not in capsys.readouterr().err
