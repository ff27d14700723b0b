"""Draw programs by seed, build each from its ID, and keep those that plain PyTorch confirms."""

import ast
import functools
import hashlib
import random
import re
from dataclasses import dataclass, replace

from tests.generators.guards import mutants_of
from tests.generators.isolation import Crash
from tests.generators.mutant_labels import labels_of
from tests.generators.plain import piles_up, plain_outcome, symptom_of
from tests.generators.rewrites import REWRITES, choose_rewrites, rewritten
from tests.generators.scopes import NotApplicable
from tests.notebooks import ERRORS, FOLDERS, MODES, Case, is_same

CASES = {folder.name: folder for folder in FOLDERS}
GENERATORS = ("rewrites", "guards")
TOLERANCE = 1e-6  # a rewrite changes no arithmetic
MOST_ROUNDS = 100
ID = re.compile(
    r"(?P<case>[\w-]+)(\.(?P<original>notebook|fixed(_\d)?)\.(?P<mutant>\w+-\d+))?"
    r"(\.(?P<rewrites>[a-z+]+)\.(?P<seed>\d+))?\.(?P<mode>fresh|late)"
)


class Invalid(Exception):
    """Plain PyTorch does not confirm the program. The message is one of a few, to be counted."""


@dataclass(frozen=True)
class Recipe:
    """All that is needed to build a program. Its `str` is the program's ID."""

    case: str
    original: str | None = None  # the stem of the file that a guard is taken from, or a cut put into
    mutant: str | None = None
    rewrites: tuple = ()
    seed: int = 0
    mode: str = "fresh"

    def __str__(self):
        rewriting = ("+".join(self.rewrites), str(self.seed)) if self.rewrites else ()
        return ".".join(filter(None, (self.case, self.original, self.mutant, *rewriting, self.mode)))

    @classmethod
    def parse(cls, text):
        found = ID.fullmatch(text)
        if not found or found["case"] not in CASES:
            raise ValueError(f"{text} is not the ID of a program")
        rewrites = tuple(found["rewrites"].split("+")) if found["rewrites"] else ()
        if not REWRITES.keys() >= set(rewrites):
            raise ValueError(f"{text} names an unknown rewrite")
        seed = int(found["seed"] or 0)
        return cls(found["case"], found["original"], found["mutant"], rewrites, seed, found["mode"])


@dataclass(frozen=True)
class Program:
    recipe: Recipe
    case: Case


@functools.cache
def read_case(name):
    return Case.read(CASES[name])


def correct_notebooks(name):
    return read_case(name).references or {"notebook": read_case(name).notebook}


@functools.cache
def _mutants(name, original):
    notebook = correct_notebooks(name).get(original)
    return mutants_of(notebook) if notebook else {}


def build(recipe):
    """The program as a case. Raises `Invalid` if plain PyTorch does not confirm it."""
    try:
        case = _mutated(recipe) if recipe.mutant else read_case(recipe.case)
        if not case.references:
            raise Invalid("has no fault")
        if not recipe.rewrites:
            return case
        result = rewritten(case, recipe.rewrites, recipe.seed)
        confirm_rewrite(case, result)
        return result
    except NotApplicable as reason:
        raise Invalid("rewrite does not apply") from reason
    except Crash as crash:
        raise Invalid("crashes") from crash


def confirm_rewrite(case, result):
    before, after = (plain_outcome(each.notebook, each.labels) for each in (case, result))
    if symptom_of(after) != symptom_of(before) or after.holds != before.holds:
        raise Invalid("symptom changed")
    if not is_same(before.values, after.values, TOLERANCE):
        raise Invalid("learns something else")
    if case.labels.get("piles_up") and not piles_up(result.notebook):
        raise Invalid("symptom changed")
    for name, reference in case.references.items():
        before, after = (
            plain_outcome(reference, case.labels),
            plain_outcome(result.references[name], result.labels),
        )
        if after.values is None or after.holds or not is_same(before.values, after.values, TOLERANCE):
            raise Invalid("reference changed")


def _mutated(recipe):
    case, mutant = read_case(recipe.case), _mutants(recipe.case, recipe.original).get(recipe.mutant)
    if mutant is None:
        raise Invalid("no such guard")
    if _syntax(mutant.notebook) == _syntax(case.notebook):
        raise Invalid("is a case already")
    return mutant_case(mutant, correct_notebooks(recipe.case)[recipe.original], case)


