"""Compare what an applied fix learns with what its trial learnt."""

import ast
import contextlib
import inspect

import pytest

from autograd_magic.trace.tracer import Tracer
from tests.notebooks import observed


def applier_of(session):
    return session.shell._autograd_magic.applier


def learnt_in(session, labels):
    """The label `observe`, less addends that call a function, which after a trial has its old code."""
    expression = ast.parse(labels["observe"], mode="eval").body
    while isinstance(expression, ast.BinOp) and _calls_function(expression.right, session):
        expression = expression.left
    return observed(session, {"observe": ast.unparse(expression)})


def _calls_function(node, session):
    name = getattr(getattr(node, "func", None), "id", None)
    return inspect.isfunction(session.shell.user_ns.get(name))


@contextlib.contextmanager
def trials_observed(observe):
    """Gives a function from a fix to `observe()` at the end of its trial, just before all was put back."""
    seen, run = {}, Tracer.run

    def run_and_observe(tracer, runs, preparations=()):
        trace = run(tracer, runs, preparations)
        is_edited = any(source.previous for source in trace.program.sources)
        if is_edited and not trace.fault and not tracer._course.guide and not tracer._course.enough_passes:
            seen[trace.program, tuple(preparations)] = None if trace.shortcuts else observe()
        return trace

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tracer, "run", run_and_observe)
        yield lambda fix: seen[fix.recipe.program, fix.recipe.tried]


def run_fixed_cell(session, fix):
    """As often as its trial did. Only where that stopped at an unrelated error may this."""
    for _ in range(fix.recipe.runs):
        error = session.error_of(fix.recipe.program.cell.text)
        assert error is None or not fix.recipe.gets_through, error
