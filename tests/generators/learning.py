"""What learns from what in the last cell of a program, by plain PyTorch, and what a cut does to that."""

import builtins
import collections
import enum
import inspect
import sys
from dataclasses import dataclass

import pytest
import torch

from tests.generators.isolation import left_open
from tests.generators.plain import cached
from tests.notebooks import TOLERANCE, is_same

WATCH = "__watched__"  # `__watched__(number, value)` in a program notes the value, and returns it
NO_GRAPH = ("does not require grad", "not have been used in the graph")
SUMS = ("AddBackward", "SubBackward", "RsubBackward", "NegBackward", "SumBackward", "MeanBackward")
SCALINGS = ("MulBackward", "DivBackward")


class Effect(enum.Enum):
    """What a cut does. It gets the first that applies."""

    RAISES = "raises"
    KILLS_TERM = "kills a term"
    STARVES_OPTIMIZER = "starves an optimizer"
    STARVES_LEAF = "starves a leaf"


@dataclass(frozen=True)
class Learning:
    """A leaf is known by its position in an optimizer or in the label `observe`, which no cut moves."""

    error: str | None
    reached_last_cell: bool
    first_losses: list  # before any update
    fed: frozenset  # the leaves that got a gradient
    trained: frozenset  # those of them that then changed
    live_terms: tuple  # for each line that starts passes, and each pass: the terms that train something
    on_the_way: dict  # the watched values between a trained leaf and a loss, with their traits


def learning_of(notebook, labels):
    """The last cell is run twice, as everywhere else. Raises `Crash`."""
    return cached(_measure, notebook, labels["observe"])


def effect_of(mutant, original):
    """The `Effect` that turned one `Learning` into the other, or else the reason to discard the mutant."""
    starved = original.trained - mutant.fed
    if not mutant.reached_last_cell:
        return "fails before the checked cell"
    if mutant.error:
        reads_no_gradient = "NoneType" in mutant.error and mutant.live_terms and starved
        if not reads_no_gradient and not any(message in mutant.error for message in NO_GRAPH):
            return "fails otherwise"
    pairs = zip(mutant.first_losses, original.first_losses, strict=False)
    if not all(is_same(*pair, TOLERANCE) for pair in pairs):
        return "changes the forward values"
    if mutant.error:
        return Effect.RAISES
    if _lost_a_term(mutant.live_terms, original.live_terms):
        return Effect.KILLS_TERM
    if {owner for owner, _ in starved} - {owner for owner, _ in mutant.fed} - {"observe"}:
        return Effect.STARVES_OPTIMIZER
    return Effect.STARVES_LEAF if starved else "everything still learns"


def _lost_a_term(after, before):
    """Only a term that is lost for good counts. Once the values differ, so may the number of passes."""
    return len(after) == len(before) and any(
        max(new) < max(old[: len(new)]) and all(a <= b for a, b in zip(new, old, strict=False))
        for new, old in zip(after, before, strict=True)
    )


def _measure(notebook, observe):
    session, recorder = left_open(notebook), _Recorder()
    *earlier, last = notebook.cells
    error, reached, observed = None, False, []
    with pytest.MonkeyPatch.context() as patch:
        recorder.install(patch)
        try:
            session.run(*earlier)
            reached = recorder.is_on = True
            session.run(last, last)
        except Exception as raised:
            error = f"{type(raised).__name__}: {raised}"
    try:
        observed = list(session[observe])
    except Exception:
        if not error:
            raise
    return recorder.learning(error, reached, observed)


