"""Every way to put one cut into a correct program. Whether that makes it faulty is not decided here."""

import ast
import re
import textwrap
from dataclasses import dataclass

from tests.generators.learning import WATCH
from tests.notebooks import Notebook

CURED = "_cured"
# `x` is the expression, and `dotted` is the same in any brackets that a dot after it needs.
WRAPPERS = {
    "detach": "{dotted}.detach()",
    "data": "{dotted}.data",
    "numpy": "torch.from_numpy({dotted}.detach().numpy())",
    "tensor": "torch.tensor({x})",
    "parameter": "torch.nn.Parameter({x})",
    "variable": "Variable({x}, requires_grad=True)",
}
SCALAR_WRAPPERS = {"item": "{dotted}.item()", "float": "float({x})"}
CURABLE = ("detach", "tensor", "stack", "no_grad")
MATH = ("exp", "log", "sqrt", "tanh", "sin", "cos")
IMPORTS = {
    "torch.": "import torch",
    "math.": "import math",
    "Variable(": "from torch.autograd import Variable",
}
STATEMENTS = (ast.Assign, ast.AugAssign, ast.Return, ast.Expr)
ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
CONTAINERS = (ast.Tuple, ast.List, ast.ListComp, ast.GeneratorExp, ast.IfExp, ast.Dict, ast.keyword)
NOT_CONSUMERS = ("grad", "backward", "print", "len", "float", "int", "isinstance", "id", "type")


@dataclass(frozen=True)
class Cut:
    """A program with one cut, in these `lines` of its source number `source`."""

    form: str
    notebook: Notebook
    source: int
    lines: range


class _Site:
    """An expression in a simple statement. `user` takes its value, perhaps inside a list or the like."""

    def __init__(self, source, node, ancestors):
        self.source, self.node = source, node
        self.statement = next(each for each in reversed(ancestors) if isinstance(each, ast.stmt))
        users = [each for each in reversed(ancestors) if not isinstance(each, CONTAINERS)]
        self.is_receiver = isinstance(users[0], ast.Attribute)
        self.user = users[1] if users[0] is getattr(users[1], "func", None) else users[0]


def watched(notebook):
    """The program with each expression passed through `WATCH`, under its number."""
    trees = [ast.parse(source) for source in notebook.sources]
    numbers = {site.node: number for number, site in enumerate(_sites(trees))}

    class Watcher(ast.NodeTransformer):
        def visit(self, node):
            self.generic_visit(node)
            if node not in numbers:
                return node
            return ast.Call(ast.Name(WATCH, ast.Load()), [ast.Constant(numbers[node]), node], [])

    return notebook.with_sources(ast.unparse(Watcher().visit(tree)) for tree in trees)


def cuts_of(notebook, on_the_way):
    """Cuts by a name such as `detach-12`. `on_the_way` is from the `Learning` of the watched program."""
    trees = [ast.parse(source) for source in notebook.sources]
    sites = list(_sites(trees))
    flowing = {sites[number].node for number in on_the_way}
    passes = [site for site in sites if _is_loss(site)]
    cuts = {}
    for number, site in enumerate(sites):
        traits = on_the_way.get(number, frozenset())
        text = notebook.sources[site.source]
        forms = [*_flags(site, text)]
        if "tensor" in traits and _is_passed_on(site, traits, flowing):
            forms += [*_wrapped(site, text, traits), *_swapped(site, text, traits), *_blocked(site, text)]
        for form, *edit in forms:
            cuts[f"{form}-{number}"] = _edited(notebook, form, site, *edit)
            if form in CURABLE and passes:
                loss = next((each for each in passes if _position(each) > _position(site)), passes[0])
                cuts[f"{form}{CURED}-{number}"] = _edited(notebook, form + CURED, site, *edit, loss)
    return cuts


def _sites(trees):
    def walk(source, node, ancestors, in_statement):
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if isinstance(node, ast.JoinedStr) or not is_read:
            return
        is_value = isinstance(node, (*ATOMS, ast.BinOp, ast.UnaryOp))
        if in_statement and is_value and node is not getattr(ancestors[-1], "func", None):
            yield _Site(source, node, ancestors)
        for child in ast.iter_child_nodes(node):
            yield from walk(source, child, (*ancestors, node), in_statement or isinstance(node, STATEMENTS))

    for source, tree in enumerate(trees):
        yield from walk(source, tree, (), False)


