"""What learns from what, in a line or two, from a clean report's routes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from autograd_magic.schema import Contents, Route
from autograd_magic.views.wording import count, series, some_names

_MOST_SENTENCES = 3
_MOST_TERMS = 3  # in one sentence
_LONGEST_TERM = 40
_NAME = re.compile(r"[\w.]+")
_ASSIGNED = re.compile(r"([\w.]+) *[-+]?=(?!=)")
_BACKWARD_CALL = re.compile(r"\.backward\([^()]*\)$")


def what_learns(report: Contents) -> str:
    """Sentences on which terms train what, for a clean report. "Trains" means an update was seen."""
    if report.status != "clean":
        return ""
    reached: dict[tuple[bool, str], list[str]] = {}
    for route in sorted(report.routes, key=lambda route: not route.trained):
        if route.parameters:
            reached.setdefault((bool(route.trained), _term(route)), []).extend(
                route.trained or route.parameters
            )
    everything = [trainable.name for trainable in report.trainables]
    alike: dict[tuple[bool, tuple[str, ...]], list[str]] = {}
    for (is_updated, term), parameters in reached.items():
        alike.setdefault((is_updated, _groups(parameters, everything)), []).append(term)

    rows = list(alike.items())
    shown = rows if len(rows) <= _MOST_SENTENCES else rows[: _MOST_SENTENCES - 1]
    sentences = [_sentence(terms, groups, is_updated) for (is_updated, groups), terms in shown]
    if left_out := sum(len(terms) for _, terms in rows[len(shown) :]):
        sentences.append(f"The report's `routes` has {count(left_out, 'more term')}.")
    return " ".join(sentences)


def _term(route: Route) -> str:
    """Its name, or that of the sum that it is written in, or its line where it has no short one."""
    name = _BACKWARD_CALL.sub("", route.term)
    if route.made_at is None:
        return route.term  # in words
    assigned = _ASSIGNED.match(route.made_at.text)
    if assigned and name in route.made_at.text and not _NAME.fullmatch(name):
        name = assigned[1]
    is_short = len(name) <= _LONGEST_TERM and "`" not in name
    return f"`{name}`" if is_short else f"the loss at {route.made_at}"


def variable_of(name: str) -> str:
    return re.split(r"[.[]", name)[0]


def _groups(parameters: Sequence[str], everything: Sequence[str]) -> tuple[str, ...]:
    """The fewest names for these: a layer for its weight and bias, a model for all its many parts."""
    layers = (name.removesuffix(".weight") for name in parameters if name.endswith(".weight"))
    names = {*parameters, *(layer for layer in layers if f"{layer}.bias" in parameters)}
    for model in set(map(variable_of, everything)):
        parts = {name for name in everything if variable_of(name) == model}
        is_pair = len(parts) == 2 and not any(name.endswith("]") for name in parts)
        if len(parts) > 1 and not is_pair and parts <= names:
            names.add(model)
    prefixes = tuple(name + separator for name in names for separator in ".[")
    return tuple(sorted(name for name in names if not name.startswith(prefixes)))


def _sentence(terms: Sequence[str], groups: Sequence[str], is_updated: bool) -> str:
    ending = "s" if len(terms) == 1 else ""
    if len(terms) > _MOST_TERMS:
        terms = [*terms[: _MOST_TERMS - 1], count(len(terms) - _MOST_TERMS + 1, "more term")]
    verb = f"train{ending}" if is_updated else f"send{ending} gradients to"
    sentence = f"{series(terms)} {verb} {some_names(groups)}."
    return sentence[0].upper() + sentence[1:]
