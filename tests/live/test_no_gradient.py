"""After an error of a missing graph or gradient, watch mode says what is known, and no more."""

import pytest
import torch

from tests.shells import tidy

pytestmark = pytest.mark.filterwarnings("ignore")

STEP = "loss = model(x).sum()\nloss.backward()\nopt.step()"
LEAF = "w = torch.ones(3, requires_grad=True)"


@pytest.fixture(autouse=True)
def grad_mode_restored():
    with torch.enable_grad():
        yield


@pytest.fixture
def die(watched, notes):
    def die(*cells):
        watched.run(*cells[:-1])
        assert watched.error_of(tidy(cells[-1]))
        (note,) = notes
        return note

    return die


def lines(note):
    return [(item.place.text, item.label) for item in note.annotations]


def test_the_variable_with_no_graph_and_where_it_was_stored(die):
    note = die("loss = 0", "loss = model(x).sum()\nloss = loss.detach()\nloss.backward()\nloss = None")
    assert (note.message, note.tensors, note.advice) == ("`loss` has no graph", ("loss",), "")
    assert lines(note) == [("loss = loss.detach()", "assigned here"), ("loss.backward()", "needs its graph")]


def test_each_line_that_may_have_stored_it(die):
    note = die("loss = model(x).sum()\nif len(x):\n    loss = loss.data\nloss.backward()")
    assert lines(note)[:2] == [("loss = model(x).sum()", "assigned here"), ("loss = loss.data", "or here")]


def test_a_local_is_not_taken_for_the_global_of_its_name(die):
    note = die(STEP, "def train():\n    loss = model(x).argmax().float()\n    loss.backward()", "train()")
    assert lines(note)[0] == ("loss = model(x).argmax().float()", "assigned here")


def test_the_right_one_of_several_roots(die):
    note = die("good, bad = model(x).sum(), x.sum()\ntorch.autograd.backward([good, bad])")
    assert note.tensors == ("bad",)


def test_a_result_with_no_name(die):
    note = die("x.sum().backward()")
    assert (note.tensors, lines(note)) == ((), [("x.sum().backward()", "needs its graph")])


def test_grad_mode_left_off(die):
    note = die("with torch.set_grad_enabled(False):\n    pass", "torch.set_grad_enabled(False);", STEP)
    assert note.advice.startswith("Grad mode is off")
    assert lines(note)[0] == ("torch.set_grad_enabled(False);", "turns grad mode off")


@pytest.mark.parametrize(
    ("blocks", "advice"),
    [
        ("torch.no_grad()", "It is assigned under `no_grad`."),
        ("torch.inference_mode()", "It was made in inference mode, which builds no graph."),
        ("torch.no_grad(), torch.enable_grad()", ""),
        ("torch.inference_mode(False)", ""),
    ],
)
def test_a_block_without_grad(die, blocks, advice):
    assert die(f"with {blocks}:\n    loss = x.sum()\nloss.backward()").advice == advice


def test_a_frozen_optimizer(die):
    note = die("unused = torch.optim.SGD(nn.Linear(1, 1).parameters())\nmodel.requires_grad_(False);", STEP)
    assert note.advice == "Every parameter of `opt` is frozen: none requires grad."


def test_one_frozen_optimizer_of_two_explains_nothing(die):
    head = "model.requires_grad_(False)\nhead = nn.Linear(1, 1)\nother = torch.optim.SGD(head.parameters())"
    assert die(head, "head(model(x)).detach().sum().backward()\nopt.step()\nother.step()").advice == ""


def test_a_weight_that_an_update_by_hand_has_replaced(die):
    cell = """
        for _ in range(2):
            (x @ w).sum().backward()
            with torch.no_grad():
                w = w - 0.1 * w.grad
    """
    note = die(LEAF, cell)
    assert note.advice == "`w`, whose `.grad` this code reads, does not require grad."
    assert lines(note)[0] == ("w = w - 0.1 * w.grad", "`w` is assigned here")


def test_an_input_that_is_not_in_the_graph(die):
    note = die(LEAF, "torch.autograd.grad(model(x).sum(), [model[0].bias, w])")
    with pytest.raises(RuntimeError) as refusal:
        torch.autograd.grad(torch.ones((), requires_grad=True), torch.ones((), requires_grad=True))
    which = "`w`" if "at index" in str(refusal.value) else "one of the inputs"  # torch 2.11 does not say
    assert note.message == f"No gradient reaches {which} from this output"


def test_an_input_that_does_not_require_grad(die):
    note = die("torch.autograd.grad(model(x).sum(), [model[0].bias, x])")
    assert note.message == "`x` does not require grad"


def test_the_non_leaf_among_an_optimizers_tensors(die):
    note = die(LEAF + "\nw = w.double()", "torch.optim.SGD([*model.parameters(), w])")
    assert (note.message, lines(note)[0]) == ("`w` is not a leaf", ("w = w.double()", "assigned here"))
    assert "ToCopyBackward0" in note.advice


def test_a_non_leaf_attribute(die):
    net = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.gain = nn.Parameter(torch.ones(1)) * 2
        net = Net()
    """
    note = die(net, "torch.optim.SGD([net.gain])")
    assert note.tensors == ("net.gain",)
    assert lines(note)[0] == ("self.gain = nn.Parameter(torch.ones(1)) * 2", "assigned here")


@pytest.mark.parametrize(
    ("cell", "name", "reason"),
    [
        ("v = w * 2\nv.sum().backward()\nv.data -= 0.1 * v.grad", "v", "only for a leaf"),
        ("w.grad.zero_()", "w", "No `backward()` has reached it"),
        ("x.grad[0]", "x", "does not require grad"),
        ("w.sum().backward()\nw.grad * 2 + torch.norm(model[-1].bias.grad)", "model[2].bias", "No `back"),
        ("sum(p.grad.norm() for p in model.parameters())", "model[0].weight", "No `backward()`"),
        ("def sign(t):\n    return t.grad.sign()\nsign(torch.ones(1))", "t", "does not require grad"),
    ],
)
def test_a_grad_that_is_none(die, cell, name, reason):
    note = die(LEAF, cell)
    assert note.message == f"`{name}.grad` is None"
    assert reason in note.advice


@pytest.mark.parametrize(
    "cell",
    [
        "rate = None\nw.sum().backward()\nrate * w.grad",
        "log = None\nlog.append(w.grad)",
        "rate = None\nrate * 2 if w.grad is None else w.grad * 2",
        "rate = None\nprint(w.grad, rate + 1)",
        "class Box:\n    grad = None\nbox = Box()\nbox.grad.sum()",
        "raise ValueError('a value')",
        "loss = x.sum()  # autograd: ignore[cut-graph]\nloss.backward()",
        "torch.optim.SGD([w * 2])  # autograd: ignore[not-updated]",
        "%%autograd_check\nw.sum().backward()\nrate = None\nrate * w.grad",
    ],
)
def test_no_note(watched, notes, capsys, cell):
    watched.run(LEAF)
    assert watched.error_of(cell)
    assert notes == []
    assert "could not look" not in capsys.readouterr().err


def test_no_property_is_run_to_find_the_tensor(watched, notes):
    box = """
        class Box:
            reads = 0
            @property
            def tensor(self):
                self.reads += 1
                return x
        box = Box()
    """
    watched.run(box)
    assert isinstance(watched.error_of("box.tensor.grad.sum()"), AttributeError)
    assert (watched["box.reads"], notes) == (1, [])
