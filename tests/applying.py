"""Compare what an applied fix learns with what its trial learnt."""

import contextlib

import pytest

from autograd_magic.trace.tracer import Tracer


def applier_of(session):
    return session.shell._autograd_magic.applier


@contextlib.contextmanager
def trials_observed(observe):
    """Gives a function from a fix to `observe()` at the end of its trial, just before all was put back."""
    seen, run = {}, Tracer.run

    def run_and_observe(tracer, runs, preparations=()):
        trace = run(tracer, runs, preparations)
        is_edited = any(source.previous for source in trace.program.sources)
        if is_edited and not trace.fault and not tracer._focus.guide and not tracer._focus.enough_passes:
            seen[trace.program, tuple(preparations)] = None if trace.cuts else observe()
        return trace

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tracer, "run", run_and_observe)
        yield lambda fix: seen[fix.recipe.program, fix.recipe.set_up]


def run_fixed_cell(session, fix):
    """As often as its trial did. Only where that stopped at an unrelated error may this."""
    for _ in range(fix.recipe.runs):
        error = session.error_of(fix.recipe.program.cell.text)
        assert error is None or not fix.recipe.gets_through, error
