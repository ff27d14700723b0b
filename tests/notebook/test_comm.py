"""The kernel's end of the sidebar, spoken to as the extension does."""

import re
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

from autograd_magic.notebook import sidebar
from tests.notebook.test_kernel import Kernel

SETUP = "import os, signal, time, torch\nweight = torch.ones(3, requires_grad=True)\nstate = torch.zeros(3)"
LOOP = "for _ in range(3):\n    state = (state + weight).tanh()\n    state.sum().backward()"


class Panel(Kernel):
    comm_id = None

    def ask(self, **data):
        message = self.client.session.msg("comm_msg", {"comm_id": self.comm_id, "data": data})
        self.client.shell_channel.send(message)
        replies = [output for output in self.outputs(message["header"]["msg_id"]) if "data" in output]
        assert all(reply.get("comm_id") == self.comm_id for reply in replies)
        return [reply["data"] for reply in replies]

    def check(self, text, cell_id="train"):
        return self.ask(type="check", id=cell_id, count=None, text=text)[-1]

    def change(self, kind, card, fix=0):
        """Whether it was done, and the state after it."""
        *replies, state = self.ask(type=kind, card=card["id"], fix=fix, cells=[])
        return [reply["type"] for reply in replies] == ["done"], state

    def state(self):
        return self.ask(type="hello")[0]

    def dismiss_all(self):
        for card in self.state()["cards"]:
            self.ask(type="dismiss", card=card["id"])


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    manager, client = start_new_kernel(cwd=str(tmp_path_factory.mktemp("kernel")))
    try:
        panel = Panel(manager, client)
        panel.run(SETUP)
        # A notebook runner names no cells, and is sent no comm.
        assert not [output for output in panel.run("%load_ext autograd_magic") if "comm_id" in output]
        (opened,) = (
            output for output in panel.run("%reload_ext autograd_magic", "load") if "comm_id" in output
        )
        panel.comm_id = opened["comm_id"]
        empty = {"watching": False, "cards": [], "applied": None, "unsaved": []}
        assert panel.ask(type="hello") == [{"type": "state", "protocol": sidebar.PROTOCOL, **empty}]
        yield panel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_both_ends_speak_one_protocol():
    text = (Path(__file__).parents[2] / "labextension/src/protocol.ts").read_text()
    constants = dict(re.findall(r'export const (\w+) = "?(\w+)"?;', text))
    assert constants == {"TARGET": sidebar.TARGET, "PROTOCOL": str(sidebar.PROTOCOL)}


def test_a_check_gives_a_card_until_it_is_dismissed(panel):
    (card,) = panel.check(f"%%autograd_check --then-run\n{LOOP}")["cards"]
    assert card["cells"][0] == {"id": "train", "count": None, "text": LOOP}
    assert [(line["cell"], line["line"]) for line in card["findings"][0]["lines"]] == [(0, 2), (0, 3)]
    assert "state.detach()" in card["fixes"][0]["edits"][0]["after"]
    assert panel.value("weight.grad") is None
    assert panel.ask(type="hello")[0]["cards"] == [card]
    assert panel.ask(type="dismiss", card=card["id"])[0]["cards"] == []


def test_a_clean_card_says_what_learns(panel):
    cell = "opt = torch.optim.SGD([weight], lr=0.1)\nloss = weight.exp().sum()\nloss.backward()\nopt.step()"
    (card,) = panel.check(cell)["cards"]
    assert (card["status"], card["remarks"]) == ("clean", ["`loss` trains `weight`."])
    panel.ask(type="dismiss", card=card["id"])


@pytest.mark.parametrize(
    ("cell", "status", "message"),
    [
        ("cost = weight.detach().sum()\ncost.backward()", "failed", "`cost` has no graph"),
        (
            "sgd = torch.optim.SGD([weight], lr=0.1)\nfor _ in range(6): weight.exp(); sgd.step()",
            "noted",
            "`sgd` keeps stepping, but none of its parameters has a gradient",
        ),
    ],
)
def test_a_missing_gradient_gives_a_card_in_watch_mode(panel, cell, status, message):
    panel.ask(type="watch", on=True)
    outputs = list(panel.outputs(panel.send(cell, "watched")))
    (card,) = panel.ask(type="watch", on=False)[-1]["cards"]
    panel.ask(type="dismiss", card=card["id"])
    panel.run("import sys\nvars(sys).pop('last_value', None);")
    (finding,) = card["findings"]
    assert (card["status"], finding["message"]) == (status, message)
    assert [(line["cell"], line["line"]) for line in finding["lines"]] == [(0, 1), (0, 2)]
    assert any("To find the line at fault" in out.get("data", {}).get("text/html", "") for out in outputs)


