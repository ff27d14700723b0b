"""Rewrites that wrap the training cell in a function or in a class."""

import textwrap

from tests.generators.scopes import (
    NotApplicable,
    bound_in,
    expressions_of,
    names_in,
    only_assigned,
    parsed,
    replaced,
    unused_name,
    uses_in,
)
from tests.notebooks import Notebook

FUNCTION_NAMES = ("train", "fit", "main", "run_training", "go", "experiment")


def wrap_in_function(case, rng):
    name = unused_name(case, FUNCTION_NAMES, rng)
    takes_arguments, own_cell = rng.random() < 0.6, rng.random() < 0.6
    observed = names_in(expressions_of(case).values())

    def change(notebook):
        *earlier, last = notebook.cells
        inputs = (names_in([last]) - bound_in([last])) & only_assigned(earlier)
        arguments = ", ".join(sorted(inputs)) if takes_arguments else ""
        definition = f"def {name}({arguments}):\n{_body(earlier, last, observed)}"
        call = f"{name}({arguments})"
        ending = [definition, call] if own_cell else [f"{definition}\n\n{call}"]
        return Notebook([*earlier, *ending], notebook.modules)

    return case.changed(change)


def wrap_in_class(case, rng):
    if any("self" in notebook.cells[-1] for notebook in case.notebooks):
        raise NotApplicable("the cell has a `self` of its own")
    kind = unused_name(case, ("Trainer", "Experiment", "Runner", "Job"), rng)
    instance = unused_name(case, ("trainer", "runner", "job", "study"), rng)
    method = unused_name(case, FUNCTION_NAMES, rng)
    attributes = _attributes(case, rng)
    rebound = attributes & bound_in([notebook.cells[-1] for notebook in case.notebooks])
    outside = {name: f"{instance}.{name}" for name in rebound}
    labels = {key: replaced(code, outside) for key, code in expressions_of(case).items()}

    def change(notebook):
        *earlier, last = notebook.cells
        inputs = sorted(attributes & bound_in(earlier))
        stores = "".join(f"        self.{name} = {name}\n" for name in inputs)
        constructor = f"    def __init__(self, {', '.join(inputs)}):\n{stores}\n" if inputs else ""
        last = replaced(last, {name: f"self.{name}" for name in attributes})
        body = textwrap.indent(_body(earlier, last, names_in(labels.values())), "    ")
        definition = f"class {kind}:\n{constructor}    def {method}(self):\n{body}"
        construction = f"{instance} = {kind}({', '.join(inputs)})"
        return Notebook([*earlier, definition, construction, f"{instance}.{method}()"], notebook.modules)

    return case.changed(change, **labels)


def _attributes(case, rng):
    """The cell's inputs, what the labels look at, and about half of its other variables."""
    *earlier, last = case.notebook.cells
    all_earlier = [cell for notebook in case.notebooks for cell in notebook.cells[:-1]]
    all_last = [notebook.cells[-1] for notebook in case.notebooks]
    # A function of an earlier cell would not see the attribute change.
    stay_global = bound_in(all_last) & {use.name for use in uses_in(*all_earlier) if use.in_function}
    possible = (names_in([last]) & only_assigned(all_earlier + all_last)) - stay_global - {"_"}
    needed = bound_in(earlier) | names_in(expressions_of(case).values())
    return {name for name in sorted(possible) if name in needed or rng.random() < 0.5}


def _body(earlier, last, observed):
    """The cell as a function's body. What anything else can see stays global."""
    shared = bound_in([last]) & (names_in(earlier) | observed | names_in([last], "declare"))
    declaration = f"global {', '.join(sorted(shared))}\n" if shared else ""
    if not parsed(last).body:
        raise NotApplicable("the cell is empty")
    return textwrap.indent(declaration + last, "    ")
