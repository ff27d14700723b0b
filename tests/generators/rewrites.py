"""Compose rewrites that keep a case's meaning, and carry its labels through them."""

import random

from tests.generators.holders import hold_in_dataclass, hold_in_dict
from tests.generators.moving import move_to_module, split_cells, split_off_setup
from tests.generators.renaming import rename
from tests.generators.wrapping import wrap_in_class, wrap_in_function
from tests.notebooks import Case

# In the order in which they are applied. A program gets at most one of each family.
FAMILIES = (
    {"setup": split_off_setup},
    {"dict": hold_in_dict, "dataclass": hold_in_dataclass},
    {"function": wrap_in_function, "class": wrap_in_class},
    {"module": move_to_module},
    {"split": split_cells},
    {"rename": rename},
)
REWRITES = {name: rewrite for family in FAMILIES for name, rewrite in family.items()}
MARK = "  # <labelled line>"


def choose_rewrites(rng):
    """The names of one to three rewrites."""
    chosen = sorted(rng.sample(range(len(FAMILIES)), rng.randint(1, 3)))
    return tuple(rng.choice(list(FAMILIES[index])) for index in chosen)


def rewritten(case, names, seed):
    """The case after these rewrites. A comment on each labelled line shows where the line went."""
    lines = case.labels["lines"]
    marked = (
        "\n".join(line + MARK * (line.strip() in lines) for line in source.split("\n"))
        for source in case.notebook.sources
    )
    case = Case(case.notebook.with_sources(marked), case.labels, case.references)
    for name in names:
        case = REWRITES[name](case, random.Random(f"{name} {seed}"))
    sources = case.notebook.sources
    lines = [line.replace(MARK, "").strip() for text in sources for line in text.split("\n") if MARK in line]
    notebook = case.notebook.with_sources(source.replace(MARK, "") for source in sources)
    return Case(notebook, case.labels | {"lines": list(dict.fromkeys(lines))}, case.references)
