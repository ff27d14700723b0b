"""Where a cell uses the notebook's global names, and how to put something else in their place."""

import builtins
import functools
import keyword
import re
from dataclasses import dataclass

import libcst as cst
from libcst import metadata

EXPRESSION_LABELS = ("observe", "holds")
OUTER_SCOPES = (metadata.GlobalScope, metadata.BuiltinScope)
UNPACKING = (cst.Tuple, cst.List, cst.Element, cst.StarredElement)


class NotApplicable(Exception):
    """The program has nothing for this rewrite to work on."""


@dataclass(frozen=True)
class Use:
    """One mention of a global name.

    `role` is "read", "assign", "import", "define", "declare" (by `global`) or "bind" (by `for`, `del`, ...).
    """

    node: cst.Name
    role: str
    in_function: bool

    @property
    def name(self):
        return self.node.value


class _GlobalUses(cst.CSTVisitor):
    METADATA_DEPENDENCIES = (
        metadata.ScopeProvider,
        metadata.ParentNodeProvider,
        metadata.ExpressionContextProvider,
    )

    def __init__(self):
        self.uses = []

    def visit_ImportFrom(self, node):
        for alias in () if isinstance(node.names, cst.ImportStar) else node.names:
            self.note(imported_name(alias), "import", node)
        return False

    visit_Import = visit_ImportFrom

    def visit_Global(self, node):
        self.uses += [Use(item.name, "declare", True) for item in node.names]
        return False

    def visit_Name(self, node):
        parent = self.get_metadata(metadata.ParentNodeProvider, node)
        if node is getattr(parent, "attr", None) or node is getattr(parent, "keyword", None):
            return
        context = self.get_metadata(metadata.ExpressionContextProvider, node, metadata.ExpressionContext.LOAD)
        if isinstance(parent, (cst.FunctionDef, cst.ClassDef)) and node is parent.name:
            role = "define"
        elif context is metadata.ExpressionContext.LOAD:
            role = "read"
        else:
            while isinstance(parent, UNPACKING):
                parent = self.get_metadata(metadata.ParentNodeProvider, parent)
            role = "assign" if isinstance(parent, (cst.AssignTarget, cst.AugAssign)) else "bind"
        self.note(node, role, node)

    def note(self, name, role, within):
        scope = self.get_metadata(metadata.ScopeProvider, within, None)
        if scope is None or not all(isinstance(found.scope, OUTER_SCOPES) for found in scope[name.value]):
            return
        while not isinstance(scope, (metadata.FunctionScope, metadata.GlobalScope)):
            scope = scope.parent
        self.uses.append(Use(name, role, isinstance(scope, metadata.FunctionScope)))


class _Replacer(cst.CSTTransformer):
    def __init__(self, replacements):
        self.replacements, self.quotes = replacements, []

    def visit_FormattedString(self, node):
        self.quotes.append(node.end)

    def leave_FormattedString(self, original, updated):
        self.quotes.pop()
        return updated

    def leave_Name(self, original, updated):
        if original not in self.replacements:
            return updated
        code = self.replacements[original]
        # Before Python 3.12, an f-string cannot hold its own kind of quote.
        code = code.replace('"', "'") if '"' in self.quotes else code
        return cst.parse_expression(code).with_changes(lpar=updated.lpar, rpar=updated.rpar)


def imported_name(alias):
    """The name that an import binds."""
    name = alias.asname.name if alias.asname else alias.name
    while isinstance(name, cst.Attribute):
        name = name.value
    return name


@functools.lru_cache(maxsize=512)
def parsed(source):
    return cst.parse_module(source)


@functools.lru_cache(maxsize=512)
def _analysed(source):
    tree, visitor = parsed(source), _GlobalUses()
    metadata.MetadataWrapper(tree, unsafe_skip_copy=True).visit(visitor)
    return tree, visitor.uses


def code_of(*nodes):
    return "".join(map(parsed("").code_for_node, nodes))


def uses_in(*sources):
    return [use for source in sources for use in _analysed(source)[1]]


def names_in(sources, *roles):
    """The global names that have one of these roles, or any role if none is given."""
    return {use.name for use in uses_in(*sources) if not roles or use.role in roles}


def bound_in(sources):
    return {use.name for use in uses_in(*sources) if use.role != "read"}


def only_assigned(sources):
    """The global variables that an attribute or an item could stand in for."""
    return names_in(sources, "assign") - names_in(sources, "import", "define", "declare", "bind")


def replaced(source, expressions):
    """The source with each global name that is a key of `expressions` replaced by its code."""
    tree, uses = _analysed(source)
    replacements = {use.node: expressions[use.name] for use in uses if use.name in expressions}
    return tree.visit(_Replacer(replacements)).code if replacements else source


def expressions_of(case):
    """The labels that are code."""
    return {key: case.labels[key] for key in EXPRESSION_LABELS if key in case.labels}


def words_of(case):
    sources = [source for notebook in case.notebooks for source in notebook.sources]
    return set(re.findall(r"\w+", "\n".join([*sources, *expressions_of(case).values()])))


def unused_name(case, choices, rng):
    taken = words_of(case) | set(dir(builtins)) | set(keyword.kwlist)
    free = [name for name in choices if name not in taken]
    if not free:
        raise NotApplicable("no name is free")
    return rng.choice(free)


def is_import(statement):
    return isinstance(statement, cst.SimpleStatementLine) and all(
        isinstance(part, (cst.Import, cst.ImportFrom)) for part in statement.body
    )
