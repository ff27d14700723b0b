"""The user's own ways to cut or reset a variable. Each is a guess, until it matches the reference run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from autograd_magic.diagnose.cause import Cause
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.program.training import is_tensor_method
from autograd_magic.repair.remedies.assignables import Assignable, assignables_of
from autograd_magic.trace import paths
from autograd_magic.trace.records import Scope, Trace

# A tensor's methods that keep its values or start it afresh. A dict's `values` has a namesake among them.
_HANDS_ON = re.compile(
    r"(detach|clone|copy|requires_grad|zero)_?|to|cpu|cuda|contiguous|float|type(_as)?|values|size|new\w*"
)


def cutting(assignables: list[Assignable], spellings: list[str], cause: Cause, trace: Trace) -> Iterator[str]:
    """Code such as `h = repackage(h)` or `net.detach_state()`."""
    yield from _method_calls(
        assignables, spellings, [m for m in _methods(assignables, cause, trace) if _detaches(m)]
    )
    for function in _cutting_functions(trace):
        yield "\n".join(dict.fromkeys(f"{code} = {function.name}({code})" for code in spellings))


def has_spare_cut(assignables: list[Assignable], cause: Cause, trace: Trace) -> bool:
    """Has the user written a way to cut it, which the run never calls? Then it is meant to carry over."""
    methods = filter(_detaches, _methods(assignables, cause, trace))
    spare = (own for own in (*methods, *_cutting_functions(trace)) if own not in trace.entered)
    return any(not any(line.calls_to("zero_", "new_zeros", "zeros") for line in own.inner) for own in spare)


def has_spare_method(cause: Cause, trace: Trace) -> bool:
    """Has its owner a method that cuts it, which the run never calls?"""
    assignables = assignables_of(cause)
    methods = _methods(assignables, cause, trace) if assignables else []
    return any(_detaches(own) and _required(own) == 1 and own not in trace.entered for own in methods)


def is_stored_by_a_cut(cause: Cause) -> bool:
    """Is it put back by a function that detaches, but misses this part? Then it is meant to carry over."""
    makers = {call.function for birth in cause.births for call in birth.calls}
    functions = (store.function for store in cause.stores if store.function not in makers)
    return any(own and _required(own) == 1 and _detaches(own) and not _computes(own) for own in functions)


def _cutting_functions(trace: Trace) -> list[Statement]:
    """Those that take one value and return it detached."""
    functions = (s for s in trace.program.mentioning("detach", ".data") if s.is_function and not s.parent)
    latest = {f.name: f for f in functions if _required(f) == 1 and _detaches(f)}
    return [
        function
        for function in latest.values()
        if any(isinstance(line.node, ast.Return) and line.value for line in function.inner)
        and not _computes(function)
    ]


def resetting(
    assignables: list[Assignable], spellings: list[str], scope: Scope, cause: Cause, trace: Trace
) -> Iterator[str]:
    """Code such as `net.reset()`, also as the code nearby already has it."""
    methods = resetting_methods(assignables, cause, trace)
    keys = {key for assignable in assignables for key in paths.keys_in(assignable.path)}
    for line in scope.inner if scope else trace.program.cell.statements:
        if line.function is scope and isinstance(line.node, ast.Expr) and line.value:
            clears = (
                syntax.called_name(line.value) == "clear"
                and syntax.key_of(syntax.receiver(line.value) or line.value) in keys
            )
            if clears or syntax.called_name(line.value) in {method.name for method in methods}:
                yield line.code
    yield from _method_calls(assignables, spellings, methods)


def resetting_methods(assignables: list[Assignable], cause: Cause, trace: Trace) -> list[Statement]:
    return [method for method in _methods(assignables, cause, trace) if not _detaches(method)]


def _method_calls(
    assignables: list[Assignable], spellings: list[str], methods: list[Statement]
) -> Iterator[str]:
    owners = dict.fromkeys(code.rpartition(".")[0] for code in spellings)
    for method in methods:
        if all(owners) and _required(method) == 1:
            yield "\n".join(f"{owner}.{method.name}()" for owner in owners)


def _methods(assignables: list[Assignable], cause: Cause, trace: Trace) -> list[Statement]:
    """The methods of their owner's class that set all of them, and have no part in making the graph."""
    classes = {
        kind.__name__
        for assignable in assignables
        for hop in assignable.path[-2:-1]
        for kind in hop.object_type.__mro__
    }
    keys = {assignable.key for assignable in assignables}
    makers = {store.function for store in cause.stores}

    def sets_all(method: Statement) -> bool:
        cleared = (map(syntax.key_of, line.expressions) for line in method.inner if empties(line))
        return keys <= frozenset().union(*cleared, *(line.stored_keys for line in method.inner))

    found = (s for s in trace.program.mentioning(*keys) if s.is_function and s.class_name in classes)
    return [m for m in found if m not in makers and not syntax.is_dunder(m.name) and sets_all(m)]


def _required(function: Statement) -> int:
    """How many arguments it must be given, `self` among them."""
    arguments: ast.arguments = function.node.args  # type: ignore[attr-defined]
    return len(arguments.posonlyargs) + len(arguments.args) - len(arguments.defaults)


def _detaches(function: Statement) -> bool:
    return any(line.read_keys & {"detach", "detach_", "data"} for line in function.inner if not empties(line))


def empties(line: Statement) -> bool:
    return isinstance(line.node, ast.Delete) or bool(line.calls_to("clear"))


def _computes(function: Statement) -> bool:
    """Arithmetic, or an operation that gives other values, shows that it is for something else."""
    arithmetic = (isinstance(node, ast.BinOp) for line in function.inner for node in line.expressions)
    calls = (call for line in function.inner for call in line.calls if syntax.receiver(call))
    methods = {syntax.called_name(call) or "" for call in calls}
    return any(arithmetic) or any(
        is_tensor_method(name) and not _HANDS_ON.fullmatch(name) for name in methods
    )
