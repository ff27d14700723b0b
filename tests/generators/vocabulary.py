"""Which of a program's names are the user's to choose, and which a library fixes."""

import ast
import builtins
import collections
import functools
import re
from pathlib import Path

import numpy as np
import torch

from tests.generators.scopes import expressions_of

FIELD_MAKERS = {"SimpleNamespace", "dict", "_replace", "replace"}  # their keywords are the user's
ATTRIBUTE_MAKERS = {"register_buffer", "register_parameter", "add_module", "namedtuple"}


@functools.cache
def inherited_names():
    """What the user's classes inherit or override."""
    bases = [
        torch.nn.Linear(1, 1, device="meta"),
        torch.autograd.Function,
        torch.optim.Optimizer,
        torch.utils.data.Dataset,
        torch.distributions.Distribution,
        torch.distributions.Transform,
        (),
    ]
    hooks = {"right_inverse", "param_groups", "defaults", "_call", "_inverse", "domain", "codomain"}
    return hooks.union(*map(dir, bases))


@functools.cache
def library_names():
    """The attributes of the library objects that programs commonly handle."""
    owners = [torch.Tensor, torch.distributions.Normal, np.ndarray, dict, list, str, set, collections.deque]
    of_instances = {"state", "loc", "scale", "logits", "probs", "keywords", "args", "func", "last_epoch"}
    return inherited_names().union(of_instances, *map(dir, owners))


def root_of(node):
    while isinstance(node, ast.Attribute):
        node = node.value
    return getattr(node, "id", None)


def last_name(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


class Vocabulary:
    """The names of a case, its references and its labels, sorted by how they may be renamed."""

    def __init__(self, case):
        sources = [source for notebook in case.notebooks for source in notebook.sources]
        trees = [ast.parse(source) for source in dict.fromkeys([*sources, *expressions_of(case).values()])]
        self.modules = {Path(name).stem for notebook in case.notebooks for name in notebook.modules}
        self.imported = set()  # from libraries
        self.variables = set()  # with functions, classes and arguments
        self.attributes = set()  # with methods and fields
        self.callables = set()
        self.fields = set()
        self.strings = set()
        nodes = [node for tree in trees for node in ast.walk(tree)]
        for node in nodes:
            self._note_definition(node)
        accesses = [node for node in nodes if isinstance(node, ast.Attribute)]
        accesses = [node for node in accesses if root_of(node) not in self.imported]
        on_others = {node.attr for node in accesses if getattr(node.value, "id", None) != "self"}
        self.fixed_attributes = inherited_names() | (library_names() & on_others)
        # A field is also a keyword of the constructor, so it is renamed everywhere or nowhere.
        self.fixed = {"_", "self", "cls", *dir(builtins), *self.imported, *self.modules}
        self.fixed |= self.fields & self.fixed_attributes
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            if self.owner_of(call.func) == "unknown":
                self.fixed |= {argument.arg for argument in call.keywords}

    @property
    def renamable(self):
        names = (self.variables | (self.attributes - self.fixed_attributes)) - self.fixed
        return sorted(name for name in names if not name.startswith("__"))

    def owner_of(self, callee):
        """Who names the keywords of a call: "user", "library" or "unknown"."""
        name = last_name(callee)
        if name in FIELD_MAKERS:
            return "user"
        if name == "partial":
            return "unknown"
        if root_of(callee) in self.imported:
            return "library"
        is_method = isinstance(callee, ast.Attribute)
        is_library = name in (library_names() if is_method else dir(builtins))
        if is_library == (name in self.callables):
            return "unknown"
        return "library" if is_library else "user"

    def _note_definition(self, node):
        match node:
            case ast.ImportFrom(module=module) if module in self.modules:
                self.variables |= {alias.asname for alias in node.names if alias.asname}
            case ast.Import() | ast.ImportFrom():
                names = {(alias.asname or alias.name).split(".")[0] for alias in node.names}
                self.imported |= names - self.modules
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                self.variables.add(name)
            case ast.Attribute(attr=name, ctx=ast.Store()):
                self.attributes.add(name)
            case ast.FunctionDef(name=name):
                self.variables.add(name)
                self.callables.add(name)
            case ast.ClassDef():
                self._note_class(node)
            case ast.Call(func=callee) if last_name(callee) in ATTRIBUTE_MAKERS:
                spelt = node.args[1] if last_name(callee) == "namedtuple" else node.args[0]
                names = set(re.findall(r"\w+", ast.unparse(spelt)))
                self.attributes |= names
                self.fields |= names
            case ast.Call(func=callee) if last_name(callee) == "SimpleNamespace":
                self.attributes |= {argument.arg for argument in node.keywords if argument.arg}
                self.fields |= {argument.arg for argument in node.keywords if argument.arg}
            case ast.Constant(value=str(text)):
                self.strings.add(text)

    def _note_class(self, node):
        self.variables.add(node.name)
        self.callables.add(node.name)
        for member in node.body:
            if isinstance(member, ast.FunctionDef):
                self.attributes.add(member.name)
            elif isinstance(member, (ast.Assign, ast.AnnAssign)):
                targets = getattr(member, "targets", None) or [member.target]
                names = {n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)}
                self.attributes |= names
                self.fields |= names
