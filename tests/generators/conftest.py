import functools
import os

import pytest

from tests.generators.isolation import workers


@pytest.fixture(scope="session")
def mapper():
    if not hasattr(os, "fork"):
        pytest.skip("generated programs run in forks")
    with workers(1) as mapper:
        yield mapper


@pytest.fixture
def in_worker(mapper):
    """Call a function in the warm interpreter: pytest's own has threads, and is not safe to fork."""

    def call(function, *arguments):
        return next(mapper(functools.partial(function, *arguments[:-1]), arguments[-1:]))

    return call
