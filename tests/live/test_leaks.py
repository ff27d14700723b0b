"""Graphs that pile up within one cell are noted, once. Those that are gathered for a purpose are not."""

import textwrap

import pytest

from autograd_magic.live import passes
from autograd_magic.torch_api import graph
from tests.shells import tidy

LOSS = "loss = model(x).square().mean()"
STEP = f"opt.zero_grad()\n{LOSS}\nloss.backward()\nopt.step()"
BY_HAND = "with torch.no_grad():\n    for p in model.parameters():\n        p -= 0.1 * p.grad"
OTHER = "other = torch.ones(1, requires_grad=True)"


def loop(count, *lines):
    return f"for step in range({count}):\n" + textwrap.indent("\n".join(lines), "    ")


def cell(*parts):
    return "\n".join(parts)


def leaking(count):
    return cell("total = 0", loop(count, STEP, "total += loss"))


@pytest.mark.parametrize(
    ("text", "name", "line"),
    [
        (leaking(5), "total", "total += loss"),
        (cell(leaking(9), "mean = total / 9", "total /= 9"), "total", "total += loss"),
        (loop(3, leaking(9)), "total", "total += loss"),
        (cell("total = 0", loop(9, LOSS, "total += loss", "loss.backward()")), "total", "total += loss"),
        (cell("total = 0", loop(9, LOSS, "loss.backward()", BY_HAND, "total += loss")), "total", "total +="),
        (cell("ema = 0", loop(9, STEP, "ema = 0.1 * loss + 0.9 * ema")), "ema", "ema = 0.1"),
        (cell("losses = []", loop(9, STEP, "losses.append(loss)")), "losses", "losses.append"),
        (cell("by_step = {}", loop(9, STEP, "by_step[step] = loss")), "by_step", "by_step[step]"),
        (
            cell("logs = {'loss': []}", loop(9, LOSS, "logs['loss'].append(loss)", "loss.backward()")),
            "logs['loss']",
            "logs['loss'].append",
        ),
        (
            cell("total = 0", loop(5, loop(40, LOSS, "loss.backward()", "total += loss"), "opt.step()")),
            "total",
            "total += loss",
        ),
        (cell(leaking(9), loop(100, STEP)), "total", "total += loss"),
        (
            cell("def fit():", textwrap.indent(cell(leaking(9), "return total"), "    "), "last = fit()"),
            "last",
            "last = fit()",
        ),
        (cell("kept = []", loop(9, STEP, "kept.append(model(x))")), "kept", "kept.append"),
        (loop(3, STEP, "score = 0", loop(9, "score += model(x).sum()")), "score", "score +="),
    ],
    ids=[
        *("sum", "and its mean", "each epoch", "before the pass", "by hand", "average", "list", "dict"),
        *("log", "across updates", "then more training", "returned", "predictions", "validation"),
    ],
)
def test_a_leak_is_noted_once(watched, notes, text, name, line):
    watched.run(text)
    (note,) = notes
    assert (note.severity, note.tensors) == ("warning", (name,))
    assert note.annotations[0].place.text.startswith(line)
    watched.run(text, text + "\n# edited")
    assert notes == [note]


@pytest.mark.parametrize("store", ["total += loss", "losses.append(loss)"])
def test_a_long_leak_takes_no_more_work_than_a_short_one(watched, notes, monkeypatch, store):
    monkeypatch.setattr(passes, "MOST_CLOCKS", 100)
    edges, visited = graph.edges, []
    monkeypatch.setattr(graph, "edges", lambda node: visited.append(None) or edges(node))
    work = []
    for steps in (50, 2000):
        watched.run("%autograd_watch off", "%autograd_watch on", "total, losses = 0, []")
        visited.clear()
        watched.run(loop(steps, "loss = model[2].bias.exp()", "loss.backward()", store))
        work.append(len(visited))
    assert len(notes) == 2
    assert work[0] == work[1] < 100


