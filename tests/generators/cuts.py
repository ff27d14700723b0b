"""Draw programs with one cut by seed, and keep those in which plain PyTorch shows that it stops learning."""

import functools
import itertools
import random
from dataclasses import dataclass

from tests.generators.cut_forms import CURED, Cut, cuts_of, watched
from tests.generators.isolation import Crash
from tests.generators.learning import Effect, effect_of, learning_of
from tests.generators.programs import Program, Recipe, correct_notebooks, distinct, read_case, shuffled
from tests.notebooks import MODES, Case

EXPLICIT = ("detach", "data", "no_grad", "numpy")  # the round trip says `detach` too
RARE = ("math", "stack", "sample", "create_graph")  # few programs have a place for these


@dataclass(frozen=True)
class CutProgram(Program):
    cut: Cut
    effect: Effect

    @property
    def looks_deliberate(self):
        """Nothing tells it from a freeze, so a note is all that can be asked for."""
        return self.effect is Effect.STARVES_LEAF and self.cut.form in EXPLICIT


def surveyed(original, labels):
    """What a correct program learns, and the cuts that fit its values. One run gives both."""
    try:
        learning = learning_of(watched(original), labels)
    except Crash:
        return None, {}
    return learning, {} if learning.error else cuts_of(original, learning.on_the_way)


def confirmed_effect(cut, learning, labels):
    """The cut's `Effect`, or the reason to discard it."""
    try:
        effect = effect_of(learning_of(cut.notebook, labels), learning)
    except Crash:
        return "crashes"
    return "the cure does not cure" if effect is Effect.RAISES and cut.form.endswith(CURED) else effect


@functools.cache
def _survey(name, stem):
    original = correct_notebooks(name).get(stem)
    return surveyed(original, read_case(name).labels) if original else (None, {})


def attempt(recipe):
    """The program, or the reason to discard it."""
    learning, cuts = _survey(recipe.case, recipe.original)
    if recipe.rewrites or not (cut := cuts.get(recipe.mutant)):
        return "no such cut"
    labels = read_case(recipe.case).labels
    if isinstance(effect := confirmed_effect(cut, learning, labels), str):
        return effect
    original = correct_notebooks(recipe.case)[recipe.original]
    return CutProgram(recipe, case_of(cut, effect, original, labels), cut, effect)


def case_of(cut, effect, original, labels):
    lines = cut.notebook.sources[cut.source].split("\n")
    labels = {
        "about": f"A correct program with one cut ({cut.form}), which {effect.value}.",
        "source": "",
        "symptom": "no-grad" if effect is Effect.RAISES else "silent",
        "kind": "cut-graph",
        "culprits": [],
        "lines": [lines[number - 1].strip() for number in cut.lines],
        "remedies": ["reconnect"],
        "observe": labels["observe"],
    }
    return Case(cut.notebook, labels, {"fixed": original})


def _order(seed, original):
    """The names of a program's cuts, each form in turn, so that no form is drawn more for fitting more."""
    forms, key = {}, f"{seed} {original}"
    _, cuts = _survey(*original)
    for name in shuffled(cuts, key):
        form = cuts[name].form
        forms.setdefault(CURED if form.endswith(CURED) else form, []).append(name)
    rare_first = sorted(shuffled(forms, key), key=lambda form: form not in RARE)
    turns = itertools.zip_longest(*(forms[form] for form in rare_first))
    return [name for turn in turns for name in turn if name]


def _recipes(names, seed, mapper):
    """One cut of each correct program in turn, so that a small sample is a varied one."""
    originals = shuffled([(name, stem) for name in names for stem in correct_notebooks(name)], seed)
    orders = zip(originals, mapper(functools.partial(_order, seed), originals), strict=True)
    while orders:
        unfinished = []
        for original, order in orders:
            if order:
                mode = random.Random(f"{seed} {original} {order[0]}").choice(MODES)
                yield Recipe(*original, order[0], mode=mode)
                unfinished.append((original, order[1:]))
        orders = unfinished


def draw(seed, names, discarded, mapper):
    """Distinct valid programs from the cases with these names. The others are counted in `discarded`."""
    return distinct(mapper(attempt, _recipes(names, seed, mapper)), set(), discarded)
