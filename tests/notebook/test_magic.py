import subprocess
import sys

import pytest
import torch
from IPython.core.error import UsageError

import autograd_magic
from tests.shells import LINEAR_MODEL, added_lines, only_finding

STEP = "opt.zero_grad()\nloss = (model(x) - y).square().mean()\nloss.backward()\nopt.step()"
FAULTY = """total = torch.zeros(5, 1)
for _ in range(3):
    total = total + model(x)
    total.square().sum().backward()
    opt.step()"""


@pytest.fixture
def session(session):
    session.run(LINEAR_MODEL)
    return session


def weights(session):
    return [parameter.tolist() for parameter in session["model.parameters()"]]


def test_loading_prints_nothing_and_imports_no_torch():
    code = (
        "import sys; from IPython.core.interactiveshell import InteractiveShell as Shell;"
        "Shell.instance().run_cell('%load_ext autograd_magic').raise_error();"
        "assert not {'torch', 'libcst', 'pyvis', 'anywidget'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_unloading_leaves_nothing_behind(session):
    def registered():
        shell = session.shell
        callbacks = {name: len(found) for name, found in shell.events.callbacks.items()}
        return callbacks, [sorted(table) for table in shell.magics_manager.magics.values()]

    session.run("%unload_ext autograd_magic")
    before = registered()
    assert not any("autograd" in name for table in before[1] for name in table)
    session.run("%load_ext autograd_magic", "%reload_ext autograd_magic")
    assert session.check(STEP).status == "clean"
    session.run("%unload_ext autograd_magic")
    assert registered() == before


def test_help_explains_every_option(session):
    text = session.shell.find_cell_magic("autograd_check").__doc__
    options = (
        "-o --runs --budget --no-shorten --diagnose-only --then-run --allow-side-effects --strict --text"
    )
    assert [option for option in options.split() if option not in text] == []


def test_lines_are_numbered_as_the_user_sees_them(session):
    finding = only_finding(session.check(FAULTY))
    assert (finding.made_at.cell, finding.made_at.line, finding.used_at.line) == (4, 4, 5)


def test_line_magic_checks_the_cell_that_just_failed(session):
    assert isinstance(session.error_of(FAULTY), RuntimeError)
    session.run("%reload_ext autograd_magic", "%autograd_check -o report")
    place = only_finding(session["report"]).made_at
    assert (place.cell, place.line, place.text) == (4, 3, "total = total + model(x)")
    assert session["report"].repair.edits[0].before == FAULTY


def test_line_magic_takes_a_cell_number(session):
    session.run(STEP, "other = 1", "%autograd_check 4 -o report")
    assert session["report"].status == "clean"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%autograd_check --fast\npass", "unrecognized arguments: --fast"),
        ("%%autograd_check --runs 0\npass", "--runs must be a whole number"),
        ("%%autograd_check --budget nan\npass", "--budget must be a positive number"),
        ("%%autograd_check -o 1st\npass", "-o takes the name of a variable"),
        ("%%autograd_check 2\npass", "checks its own cell"),
        ("%autograd_check 99", "There is no In [99]"),
    ],
)
def test_bad_options_get_one_message(session, cell, message):
    error = session.error_of(cell)
    assert isinstance(error, UsageError)
    assert message in str(error)


@pytest.mark.parametrize(
    ("cell", "status", "message"),
    [
        ("# nothing yet", "could-not-check", "empty"),
        ("made = 1\nfor x in", "could-not-check", "syntax error on line 3"),
        ("made = 1\nreturn", "could-not-check", "syntax error on line 3"),
        ("made = 1\n%autograd_check", "could-not-check", "cannot be nested"),
        ("%%bash\necho hi", "could-not-check", "`%%bash`"),
        ("made = model(x)", "partial", "check the cell that trains"),
    ],
)
def test_a_cell_that_cannot_be_checked_changes_nothing(session, cell, status, message):
    report = session.check(cell)
    assert report.status == status
    assert message in report.summary
    assert "made" not in session.shell.user_ns


def test_a_check_inside_a_check_is_refused(session):
    report = session.check(f"import autograd_magic\nprint(autograd_magic.check('1', {{}}).summary)\n{STEP}")
    assert report.status == "clean"
    assert "cannot be nested" in report.output


def test_too_old_torch(session, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "1.13.1+cu117")
    assert "the kernel has 1.13.1" in session.check(STEP).summary