@pytest.mark.parametrize("ending", ["raise KeyboardInterrupt", "raise MemoryError"])
def test_a_leak_that_ends_its_cell(watched, notes, ending):
    watched.error_of(cell(leaking(9), ending))
    assert [note.tensors for note in notes] == [("total",)]


def test_the_same_name_at_another_line_is_another_leak(watched, notes):
    watched.run(leaking(9), cell("total = 0", loop(9, STEP, "total = total + loss")))
    assert len(notes) == 2


INNER_PASS = "(other * other).sum().backward()"
GATHER = loop(9, INNER_PASS, "total = total + model(x).square().mean()")
MICRO_BATCHES = cell("total = 0", loop(9, LOSS, "loss.backward()", "total += loss"))
CORRECT = {
    "detached": [cell("total = 0", loop(9, STEP, "total += loss.detach()"))],
    "ignored": [cell(leaking(9) + "  # autograd: ignore[graph-leak]", "mean = total / 9")],
    "sent backward": [loop(4, "total = 0", loop(9, LOSS, "total += loss"), "total.backward()", "opt.step()")],
    "sent backward in the next cell": [cell("total = 0", loop(9, LOSS, "total += loss")), "total.backward()"],
    "gathered between passes": [cell(OTHER, "total = 0", GATHER, "(total / 9).backward()")],
    "gathered between passes, then averaged": [
        cell(OTHER, "total = 0", GATHER, "total.backward()", "mean = total / 9")
    ],
    "gathered between passes, for the next cell": [cell(OTHER, "total = 0", GATHER), "total.backward()"],
    "gathered between passes of one helper": [
        "def descend(value):\n    value.backward()",
        cell(OTHER, "total = 0", GATHER.replace(INNER_PASS, "descend(other * other)"), "descend(total)"),
    ],
    "unrolled updates": [
        tidy("""
            fast = model[2].bias
            for _ in range(9):
                (slope,) = torch.autograd.grad(fast.exp().sum(), fast, create_graph=True)
                last, fast = fast, fast - 0.1 * slope
            last.exp().sum().backward()
        """)
    ],
    "a list that is stacked": [
        cell(OTHER, "terms = []", loop(9, INNER_PASS, "terms.append(model(x).exp())")),
        "torch.stack(terms).sum().backward()",
    ],
    "accumulation": [loop(4, "opt.zero_grad()", MICRO_BATCHES, "opt.step()")],
    "accumulation by hand": [loop(4, "model.zero_grad()", MICRO_BATCHES, BY_HAND)],
    "emptied each epoch": [loop(3, "losses = []", loop(9, STEP, "losses.append(loss)"))],
    "trimmed": [cell("last = []", loop(20, STEP, "last.append(loss)", "del last[:-10]"))],
    "a ring": [cell("last = [None] * 10", loop(20, STEP, "last[step % 10] = loss"))],
    "a deque": ["from collections import deque\nlast = deque(maxlen=9)", loop(20, STEP, "last.append(loss)")],
    "a few results": [cell("results = []", loop(5, loop(3, STEP), "results.append(loss)"))],
    "a penalty that is shown": [
        loop(4, STEP, "size = sum(row.norm() for p in model.parameters() for row in p)")
    ],
    "a rollout that awaits its update": [
        tidy("""
            terms = []
            for step in range(49):
                terms.append(model(x).sum())
                if step % 10 == 9:
                    torch.stack(terms).sum().backward()
                    opt.step()
                    terms = []
        """)
    ],
    "a sum after training": [cell(loop(4, STEP), "total = 0", loop(9, LOSS, "total += loss"))],
    "a dry run": ["%%autograd_check --diagnose-only\n" + leaking(9)],
}


@pytest.mark.parametrize("cells", CORRECT.values(), ids=CORRECT)
def test_no_note(watched, notes, cells):
    watched.run(*cells, *cells)
    assert notes == []