LIFT = "def lift(x):\n    y = x.exp()\n    y += 1\n    return y"
USE = "lift(weight).sum().backward()"


def test_a_fix_outdates_the_cards_that_rest_on_its_cells_and_undo_brings_its_own_back(panel):
    panel.run(LIFT, "lift")
    panel.check("weight.exp().sum().backward()", "apart")
    panel.check(f"{USE}  # again", "twin")
    *_, card = panel.check(USE)["cards"]

    is_done, state = panel.change("apply", card)
    assert is_done
    assert [(c["stale"], c["isApplied"]) for c in state["cards"]] == [
        ("", False),
        ("A fix has been applied since the check.", False),
        ("", True),
    ]
    assert panel.change("apply", card)[0], "a second page may ask too"
    panel.check(f"{USE}  # again", "twin")
    assert [c["status"] for c in panel.check(USE)["cards"]] == ["clean"] * 3
    assert panel.state()["applied"]["card"]["id"] == card["id"]

    is_done, state = panel.change("undo", card)
    assert (is_done, state["applied"]) == (True, None)
    assert [(c["status"], c["stale"]) for c in state["cards"]] == [
        ("clean", ""),
        ("clean", "A fix has been undone since the check."),
        ("findings", ""),
    ]
    panel.dismiss_all()


def test_the_magic_that_applies_a_fix_shows_in_the_panel_too(panel):
    panel.run(LIFT, "lift")
    (card,) = panel.check(USE)["cards"]
    panel.run("%autograd_apply", "magic")
    assert panel.state()["applied"]["card"]["id"] == card["id"]
    panel.run("%autograd_apply --undo", "magic")
    assert panel.state()["applied"] is None
    panel.dismiss_all()


def test_a_fix_in_a_module_is_not_called_applied_once_the_module_is_reloaded(panel):
    panel.run(f"open('lifts.py', 'w').write({LIFT!r})\nimport importlib, lifts")
    (card,) = panel.check(f"lifts.{USE}")["cards"]
    _, state = panel.change("apply", card)
    assert [edit["title"] for edit in state["unsaved"]] == ["lifts.py"]
    assert state["applied"]["remarks"] == []
    panel.run("importlib.reload(lifts)")
    assert [panel.state()[key] for key in ("unsaved", "applied", "cards")] == [[], None, []]


def test_a_refusal_is_on_its_fix_for_as_long_as_it_holds(panel):
    panel.run(LIFT, "lift")
    (card,) = panel.check(USE)["cards"]
    panel.run(LIFT.replace("exp", "tanh"), "lift")
    is_done, state = panel.change("apply", card)
    assert not is_done
    assert "since the check" in state["cards"][0]["fixes"][0]["obstacle"]
    panel.run(LIFT, "lift")
    assert panel.state()["cards"][0]["fixes"][0]["obstacle"] == ""

    for card_id, index in [("gone", 0), (card["id"], 9), (card["id"], -1)]:
        problem, _ = panel.ask(type="apply", card=card_id, fix=index, cells=[])
        assert problem["text"].startswith("Not applied: The kernel no longer has this report")
    panel.dismiss_all()


def test_a_clean_card_is_outdated_when_its_cell_fails(panel):
    panel.run("kept = weight.exp().sum()")
    panel.check("weight.sum().backward(); assert kept", "once")
    panel.run("del kept")
    list(panel.outputs(panel.send("weight.sum().backward(); assert kept", "once")))
    assert [card["stale"] for card in panel.state()["cards"]] == ["The cell has failed since the check."]
    panel.run("import sys\nvars(sys).pop('last_value', None)\nweight.grad = None")
    panel.dismiss_all()


def test_a_cells_own_error_is_told_and_leaves_no_traceback(panel):
    (card,) = panel.check("state = None\n1 / 0")["cards"]
    assert card["status"] == "could-not-check"
    assert "ZeroDivisionError" in card["summary"]
    assert panel.value("[state.tolist(), hasattr(__import__('sys'), 'last_value')]") == [[0, 0, 0], False]


def test_an_interrupt_puts_the_notebook_back(panel):
    reply = panel.check("state = None\nos.kill(os.getpid(), signal.SIGINT)\ntime.sleep(60)")
    assert reply == {"type": "problem", "text": "Interrupted."}
    assert panel.value("state.tolist()") == [0, 0, 0]


def test_requests_that_it_does_not_know_are_ignored(panel):
    assert panel.ask(type="from-a-later-version") == panel.ask(type="check", text=3) == panel.ask() == []


def test_the_table_shows_markup_as_text(panel):
    outputs = panel.run("logs = {'<b>': weight.exp()}\n%autograd_tensors\ndel logs")
    (html,) = (output["data"]["text/html"] for output in outputs if "text/html" in output.get("data", {}))
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
