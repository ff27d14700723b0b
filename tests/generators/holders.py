"""Rewrites that hold a notebook's variables in a dict or in a dataclass."""

import itertools

from tests.generators.scopes import (
    NotApplicable,
    code_of,
    expressions_of,
    is_import,
    names_in,
    only_assigned,
    parsed,
    replaced,
    unused_name,
)
from tests.notebooks import Notebook

HOLDER_NAMES = ("store", "shelf", "run_state", "slots", "scratch", "env")
SHARE_OF_OTHERS = 0.3


def hold_in_dict(case, rng):
    holder = unused_name(case, HOLDER_NAMES, rng)
    return _held(case, {name: f'{holder}["{name}"]' for name in _variables(case, rng)}, f"{holder} = {{}}")


def hold_in_dataclass(case, rng):
    holder = unused_name(case, HOLDER_NAMES, rng)
    kind = unused_name(case, ("RunState", "Workspace", "Variables"), rng)
    names = _variables(case, rng)
    fields = "".join(f"    {name}: object = None\n" for name in names)
    setup = f"import dataclasses\n\n@dataclasses.dataclass\nclass {kind}:\n{fields}\n{holder} = {kind}()"
    return _held(case, {name: f"{holder}.{name}" for name in names}, setup)


def _variables(case, rng):
    """Every culprit that is a global variable, and some of the other variables."""
    everywhere = only_assigned([cell for notebook in case.notebooks for cell in notebook.cells])
    names = sorted((everywhere & names_in(case.notebook.cells, "assign")) - {"_"})
    if not names or len(case.notebook.cells) == 1:
        raise NotApplicable("no variable to hold, or no earlier cell for the holder")
    culprits = case.labels["culprits"]
    return [n for n in names if n in culprits or rng.random() < SHARE_OF_OTHERS] or [rng.choice(names)]


def _held(case, expressions, setup):
    def change(notebook):
        first, *later = (replaced(cell, expressions) for cell in notebook.cells)
        tree = parsed(first)
        count = len(list(itertools.takewhile(is_import, tree.body)))
        before, after = code_of(*tree.header, *tree.body[:count]), code_of(*tree.body[count:], *tree.footer)
        return Notebook([f"{before}{setup}\n{after}".strip(), *later], notebook.modules)

    labels = {key: replaced(code, expressions) for key, code in expressions_of(case).items()}
    return case.changed(change, **labels)
