import pytest

from tests.shells import LINEAR_MODEL


@pytest.fixture
def check(session):
    session.run(LINEAR_MODEL)
    return lambda *cells: session.check(*cells, options="--budget 100")