def test_missing_torch(session, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "PyTorch cannot be imported" in session.check(STEP).summary


def test_torch_without_a_private_call(session, monkeypatch):
    monkeypatch.delattr(torch.autograd, "_engine_run_backward")
    assert "lacks `torch.autograd._engine_run_backward`" in session.check(STEP).summary


def test_then_run_trains_once_for_real(session):
    session.run("import copy; saved = copy.deepcopy(model.state_dict())", STEP)
    expected = weights(session)
    session.run("model.load_state_dict(saved)", f"%%autograd_check --then-run\n{STEP}\n6 * 7")
    assert weights(session) == expected
    assert session["_"] == 42


def test_then_run_does_not_run_a_faulty_cell(session):
    before = weights(session)
    session.check(FAULTY, options="--then-run")
    assert weights(session) == before


def test_strict_raises_unless_clean(session):
    assert session.error_of(f"%%autograd_check --strict\n{STEP}") is None
    assert isinstance(session.error_of(f"%%autograd_check --strict -o report\n{FAULTY}"), AssertionError)
    assert session["report"].status == "findings"


def test_diagnose_only_and_runs(session):
    assert session.check(FAULTY, options="--diagnose-only").repair is None
    assert "3 runs, 3 backward passes" in session.check(STEP, options="--runs 3").summary


def test_own_error_surfaces_after_the_notebook_is_put_back(session):
    before = weights(session)
    error = session.error_of(f"%%autograd_check\n{STEP}\n{{}}['missing']")
    assert isinstance(error, KeyError)
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    assert (last.tb_frame.f_code.co_filename, last.tb_lineno) == ("<In [4]>", 6)
    assert weights(session) == before
    assert "loss" not in session.shell.user_ns


def test_a_second_run_that_fails_for_another_reason_is_partial(session):
    report = session.check("tickets = [1]", f"tickets.pop()\n{STEP}")
    assert report.status == "partial"
    assert "Run 2 failed" in report.notes[0]
    assert "IndexError" in report.notes[0]


def test_output_is_kept_once_and_not_printed(session, capsys):
    report = session.check(f"print('hello', 6 * 7)\n{STEP}")
    assert report.output == "hello 42\n"
    assert capsys.readouterr().out.count("hello 42") <= 1


@pytest.mark.parametrize(
    "extra",
    [
        "%pwd",
        "%time timed = model(x)",
        "%matplotlib inline",
        "!echo $HOME {x}",
        "listing = !ls \\\n  -a",
        "text = f'${x.shape} {{braces}}'",
        "import asyncio; await asyncio.sleep(0)",
        "größe = 'é' * 2",
        "from tqdm.auto import tqdm; list(tqdm(range(3)))",
        "import matplotlib.pyplot as plt; plt.switch_backend('agg'); plt.plot([1, 2]); plt.show()",
    ],
)
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
def test_cells_as_people_write_them(session, extra):
    if "\\\n" in session.shell.transform_cell(extra):
        pytest.skip("IPython 7 cannot run a continued shell line on Python 3.12 and later")
    cell = f"{extra}\n{FAULTY}\ntotal.shape"
    report = session.check(cell)
    assert only_finding(report).made_at.line == 5 + extra.count("\n")
    assert report.repair.edits[0].after == cell.replace("total + model", "total.detach() + model")


def test_main_guard_crlf_tabs_and_non_ascii_names(session):
    cell = (
        "if __name__ == '__main__':\r\n\tzuständ = torch.zeros(5, 1)  # naïve\r\n\tfor _ in range(3):\r\n"
        "\t\té = 1; zuständ = (zuständ + model(x)).tanh()\r\n\t\tzuständ.sum().backward()\r\n\t\topt.step()"
    )
    session.run("pass")
    assert session.error_of(f"%%autograd_check -o report\r\n{cell}") is None
    assert only_finding(session["report"]).tensors == ("zuständ",)
    expected = cell.replace("é = 1; ", "é = 1\r\n\t\tzuständ = zuständ.detach()\r\n\t\t")
    assert session["report"].repair.edits[0].after == expected


def test_shell_lines_are_skipped_unless_allowed(session, tmp_path):
    report = session.check(f"!touch made\n{STEP}")
    assert not (tmp_path / "made").exists()
    assert "`!touch made`" in report.notes[0]
    session.check(f"!touch made\n{STEP}", options="--allow-side-effects")
    assert (tmp_path / "made").exists()


def test_ignore_comment_silences_its_kind_only(session):
    cell = (
        "log = []\nfor _ in range(5):\n    " + STEP.replace("\n", "\n    ") + "\n    log.append(loss)  # {}"
    )
    assert session.check(cell.format("autograd: ignore[graph-leak]")).status == "clean"
    assert session.check(cell.format("autograd: ignore[carried-state]")).status == "findings"
    assert "names no kind" in session.check(cell.format("autograd: ignore[leak]")).notes[0]


def test_an_ignored_error_is_not_called_clean(session):
    report = session.check(FAULTY.replace("model(x)", "model(x)  # autograd: ignore[carried-state]"))
    assert (report.status, report.findings) == ("partial", ())


def test_check_needs_no_shell():
    namespace = {"torch": torch, "nn": torch.nn}
    report = autograd_magic.check(f"{LINEAR_MODEL}\nassert __name__ == '__main__'\n{FAULTY}", namespace)
    assert added_lines(report.repair) == ["total = total.detach() + model(x)"]
    assert namespace.keys() == {"torch", "nn"}


@pytest.mark.parametrize(
    ("arguments", "options", "error"),
    [((None, {}), {}, TypeError), (("1", []), {}, TypeError), (("1", {}), {"runs": 0}, ValueError)],
)
def test_check_rejects_bad_arguments(arguments, options, error):
    with pytest.raises(error):
        autograd_magic.check(*arguments, **options)
