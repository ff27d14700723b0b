"""However a check ends, what it could not put back is named."""

import pytest

from autograd_magic import check

ENDINGS = [("print(los)", NameError), ("raise KeyboardInterrupt", KeyboardInterrupt)]


@pytest.mark.parametrize(("ending", "error"), ENDINGS)
def test_the_magic_names_it_before_the_error(session, capsys, ending, error):
    session.run("batches = (n for n in range(9))")
    assert isinstance(session.error_of(f"%%autograd_check --text\nnext(batches)\n{ending}"), error)
    assert "could not put back batches" in capsys.readouterr().out


@pytest.mark.parametrize(("ending", "error"), ENDINGS)
def test_the_function_warns_its_caller(notebook, ending, error):
    notebook.run("batches = (n for n in range(9))")
    with pytest.warns(RuntimeWarning, match="`batches`") as caught, pytest.raises(error):
        check(f"next(batches)\n{ending}", notebook)
    assert caught.pop(RuntimeWarning).filename == __file__


def test_an_error_that_leaves_nothing_behind_is_all_that_is_shown(session, capsys):
    assert isinstance(session.error_of("%%autograd_check --text\nprint(los)"), NameError)
    assert "Dry run" not in capsys.readouterr().out
