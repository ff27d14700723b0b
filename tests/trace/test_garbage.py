"""What a check leaves for the garbage collector."""

import gc

import pytest

from autograd_magic.trace.frozen import is_anything_frozen
from autograd_magic.trace.records import Pass
from autograd_magic.trace.timeline import Timeline
from tests.shells import LINEAR_MODEL


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


def test_a_trace_is_freed_without_a_collection(session, no_collections):
    cell = "for _ in range(40):\n    opt.zero_grad()\n    model(x).sum().backward()\n    opt.step()"
    assert session.check(LINEAR_MODEL, cell, options="--no-shorten").status == "clean"
    assert not [value for value in gc.get_objects() if type(value) in (Pass, Timeline)]


def test_each_freeze_and_thaw_is_noticed():
    answers = []
    for change in (gc.freeze, gc.freeze, gc.unfreeze, gc.unfreeze, gc.freeze):
        change()
        answers.append(is_anything_frozen())
    assert answers == [True, True, False, False, True]
