"""The generators keep only programs that plain PyTorch confirms, and each can be had again by its ID."""

import functools
import re

import pytest

from tests.generators.guards import mutants_of
from tests.generators.isolation import OutOfTime, isolated
from tests.generators.programs import CASES, Invalid, Recipe, build, confirm_rewrite, mutant_case
from tests.generators.rewrites import rewritten
from tests.notebooks import Case, Notebook

SETUP = """import torch
net = torch.nn.Linear(2, 2)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
state, log = torch.zeros(2), []"""
LOOP = """for _ in range(5):
    gain = net.bias.exp()
    noise = net(torch.randn(2)).tanh()
    state = net(state).tanh() * gain
    loss = (state.clone() + noise).square().sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
    state = state.detach()
    log.append(loss.item())"""
CORRECT = Case(Notebook([SETUP, LOOP], {}), {"observe": "list(net.parameters())"}, {})


@pytest.fixture(scope="module")
def lstm():
    return Case.read(CASES["core-stateful-lstm"])


@pytest.mark.parametrize(
    ("guard", "symptom"),
    [("detach-1", "second-backward"), ("hoist-1", "second-backward"), ("item-1", "leak")],
)
def test_a_removed_guard_that_makes_a_fault_is_kept(guard, symptom, in_worker):
    mutant = mutants_of(CORRECT.notebook)[guard]
    case = in_worker(mutant_case, mutant, CORRECT.notebook, CORRECT)
    assert (case.labels["symptom"], case.references) == (symptom, {"fixed": CORRECT.notebook})


@pytest.mark.parametrize(
    ("guard", "reason"), [("clone-1", "no graph fault"), ("hoist-2", "changes more than the graph")]
)
def test_other_removed_guards_are_discarded(guard, reason, in_worker):
    with pytest.raises(Invalid, match=reason):
        in_worker(mutant_case, mutants_of(CORRECT.notebook)[guard], CORRECT.notebook, CORRECT)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [("lr=0.01", "lr=0.02", "reference changed"), ("opt.step", "top.step", "symptom")],
)
def test_a_rewrite_that_changes_the_meaning_is_discarded(old, new, reason, lstm, in_worker):
    changed = lstm.changed(lambda each: each.with_sources(text.replace(old, new) for text in each.sources))
    with pytest.raises(Invalid, match=reason):
        in_worker(confirm_rewrite, lstm, changed)


def test_renaming_carries_the_labels_along(lstm):
    case = rewritten(lstm, ["rename"], seed=0)
    (culprit,), (line,) = case.labels["culprits"], case.labels["lines"]
    assert culprit != "state"
    assert re.fullmatch(rf"(\w+), self\.{culprit} = self\.\w+\(\1, self\.{culprit}\)", line)
    assert line in case.notebook.text


def test_an_id_gives_the_same_program_in_any_process_and_it_can_be_kept(lstm, in_worker, tmp_path):
    recipe = Recipe("core-stateful-lstm", rewrites=("dict", "class", "module", "split", "rename"), seed=7)
    case = in_worker(build, Recipe.parse(str(recipe)))
    assert case == rewritten(lstm, recipe.rewrites, recipe.seed)
    case.write(tmp_path)
    assert Case.read(tmp_path) == case


def test_an_endless_program_is_stopped(in_worker):
    with pytest.raises(OutOfTime):
        in_worker(functools.partial(isolated, cpu_seconds=1), exec, "while True: pass")
