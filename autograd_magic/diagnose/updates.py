"""Tell which statements train: by what they were seen to do, and else by the optimizers that they name."""

from __future__ import annotations

import ast

from autograd_magic.diagnose.leaks import receivers
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.trace.loop_roles import is_in_forward
from autograd_magic.trace.records import Trace


def goes_backward(statement: Statement, trace: Trace) -> bool:
    """Does it, or a line inside it, call `backward`? A call of `grad` is part of a forward pass."""
    seen = {call for at in trace.passes if not at.is_grad for call in at.moment.calls}
    return any(line in seen or line.calls_to("backward") for line in (statement, *statement.inner))


def may_update(statement: Statement, trace: Trace) -> bool:
    """Does it, a line inside it or a function that those call step an optimizer or zero gradients?"""
    seen = {call for update in trace.updates for call in update.moment.calls}
    lines = [statement, *statement.inner]
    names = (name for line in lines for name in line.read_keys)
    lines += [line for name in names for f in trace.program.functions_named(name) for line in f.inner]
    return any(line in seen or _uses_optimizer(line, trace) for line in lines)


def unrun_may_train(trace: Trace) -> bool:
    """Could a line that was left out go backward, step, or add to the loss of a pass?"""
    if trace.failure and trace.failure.run == 1:  # all that follows the error was left out too
        functions = trace.program.reachable_functions(trace.entered)
        lines = [*trace.program.cell.statements, *(line for own in functions for line in own.inner)]
        if any(receivers.goes_backward(line) and line not in trace.executed for line in lines):
            return True
    for line in trace.unrun:
        stored = [receivers.name_of(store, line) for store in line.stores if syntax.key_of(store)]
        if is_in_forward(line):
            return True  # no line names it, so the text cannot tell where its results go
        if isinstance(line.node, ast.Return) and line.function:
            stored.append(receivers.ScopedName(line.function.name))
        readers = receivers.receivers(stored, trace.program)
        if any(map(receivers.goes_backward, (line, *readers))) or may_update(line, trace):
            return True
    return False


def _uses_optimizer(line: Statement, trace: Trace) -> bool:
    if line.calls_to("zero_grad"):
        return True
    if line in trace.executed or not line.calls_to("step"):
        return False
    # One that has yet to run: `opt.step()`, `scaler.step(opt)`, or `for opt in optimizers: opt.step()`.
    read = line.read_keys.union(
        *(loop.read_keys for loop in line.enclosing if loop.stored_keys & line.read_keys)
    )
    parameters = line.function.parameters[line.class_name is not None :] if line.function else ()
    is_passed_in = not line.calls_to("step")[0].args and not read.isdisjoint(parameters)
    return is_passed_in or any(not read.isdisjoint(scan.optimizer_keys) for scan in trace.scans)