def mutant_case(mutant, original, case):
    """The mutant of `original`, a correct notebook of `case`, as a case of its own."""
    symptom = _confirmed_symptom(mutant.notebook, original, case.labels)
    labels = labels_of(mutant, original, case.labels, symptom) | {"piles_up": symptom == "leak"}
    # A leak that is not for want of a cut says nothing of how the values ought to differ.
    unexplained = [mutant.notebook] if symptom == "leak" and labels["remedies"] != ["detach"] else []
    if not all(_is_harmless(other, original, labels) for other in [*unexplained, *mutant.side_effects]):
        raise Invalid("changes more than the graph")
    others = (other for other in case.references.values() if other != original)
    references = {f"fixed_{number}": other for number, other in enumerate(others, 2)}
    return Case(mutant.notebook, labels, {"fixed": original} | references)


def _is_harmless(variant, original, labels):
    """A change that raises nothing and alters what is learnt leaves no sign by which to undo it."""
    outcome = plain_outcome(variant, labels)
    return bool(outcome.error) or is_same(outcome.values, plain_outcome(original, labels).values, TOLERANCE)


def _confirmed_symptom(mutant, original, labels):
    """The mutant's symptom, if it is a fault of a graph that outlives its iteration."""
    if plain_outcome(original, labels).values is None:
        raise Invalid("original fails")
    symptom = symptom_of(plain_outcome(mutant, labels))
    if (
        symptom
        and plain_outcome(replace(mutant, cells=[*mutant.cells[:-1], "pass"]), {"observe": "[]"}).error
    ):
        raise Invalid("fails before the checked cell")
    if symptom in ERRORS:
        return symptom
    if symptom:
        raise Invalid("fails otherwise")
    if not piles_up(mutant) or piles_up(original):
        raise Invalid("no graph fault")
    return "leak"


def _syntax(notebook):
    return [ast.dump(ast.parse(source)) for source in notebook.sources]


def attempt(recipe):
    """The program, or the reason to discard it."""
    try:
        return Program(recipe, build(recipe))
    except Invalid as reason:
        return str(reason)


def shuffled(items, seed):
    """An order in which a new case moves no other."""
    return sorted(items, key=lambda item: hashlib.sha256(f"{seed} {item}".encode()).digest())


def _bare_mutants(names, seed):
    """One mutant of each correct program in turn, so that a small sample is a varied one."""
    originals = shuffled([(name, stem) for name in names for stem in correct_notebooks(name)], seed)
    turn = 0
    while originals:
        for name, stem in originals:
            for mutant in shuffled(_mutants(name, stem), f"{seed} {name}")[turn : turn + 1]:
                recipe = Recipe(name, stem, mutant)
                yield replace(recipe, mode=random.Random(f"{seed} {recipe}").choice(MODES))
        turn += 1
        originals = [original for original in originals if len(_mutants(*original)) > turn]


def _rewritten_recipes(bases, seed):
    for turn in range(MOST_ROUNDS):
        for base in bases:
            rng = random.Random(f"{seed} {turn} {base}")
            yield replace(
                base, rewrites=choose_rewrites(rng), seed=rng.randrange(10**4), mode=rng.choice(MODES)
            )


def distinct(attempts, seen, discarded):
    """The programs whose text is not in `seen`. The other attempts are counted in `discarded`."""
    for result in attempts:
        if isinstance(result, str):
            discarded[result] += 1
        elif result.case.notebook.text in seen:
            discarded["duplicate"] += 1
        else:
            seen.add(result.case.notebook.text)
            yield result


def draw(generator, seed, names, discarded, mapper):
    """Distinct valid programs from the cases with these names. The others are counted in `discarded`.

    Mutants are rewritten only once the bare ones have run out.
    """
    seen = set()

    def valid(recipes):
        return distinct(mapper(attempt, recipes), seen, discarded)

    if generator == "guards":
        bases = []
        for program in valid(_bare_mutants(names, seed)):
            bases.append(program.recipe)
            yield program
    else:
        bases = [Recipe(name) for name in shuffled(names, seed) if read_case(name).references]
    yield from valid(_rewritten_recipes(bases, seed))
