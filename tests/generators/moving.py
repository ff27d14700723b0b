"""Rewrites that move statements: into a module, or into cells of their own."""

import builtins
import random

import libcst as cst

from tests.generators.scopes import (
    NotApplicable,
    bound_in,
    code_of,
    is_import,
    names_in,
    parsed,
    unused_name,
    uses_in,
)
from tests.notebooks import Notebook

DEFINITIONS = (cst.FunctionDef, cst.ClassDef)
SHARE_OF_CUTS = 0.6


def move_to_module(case, rng):
    module = unused_name(case, ("helpers", "building_blocks", "project_lib", "my_models"), rng)
    if not _movable(case.notebook):
        raise NotApplicable("no definition stands without the notebook's variables")

    def change(notebook):
        moved = _movable(notebook)
        if not moved:
            return notebook
        needed = names_in(moved.values())
        imports = [code for code in _imports(notebook) if bound_in([code]) & needed]
        text = "\n\n\n".join(filter(None, ["\n".join(imports), *moved.values()])) + "\n"
        cells = [_importing(cell, module, moved) for cell in notebook.cells[:-1]]
        return Notebook([*cells, notebook.cells[-1]], notebook.modules | {f"{module}.py": text})

    return case.changed(change)


def _earlier_statements(notebook):
    return [statement for cell in notebook.cells[:-1] for statement in parsed(cell).body]


def _imports(notebook):
    return list(dict.fromkeys(code_of(s).strip() for s in _earlier_statements(notebook) if is_import(s)))


def _movable(notebook):
    """The code, by name, of the definitions that need only imports and each other."""
    bindings = [use.name for use in uses_in(*notebook.cells) if use.role != "read"]
    movable = {
        statement.name.value: code_of(statement).strip()
        for statement in _earlier_statements(notebook)
        if isinstance(statement, DEFINITIONS) and bindings.count(statement.name.value) == 1
    }
    given = bound_in(_imports(notebook)) | ({*dir(builtins)} - {*bindings})
    while stuck := [name for name, code in movable.items() if names_in([code]) - given - movable.keys()]:
        del movable[stuck[0]]
    return movable


def _importing(cell, module, moved):
    """The cell with one import in place of its moved definitions."""
    tree = parsed(cell)
    gone = [s for s in tree.body if isinstance(s, DEFINITIONS) and s.name.value in moved]
    if not gone:
        return cell
    line = cst.parse_statement(f"from {module} import {', '.join(s.name.value for s in gone)}")
    body = [line if s is gone[0] else s for s in tree.body if s not in gone[1:]]
    return tree.with_changes(body=body).code.strip()


def split_cells(case, rng):
    """Cut the earlier cells at random."""
    seed = rng.random()

    def change(notebook):
        cuts, cells = random.Random(seed), []
        for cell in notebook.cells[:-1]:
            tree = parsed(cell)
            cells.append(code_of(*tree.header, *tree.body[:1]))
            for statement in tree.body[1:]:
                if cuts.random() < SHARE_OF_CUTS:
                    cells.append("")
                cells[-1] += code_of(statement)
            cells[-1] += code_of(*tree.footer)
        return Notebook([*map(str.strip, cells), notebook.cells[-1]], notebook.modules)

    split = case.changed(change)
    if len(split.notebook.cells) == len(case.notebook.cells):
        raise NotApplicable("nothing was cut")
    return split


def split_off_setup(case, rng):
    """What comes before the checked cell's loop gets a cell of its own.

    That keeps the meaning only if running it again made no difference, which the references then show.
    """

    def change(notebook):
        tree = parsed(notebook.cells[-1])
        cut = next(
            (index for index, line in enumerate(tree.body) if isinstance(line, (cst.For, cst.While))), 0
        )
        cells = [code_of(*tree.header, *tree.body[:cut]), code_of(*tree.body[cut:], *tree.footer)]
        return Notebook([*notebook.cells[:-1], *filter(None, map(str.strip, cells))], notebook.modules)

    split = case.changed(change)
    if len(split.notebook.cells) == len(case.notebook.cells):
        raise NotApplicable("nothing comes before a loop")
    return split