class _Recorder:
    def __init__(self):
        self.is_on = False
        self.first_losses, self.has_learnt = [], False
        self.optimizers = []
        self.fed = {}  # by id: the leaf, and its value before its first gradient
        self.passes = collections.defaultdict(list)  # by calling line: the leaves of each term of each pass
        self.traits = {}  # by number: what was true of the value every time
        self.sources = collections.defaultdict(set)  # by number: the leaves behind it in some pass
        self.watched_leaves = {}  # by id: the leaf, and its numbers

    def install(self, patch):
        construct = torch.optim.Optimizer.__init__

        def constructing(optimizer, *arguments, **options):
            construct(optimizer, *arguments, **options)
            self.optimizers.append(optimizer)

        patch.setattr(torch.optim.Optimizer, "__init__", constructing)
        patch.setattr(builtins, WATCH, self.watch, raising=False)
        for name in ("backward", "grad"):
            patch.setattr(torch.autograd, name, self.recording(getattr(torch.autograd, name)))

    def watch(self, number, value):
        traits = _traits_of(value)
        self.traits[number] = self.traits.get(number, traits) & traits
        if traits and value.requires_grad and torch.is_grad_enabled():
            if value.grad_fn:
                value.grad_fn.metadata.setdefault(WATCH, set()).add(number)
            else:
                self.watched_leaves.setdefault(id(value), (value, set()))[1].add(number)
        return value

    def recording(self, run):
        signature = inspect.signature(run)

        def recorded(*arguments, **options):
            call = signature.bind(*arguments, **options)
            if self.is_on:
                inputs = call.arguments.get("inputs")
                if inspect.isgenerator(inputs):
                    inputs = call.arguments["inputs"] = list(inputs)
                self.note(_listed(call.args[0]), None if inputs is None else set(map(id, _listed(inputs))))
            return run(*call.args, **call.kwargs)

        return recorded

    def note(self, losses, inputs):
        self.has_learnt = self.has_learnt or bool(self.trained())
        if not self.has_learnt:
            self.first_losses.append([torch.tensor(loss.tolist(), dtype=torch.float64) for loss in losses])
        roots = [loss.grad_fn for loss in losses if loss.grad_fn]
        behind = _leaves_behind(roots)
        for node, leaves in behind.items():
            numbers = node.metadata.get(WATCH, ())
            if (leaf := getattr(node, "variable", None)) is not None:
                _, numbers = self.watched_leaves.get(id(leaf), (leaf, ()))
                if id(leaf) not in self.fed and (inputs is None or id(leaf) in inputs):
                    self.fed[id(leaf)] = leaf, leaf.detach().clone()
            for number in numbers:
                self.sources[number] |= leaves
        terms = [behind[term] if inputs is None else behind[term] & inputs for term in _terms(roots)]
        self.passes[_calling_line()].append(terms)

    def trained(self):
        return {key for key, (leaf, before) in self.fed.items() if not torch.equal(leaf, before)}

    def learning(self, error, reached, observed):
        positions = {("observe", index): id(leaf) for index, leaf in enumerate(observed)}
        for number, optimizer in enumerate(self.optimizers):
            held = (leaf for group in optimizer.param_groups for leaf in group["params"])
            positions |= {(number, index): id(leaf) for index, leaf in enumerate(held)}
        trained = self.trained()
        return Learning(
            error,
            reached,
            self.first_losses,
            frozenset(position for position, key in positions.items() if key in self.fed),
            frozenset(position for position, key in positions.items() if key in trained),
            tuple(
                tuple(sum(bool(leaves & trained) for leaves in terms) for terms in passes)
                for passes in self.passes.values()
            ),
            {number: self.traits[number] for number, leaves in self.sources.items() if leaves & trained},
        )


def _traits_of(value):
    if not isinstance(value, torch.Tensor):
        return frozenset()
    traits = {
        "tensor": True,
        "scalar": value.numel() == 1,
        "vector": value.dim() == 1,
        "leaf": value.is_leaf,
    }
    return frozenset(trait for trait, holds in traits.items() if holds)


def _listed(tensors):
    if isinstance(tensors, dict):
        return list(tensors.values())
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def _calling_line():
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "torch._tensor"):
        frame = frame.f_back
    return frame.f_code.co_name, frame.f_lineno  # not the file, which differs between runs of a cell


def _earlier(node):
    return [earlier for earlier, _ in node.next_functions if earlier is not None]


def _leaves_behind(roots):
    """For each node of the graph, the ids of the leaves that it reaches."""
    behind, pending = {}, list(roots)
    while pending:
        node = pending[-1]
        earlier = _earlier(node)
        if unknown := [each for each in earlier if each not in behind]:
            pending += unknown
            continue
        own = [id(node.variable)] if hasattr(node, "variable") else []
        behind[pending.pop()] = frozenset(own).union(*(behind[each] for each in earlier))
    return behind


def _terms(roots):
    """The nodes that the loss is a weighted sum of."""
    terms, seen, pending = [], set(), list(roots)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if node.name().startswith((*SUMS, "StackBackward")) or _is_weighting(node):
                pending += _earlier(node)
            else:
                terms.append(node)
    return terms


def _is_weighting(node):
    """A scalar times or over a constant. A product of arrays belongs to the model, not to the sum."""
    if not node.name().startswith(SCALINGS) or len(_earlier(node)) > 1 or node._input_metadata[0].shape:
        return False
    return node.name().startswith("Mul") or node.next_functions[0][0] is not None
