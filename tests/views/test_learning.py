"""A clean report says what learns from what, and claims no more than its routes show."""

from dataclasses import replace

import pytest

from autograd_magic.report import Report
from autograd_magic.schema import Route
from autograd_magic.views.html import render_html
from autograd_magic.views.learning import what_learns
from autograd_magic.views.text import WIDTH, render_text
from tests.shells import LINEAR_MODEL
from tests.views import reports


def route(term, *parameters, stepped=True, made_at=reports.LOSS):
    return Route(reports.BACKWARD, made_at, term, parameters, (), parameters if stepped else ())


@pytest.mark.parametrize(
    ("routes", "words"),
    [
        ([route("d_loss", "D"), route("g_loss", "G")], "`d_loss` trains `D`. `g_loss` trains `G`."),
        ([route("fit", "net"), route("decay", "net")], "`fit` and `decay` train `net`."),
        ([route("loss", "net.a"), route("loss", "net.a", "net.b")], "`loss` trains `net.a` and `net.b`."),
        ([route("loss", "net.a", "network"), route("loss", "net")], "`loss` trains `net` and `network`."),
        ([route("loss", "a.bias", "a.weight", "b.weight")], "`loss` trains `a` and `b.weight`."),
        (
            [route("loss", "image", stepped=False), route("loss", "net")],
            "`loss` trains `net`. `loss` sends gradients to `image`.",
        ),
        ([route("net(x).sum().backward()", "net")], "`net(x).sum()` trains `net`."),
        ([route("x + " * 20 + "x", "net")], "The loss at In [4], line 4 trains `net`."),
        ([route("an earlier term", "net", made_at=None)], "An earlier term trains `net`."),
        ([route(f"t{i}", "net") for i in range(9)], "`t0`, `t1` and 7 more terms train `net`."),
        (
            [route(f"t{i}", f"w{i}") for i in range(9)],
            "`t0` trains `w0`. `t1` trains `w1`. The report's `routes` has 7 more terms.",
        ),
        ([route("(guess - target).pow(2).mean()", "net")], "`loss` trains `net`."),
        ([route("loss")], ""),
    ],
)
def test_wording(routes, words):
    assert what_learns(replace(reports.CLEAN, routes=tuple(routes))) == words


def test_a_caution_is_not_folded_away_with_the_other_notes():
    report = replace(reports.CLEAN, notes=("A loop was cut.", "It is frozen."), cautions=("It is frozen.",))
    summary, rest = render_html(report).split("</summary>", 1)
    assert "It is frozen." in summary and "A loop was cut." in rest


def test_many_routes_take_two_lines():
    routes = tuple(route(f"term{i}", *(f"net.layer{j}" for j in range(i + 1))) for i in range(24))
    assert 0 < len(what_learns(replace(reports.CLEAN, routes=routes))) <= 2 * WIDTH


@pytest.mark.parametrize("report", [reports.FAULTY, reports.PARTIAL])
def test_only_a_clean_report_says_it(report):
    report = replace(report, routes=reports.CLEAN.routes)
    assert "gauge.head" not in render_text(report) + render_html(report)


def test_a_stored_report_without_routes_shows_as_before():
    stored = reports.CLEAN.to_dict()
    del stored["routes"]
    report = Report.from_dict(stored)
    lines = render_text(reports.CLEAN).splitlines()
    assert lines.pop(1) == "  loss trains gauge.head and gauge.rnn."
    assert render_text(report).splitlines() == lines
    assert f"{report.summary}</summary>" in render_html(report).replace("\n", "")


@pytest.mark.parametrize(
    ("update", "verb"),
    [
        ("opt.step()", "trains model"),
        ("for p in model.parameters(): p.data -= 0.1 * p.grad", "trains model"),
        ("opt.step() if loss < 0 else None", "sends gradients to model"),
    ],
)
def test_a_real_check(session, capsys, update, verb):
    cell = f"opt.zero_grad()\nloss = (model(x) - y).square().mean()\nloss.backward()\n{update}"
    assert session.check(LINEAR_MODEL, cell).status == "clean"
    assert f"\n  loss {verb}.\n" in capsys.readouterr().out