def _callee(node):
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", None)


def _position(site):
    return site.source, site.statement.lineno


def _is_loss(site):
    return isinstance(site.node, ast.Name) and site.is_receiver and _callee(site.user) == "backward"


def _is_passed_on(site, traits, flowing):
    """A value may lie on the way to a loss while this use of it, such as `w.grad` or `x.shape`, does not."""
    if _callee(site.user) in NOT_CONSUMERS or isinstance(site.user, ast.Expr):
        return False
    if site.user in flowing:
        return True
    takes_it = isinstance(site.user, (*STATEMENTS, ast.Call, ast.Lambda)) and not site.is_receiver
    return takes_it and "leaf" not in traits


def _span(text, node):
    """Offsets in characters, where `ast` counts bytes."""
    lines = text.split("\n")

    def offset(line, column):
        return sum(map(len, lines[: line - 1])) + line - 1 + len(lines[line - 1].encode()[:column].decode())

    return offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)


def _code(text, node):
    return text[slice(*_span(text, node))]


def _wrapped(site, text, traits):
    code = _code(text, site.node)
    dotted = code if isinstance(site.node, ATOMS) else f"({code})"
    takes_number = "scalar" in traits and not site.is_receiver  # a number has no methods
    for form, template in (WRAPPERS | SCALAR_WRAPPERS if takes_number else WRAPPERS).items():
        yield form, site.node, template.format(x=code, dotted=dotted)


def _swapped(site, text, traits):
    call, name = site.node, _callee(site.node)
    if not name or not isinstance(call.func, ast.Attribute):
        return
    receiver = _code(text, call.func.value)
    if name == "rsample":
        yield "sample", call.func, _code(text, call.func).removesuffix("rsample") + "sample"
    elif call.keywords or len(call.args) != (receiver == "torch"):
        return
    elif name in MATH and "scalar" in traits:
        yield "math", call, f"math.{name}({_code(text, call.args[0]) if call.args else receiver})"
    elif name == "stack" and "vector" in traits:
        yield "stack", call.func, "torch.tensor"


def _flags(site, text):
    """`grad` returns a tuple, so this form alone is not chosen by the value."""
    if _callee(site.node) == "grad":
        code, found = re.subn(r",\s*create_graph=True", "", _code(text, site.node))
        if found:
            yield "create_graph", site.node, code


def _blocked(site, text):
    statement = site.statement
    lines = text.split("\n")[statement.lineno - 1 : statement.end_lineno]
    indent, code = lines[0][: statement.col_offset], _code(text, statement)
    is_alone = not indent.strip() and not lines[-1].encode()[statement.end_col_offset :].startswith(b";")
    is_whole = site.user is statement or (_callee(site.user) == "append" and site.user is statement.value)
    if is_alone and is_whole:
        yield "no_grad", statement, f"with torch.no_grad():\n{textwrap.indent(indent + code, '    ')}"


def _edited(notebook, form, site, node, code, loss=None):
    sources, statement = notebook.sources, site.statement
    text = sources[site.source]
    start, end = _span(text, node)
    sources[site.source] = text[:start] + code + text[end:]
    growth = code.count("\n") - text.count("\n", start, end)
    first, last = statement.lineno, statement.end_lineno + growth
    additions = []  # source, line and text, from the bottom up
    if loss:
        is_below = loss.source == site.source and loss.statement.lineno > first
        line = notebook.sources[loss.source].split("\n")[loss.statement.lineno - 1]
        cure = f"{line.removesuffix(line.lstrip())}{loss.node.id}.requires_grad = True"
        additions.append((loss.source, loss.statement.lineno + growth * is_below, cure))
    home = 0 if site.source < len(notebook.cells) else site.source
    for use, line in IMPORTS.items():
        if use in code and line not in sources[home].split("\n"):
            additions.append((home, 1, line))
    for source, number, line in additions:
        lines = sources[source].split("\n")
        lines.insert(number - 1, line)
        sources[source] = "\n".join(lines)
        if source == site.source and number <= first:
            first, last = first + 1, last + 1
    return Cut(form, notebook.with_sources(sources), site.source, range(first, last + 1))
