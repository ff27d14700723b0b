import pytest

from autograd_magic.notebook import watch
from tests.shells import LINEAR_MODEL


@pytest.fixture
def notes(monkeypatch):
    """What watch mode shows. It gets no extra time, so that the clock changes nothing."""
    shown = []
    monkeypatch.setattr(watch, "show_note", lambda shell, note, cell: shown.append(note))
    monkeypatch.setattr(watch, "_SHARE_OF_CELL", 0)
    return shown


@pytest.fixture
def watched(session):
    session.run(LINEAR_MODEL, "%autograd_watch on")
    return session
