"""Labels for a mutant, derived from the guard that it lacks. They are looser than a case's."""

import ast
import re

from tests.generators.scopes import names_in
from tests.generators.vocabulary import last_name

CUT = ["carried-state", "shared-graph", "computed-once", "reused-buffer"]
RESTART = ["carried-state", "reused-buffer", "computed-once"]
# The remedy that puts the guard back, and the kinds that its absence can be.
GUARDS = {
    "detach": ("detach", CUT),
    "item": ("detach", CUT),
    "data": ("detach", CUT),
    "no_grad": ("detach", CUT),
    "helper": ("detach", CUT),
    "clone": ("out-of-place", ["modified-in-place", "reused-buffer"]),
    "in_place": ("out-of-place", ["modified-in-place", "reused-buffer"]),
    "retain_graph": ("retain", ["shared-graph", "computed-once"]),
    "create_graph": ("retain", ["shared-graph", "computed-once"]),
    "reset": ("reallocate", RESTART),
    "reset_call": ("reallocate", RESTART),
    "hoist": ("recompute", ["computed-once", "shared-graph"]),
}
STORING = {"append", "appendleft", "extend", "add", "add_", "copy_", "update", "insert"}
STORING_IN_ARGUMENT = {"heappush", "heappushpop", "heapreplace", "insort"}


def labels_of(mutant, original, labels, symptom):
    """`original` is the correct notebook, and `labels` are those of its case."""
    remedy, kinds = GUARDS[mutant.guard]
    if symptom == "leak":
        kinds = ["graph-leak", "carried-state", "reused-buffer"]
    elif symptom == "inplace" and "modified-in-place" not in kinds:
        kinds = [*kinds, "modified-in-place"]
    before, after = (
        [line.strip() for line in notebook.text.splitlines()] for notebook in (original, mutant.notebook)
    )
    site = [line.strip() for line in mutant.site.splitlines()]
    return {
        "about": f"A correct program less one guard ({mutant.guard}), at: {site[0]}",
        "source": "",
        "symptom": symptom,
        "kind": kinds[0],
        "also_kinds": kinds[1:],
        # A flag on a backward pass says nothing of which tensor the passes share.
        "culprits": [] if remedy == "retain" else _culprits(mutant, original),
        "lines": [line for line in after if line and (line in site or line not in before)],
        "remedies": [remedy],
        # With the reset gone, nothing says whether the state was to be carried on or started afresh.
        "intent_decides": remedy == "reallocate" or labels.get("intent_decides", False),
    } | {key: labels[key] for key in ("observe", "holds") if key in labels}


def _culprits(mutant, original):
    """The names at the guard, what a loop draws them from, and where their values are stored next."""
    nodes = [node for source in original.sources for node in ast.walk(ast.parse(source))]
    stores = [store for node in nodes if (store := _store(node))]
    near = _words(mutant.site)
    if mutant.guard in ("reset_call", "helper"):
        helpers = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name in near]
        near = near.union(*(_words(ast.unparse(helper)) for helper in helpers))
    loops = [_store(node) for node in nodes if isinstance(node, ast.For)]
    near = near.union(*(read for targets, read in loops if targets & near))
    arguments = {node.arg for node in nodes if isinstance(node, ast.arg)}
    near -= names_in(original.sources, "import") | {"self"}
    sources = near | {mutant.function}
    next_names = set().union(*(targets for targets, read in stores if read & sources))
    variables = arguments.union(*(targets for targets, _ in stores), {"weight", "bias"})
    return sorted(((near & variables) | next_names) - {"self"})


def _store(node):
    """For a statement that stores a value: the words of where it goes, and of the value."""
    match node:
        case ast.Assign(targets=[target, *_], value=value) | ast.AugAssign(target=target, value=value):
            return _words(ast.unparse(target)), _words(ast.unparse(value))
        case ast.For(target=target, iter=value):
            return _words(ast.unparse(target)), _words(ast.unparse(value))
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in STORING:
            return _words(ast.unparse(target)), _words(ast.unparse(node))
        case ast.Call(func=function, args=[target, *_]) if last_name(function) in STORING_IN_ARGUMENT:
            return _words(ast.unparse(target)), _words(ast.unparse(node))
    return None


def _words(code):
    return set(re.findall(r"\b[^\W\d]\w*", code))
