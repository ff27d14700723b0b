"""Plain PyTorch tells the cuts that stop learning from the others, and a seed gives the same ones again."""

import collections
import itertools

import pytest

from tests.generators import cuts
from tests.generators.learning import Effect
from tests.generators.programs import Recipe
from tests.notebooks import Notebook

SETUP = """import torch
body, head, critic = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
log_scale = torch.nn.Parameter(torch.zeros(()))
opt = torch.optim.SGD([*body.parameters(), *head.parameters(), log_scale], lr=0.1)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)"""
LOOP = """for _ in range(3):
    x = torch.randn(4, 2, requires_grad=True)
    z = torch.distributions.Normal(body(x), 1.0).rsample()
    out = head(z) * critic(x) * torch.exp(log_scale)
    fit = (out * out - 1).abs().mean()
    (slope,) = torch.autograd.grad(head(x).tanh().sum(), x, create_graph=True)
    decay = torch.stack([p.norm() for p in head.parameters()]).sum()
    loss = fit + 0.1 * decay + slope.square().sum()
    opt.zero_grad()
    critic_opt.zero_grad()
    loss.backward()
    opt.step()
    critic_opt.step()
    print(loss.item(), log_scale.grad)"""
LABELS = {"observe": "[*body.parameters(), *head.parameters(), *critic.parameters(), log_scale]"}
CORRECT = Notebook([SETUP, LOOP], {})
EFFECTS = {
    ("detach", "loss = (fit + 0.1 * decay + slope.square().sum()).detach()"): Effect.RAISES,
    ("data", "grad(head(x).data.tanh()"): Effect.RAISES,
    ("detach_cured", "loss = (fit + 0.1 * decay + slope.square().sum()).detach()"): Effect.KILLS_TERM,
    ("item", "0.1 * decay.item()"): Effect.KILLS_TERM,
    ("stack", "decay = torch.tensor(["): Effect.KILLS_TERM,
    ("no_grad", "decay = "): Effect.KILLS_TERM,
    ("parameter", "0.1 * torch.nn.Parameter(decay)"): Effect.KILLS_TERM,
    ("create_graph", "(slope,) = "): Effect.KILLS_TERM,
    ("numpy", "from_numpy(critic(x).detach().numpy())"): Effect.STARVES_OPTIMIZER,
    ("math", "math.exp(log_scale)"): Effect.STARVES_LEAF,
    ("sample", ".sample()"): Effect.STARVES_LEAF,
    ("variable", "head(Variable(z, "): Effect.STARVES_LEAF,
    ("detach", "out * out.detach()"): "everything still learns",
    ("float", "loss = float(fit + 0.1 * decay + slope.square().sum())"): "fails otherwise",
}


@pytest.fixture
def survey(in_worker):
    return in_worker(cuts.surveyed, CORRECT, LABELS)


def statement_of(cut):
    return "\n".join(cut.notebook.sources[cut.source].split("\n")[line - 1] for line in cut.lines)


@pytest.mark.parametrize(("form", "code"), EFFECTS)
def test_effect(form, code, survey, in_worker):
    learning, found = survey
    cut = next(cut for cut in found.values() if cut.form == form and code in statement_of(cut))
    assert in_worker(cuts.confirmed_effect, cut, learning, LABELS) == EFFECTS[form, code]


def test_a_cut_that_changes_the_first_loss_is_discarded(survey, in_worker):
    learning, found = survey
    cut = next(cut for cut in found.values() if cut.form == "math")
    cut.notebook.cells[1] = cut.notebook.cells[1].replace("math.exp", "math.sin")
    assert in_worker(cuts.confirmed_effect, cut, learning, LABELS) == "changes the forward values"


def test_cuts_fit_their_value_and_lie_between_a_trained_leaf_and_the_loss(survey):
    statements = "\n".join(map(statement_of, survey[1].values()))
    for code in ("fit.item()", "z.detach()", "log_scale.data"):
        assert code in statements
    for code in ("z.item()", "(x.detach())", "print", "backward", "randn", "SGD"):
        assert code not in statements


def test_the_lines_of_a_cut_follow_it_past_an_import_and_a_cure(in_worker):
    cell = "import torch\nw = torch.ones(2, requires_grad=True)\nloss = (w * w).sum(\n)\nloss.backward()"
    notebook = Notebook([f"{cell}\nw.data -= w.grad"], {})
    _, found = in_worker(cuts.surveyed, notebook, {"observe": "[w]"})
    lines = {(cut.form, tuple(cut.lines)) for cut in found.values()}
    assert {("detach", (3, 4)), ("variable", (4, 5)), ("no_grad_cured", (3, 4, 5))} <= lines
    cured = next(cut for cut in found.values() if cut.form == "no_grad_cured")
    assert "    )\nloss.requires_grad = True\nloss.backward()" in cured.notebook.text


def test_a_seed_gives_the_same_programs_and_an_id_gives_one_again(mapper, in_worker):
    def drawn(seed):
        programs = cuts.draw(seed, ["annealed-temperature"], collections.Counter(), mapper)
        return list(itertools.islice(programs, 3))

    programs = drawn(1)
    assert len(programs) == 3
    assert programs == drawn(1) != drawn(2)
    assert in_worker(cuts.attempt, Recipe.parse(str(programs[0].recipe))) == programs[0]
