"""Small questions about expressions."""

from __future__ import annotations

import ast
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)
ADDING_METHODS = frozenset({"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put"})
_BLANK_MAKERS = frozenset(
    {"zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty", "list", "dict", "deque"}
)
ArmKey = tuple[int | None, ...]


def arms(node: ast.AST) -> list[tuple[ArmKey, ast.expr]]:
    """The parts that a conditional, `and` or `or` may leave out, with keys that every parse agrees on."""
    match node:
        case ast.IfExp():
            parts = [node.body, node.orelse]
        case ast.BoolOp():
            parts = node.values[1:]
        case _:
            return []
    span = (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
    return [((*span, index), part) for index, part in enumerate(parts)]


def expressions_of(statement: ast.stmt) -> list[ast.expr]:
    """A statement's own expressions, nested ones too, but none of the statements inside it."""
    parts = [part for part in ast.iter_child_nodes(statement) if isinstance(part, (ast.expr, ast.withitem))]
    return [node for part in parts for node in ast.walk(part) if isinstance(node, ast.expr)]


def called_name(node: ast.AST) -> str | None:
    """`step` for both `opt.step()` and `step()`."""
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            return name
    return None


def outermost_calls(node: ast.AST | None) -> Iterator[ast.Call]:
    if isinstance(node, ast.Call):
        yield node
    elif node is not None:
        for child in ast.iter_child_nodes(node):
            yield from outermost_calls(child)


def receiver(node: ast.AST) -> ast.expr | None:
    """`opt` for `opt.step()`."""
    match node:
        case ast.Call(func=ast.Attribute(value=value)):
            return value
    return None


def arguments_of(call: ast.Call) -> list[ast.expr]:
    """By position and by keyword."""
    return [*call.args, *(item.value for item in call.keywords)]


def is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def is_false(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and not node.value


def goes_around_graph(node: ast.expr) -> bool:
    """Does the reference lead through `.data` or `.grad`, where autograd records nothing?"""
    keys = keys_of(node)
    return not {"data", "grad"}.isdisjoint(keys[2:] if keys[:1] == ["self"] else keys[1:])


def is_in_place_method(name: str | None) -> bool:
    """Does it write in place, by torch's convention of one trailing underscore?"""
    return (
        name is not None
        and name.endswith("_")
        and not name.endswith("__")
        and name not in ("requires_grad_", "detach_")
    )


def keys_of(node: ast.AST) -> list[str]:
    """The names along a reference: `self.mem["M"][0]` gives self, mem, M."""
    match node:
        case ast.Name(id=name):
            return [name]
        case ast.Attribute(value=value, attr=name):
            return [*keys_of(value), name]
        case ast.Subscript(value=value, slice=ast.Constant(value=str(name))):
            return [*keys_of(value), name]
        case ast.Subscript(value=value) | ast.Starred(value=value):
            return keys_of(value)
        case ast.Call(func=ast.Attribute(value=value, attr="setdefault" | "get")):
            return keys_of(value)
    return []


def is_dotted_name(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and is_dotted_name(node.value))


def is_inside(inner: ast.expr, outer: ast.expr) -> bool:
    """Is one part of the other? Both must be of one text."""
    starts, ends = [(n.lineno, n.col_offset) for n in (outer, inner)], [_end(n) for n in (inner, outer)]
    return inner is not outer and starts[0] <= starts[1] and ends[0] <= ends[1]


def _end(node: ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def key_of(node: ast.AST) -> str | None:
    """The last of `keys_of`: what a reference is called, whoever owns it."""
    keys = keys_of(node)
    return keys[-1] if keys else None


def without_indices(node: ast.expr) -> ast.expr:
    """`self.table` for `self.table[0, s]`. String keys are part of the name."""
    while isinstance(node, ast.Subscript) and not _is_string(node.slice):
        node = node.value
    return node


def _is_string(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def flattened(target: ast.expr) -> Iterator[ast.expr]:
    """Each reference in an assignment's target."""
    if isinstance(target, (ast.Tuple, ast.List)):
        for element in target.elts:
            yield from flattened(element)
    else:
        yield target.value if isinstance(target, ast.Starred) else target


def is_blank(value: ast.expr) -> bool:
    """Is this a starting value with no history: None, a number, zeros, an empty container?"""
    match value:
        case ast.Constant():
            return True
        case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Dict(values=items):
            return all(map(is_blank, items))
        case ast.BinOp(left=ast.List() as items, op=ast.Mult()):
            return is_blank(items)
        case ast.Call(func=ast.Attribute(value=inner, attr="to" | "cuda" | "float" | "double")):
            return is_blank(inner)
        case ast.Call(args=arguments):
            name = called_name(value)
            if name in ("list", "dict", "deque", "tensor"):
                return all(map(is_blank, arguments))
            return name in _BLANK_MAKERS
    return False


def is_empty(value: ast.expr) -> bool:
    """Is this a list, dict or deque with nothing in it?"""
    match value:
        case ast.List(elts=[]) | ast.Dict(keys=[]):
            return True
        case ast.Call(args=[], keywords=keywords):
            return called_name(value) in ("list", "deque") or (called_name(value) == "dict" and not keywords)
        case ast.Call():
            return called_name(value) == "defaultdict"
    return False


def references(node: ast.AST) -> Iterator[ast.expr]:
    """The whole references that an expression reads: `a.b[0]`, but not `a` or `a.b` again."""
    if isinstance(node, REFERENCES) and keys_of(node):
        yield node
    elif isinstance(node, ast.Call):
        for part in (receiver(node), *node.args, *node.keywords):
            if part is not None:
                yield from references(part)
    else:
        for child in ast.iter_child_nodes(node):
            yield from references(child)


def keyword(call: ast.Call, name: str) -> ast.keyword | None:
    return next((item for item in call.keywords if item.arg == name), None)


def makes_leaf(call: ast.Call) -> bool:
    """Does this call make a tensor that requires grad?"""
    flag = keyword(call, "requires_grad")
    is_set = flag is not None and not is_false(flag.value)
    return is_set or called_name(call) in ("Parameter", "requires_grad_")
