"""The rewrite that renames everything the user named, often to something misleading."""

import ast
import itertools
import re

import libcst as cst

from tests.generators.scopes import code_of, expressions_of, parsed
from tests.generators.vocabulary import Vocabulary, inherited_names, last_name, library_names, root_of

MISLEADING = (
    *("step", "loss", "grad", "epoch", "batch", "hidden", "state", "model", "opt", "optimizer", "scheduler"),
    *("reset", "detach", "repackage", "init_hidden", "total", "history", "target", "cache", "criterion"),
    *("lr", "out", "params", "running_loss", "closure", "i", "t", "h"),
)
TREES = ("alder", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine", "rowan", "yew")
SHARE_MISLEADING = 0.5


def rename(case, rng):
    vocabulary = Vocabulary(case)
    names = _new_names(vocabulary, case, rng)

    def renamed(source):
        return parsed(source).visit(_Renamer(vocabulary, names)).code

    def carried(culprits):
        # `weight` may be both a variable, which is renamed, and a layer's attribute, which is not.
        kept = [name for name in culprits if name not in names or name in vocabulary.fixed_attributes]
        return [names[name] for name in culprits if name in names] + kept

    labels = {key: renamed(code) for key, code in expressions_of(case).items()}
    labels["culprits"] = carried(case.labels["culprits"])
    if "culprit_groups" in case.labels:
        labels["culprit_groups"] = [carried(group) for group in case.culprit_groups]
    return case.changed(lambda notebook: notebook.with_sources(map(renamed, notebook.sources)), **labels)


def _new_names(vocabulary, case, rng):
    """A new name for each old one. No two are the same, so that no variable captures another."""
    old_names = vocabulary.renamable
    rng.shuffle(old_names)
    old_names.sort(key=lambda name: name not in case.labels["culprits"])  # these choose first
    taken = vocabulary.fixed | vocabulary.strings | (vocabulary.attributes & vocabulary.fixed_attributes)
    suffixes = itertools.chain([""], map(str, itertools.count(2)))
    neutral = (tree + suffix for suffix in suffixes for tree in rng.sample(TREES, len(TREES)))
    names = {}
    for old in old_names:
        barred = taken | {old} | (inherited_names() - {"step"} if old in vocabulary.attributes else set())
        misleading = [name for name in MISLEADING if name not in barred]
        if misleading and not old[0].isupper() and rng.random() < SHARE_MISLEADING:
            new = rng.choice(misleading)
        else:
            new = next(name for name in neutral if name not in barred)
        taken.add(new)
        names[old] = "_" * old.startswith("_") + (new.title() if old[0].isupper() else new)
    return names


def _as_ast(expression):
    return ast.parse(f"({code_of(expression)})", mode="eval").body


class _Renamer(cst.CSTTransformer):
    """Renames every name, then puts back those that turn out to be a library's."""

    def __init__(self, vocabulary, names):
        self.vocabulary, self.names = vocabulary, names

    def is_own_attribute(self, name):
        return name in self.vocabulary.attributes and name not in self.vocabulary.fixed_attributes

    def leave_Name(self, original, updated):
        return updated.with_changes(value=self.names.get(original.value, original.value))

    def leave_Import(self, original, updated):
        return original

    def leave_ImportFrom(self, original, updated):
        return updated if code_of(original.module) in self.vocabulary.modules else original

    def leave_Attribute(self, original, updated):
        owner, name = _as_ast(original.value), original.attr.value
        if isinstance(owner, ast.Name) and owner.id in self.vocabulary.modules:
            return updated
        if root_of(owner) not in self.vocabulary.imported and self.is_own_attribute(name):
            return updated
        return updated.with_changes(attr=original.attr)

    def leave_ClassDef(self, original, updated):
        members = [
            new.with_changes(name=old.name)
            if isinstance(old, cst.FunctionDef) and not self.is_own_attribute(old.name.value)
            else new
            for old, new in zip(original.body.body, updated.body.body, strict=True)
        ]
        return updated.with_changes(body=updated.body.with_changes(body=members))

    def leave_SimpleString(self, original, updated):
        """A string may name an attribute or a keyword, as in `getattr` or `f(**options)`."""
        text = original.raw_value
        if text not in self.names or (text in library_names() and not self.is_own_attribute(text)):
            return updated
        return updated.with_changes(value=original.value.replace(text, self.names[text]))

    def leave_Call(self, original, updated):
        callee = _as_ast(original.func)
        if last_name(callee) == "namedtuple":
            fields = re.sub(r"\w+", lambda w: self.names.get(w[0], w[0]), code_of(original.args[1].value))
            return updated.with_deep_changes(updated.args[1], value=cst.parse_expression(fields))
        if self.vocabulary.owner_of(callee) != "library":
            return updated
        arguments = []
        for old, new in zip(original.args, updated.args, strict=True):
            is_option = old.keyword and isinstance(old.value, cst.SimpleString)
            arguments.append(old if is_option else new.with_changes(keyword=old.keyword))
        return updated.with_changes(args=arguments)
