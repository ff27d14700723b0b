"""What a trace is made of. No record holds a tensor or a graph node."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from autograd_magic.program.names import Callers
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source, Statement
from autograd_magic.program.syntax import ArmKey
from autograd_magic.schema import Place
from autograd_magic.trace import paths
from autograd_magic.trace.flow import Flow
from autograd_magic.trace.lineage import Lineage
from autograd_magic.trace.paths import Path

Scope = Statement | None  # a `def`, or None for the notebook's globals
Fingerprint = tuple[float, float]  # a tensor's norm and a fixed projection of it
ShortcutKey = tuple[int, str, int]  # run, id of the loop, how often it had been entered
ReadingKind = Literal["loss", "gradient", "update", "state"]
# Errors that come of a tensor's having a graph, or of its having none.
Symptom = Literal["no-graph", "non-leaf", "no-gradient", "leaf-written"]


class Turn(NamedTuple):
    """One iteration of one execution of a loop."""

    loop: Statement
    execution: int
    iteration: int


@dataclass(frozen=True)
class Moment:
    """Where the user's code stood."""

    run: int
    calls: tuple[Statement, ...]  # outermost first
    turns: tuple[Turn, ...]  # outermost first

    @cached_property
    def places(self) -> tuple[Place, ...]:
        """Its calls, as every edit of the program knows them."""
        return tuple(call.place for call in self.calls)

    def same_iteration(self, other: Moment) -> bool:
        """Has no loop around both moved on?"""
        shared = ((a, b) for a, b in zip(self.turns, other.turns, strict=False) if a.loop is b.loop)
        return self.run == other.run and all(a == b for a, b in shared)


@dataclass(eq=False)
class Leaf:
    """A tensor that receives gradients."""

    name: str | None = None
    written: bool = False  # its value or version changed during the trace
    optimized: bool = False  # an optimizer that stepped holds it
    fed: bool = False  # and one of its steps found a gradient that is not zero
    is_never_cleared: bool = False  # each of its first steps found the gradient of the one before still there
    is_parameter: bool = False


@dataclass(frozen=True, eq=False)
class Binding:
    """A tensor, and one name that it went by."""

    path: Path
    scope: Scope
    shape: tuple[int, ...]
    dtype: str
    device: str
    version: int
    storage: int
    node: int | None  # birth of its `grad_fn`
    leaf: Leaf | None
    retains_grad: bool = False
    value: Fingerprint | None = None  # at the end of a run that is to be compared
    serial: int = -1  # the same for the same tensor throughout a trace, which `id` is not

    @cached_property
    def name(self) -> str:
        return paths.text_of(self.path)

    @cached_property
    def pattern(self) -> str:
        return paths.pattern_of(self.path)

    @property
    def keys(self) -> list[str]:
        return paths.keys_in(self.path)

    @property
    def identity(self) -> int:
        return self.path[-1].object_id


@dataclass(frozen=True)
class Tally:
    """The size of one holder's graphs in one scan."""

    streak: int  # stays the same from scan to scan for as long as nothing is let go
    nodes: int
    newest: int  # birth of the newest tensor's node
    spent: bool
    has_layers: bool  # it holds a model's activations, not just arithmetic on parameters
    includes: frozenset[str]  # holders whose graphs are part of this one
    added_bytes: int = 0  # that each iteration adds to it, as `costs` weighs them; 0 if unknown
    is_recurrent: bool = False  # throughout the streak, a layer computed each gain from the one before


@dataclass(frozen=True, eq=False)
class Scan:
    """Every tensor that the user's variables held at one moment."""

    occasion: Literal["start", "pass", "loop", "end"]
    moment: Moment
    passes: int  # how many came before it
    updates: int
    bindings: tuple[Binding, ...]
    locals: Mapping[Statement, Mapping[int, str]]  # for each running function, names by object id
    tallies: Mapping[str, Tally]
    nodes: int
    saved_bytes: int
    complete: bool
    latest_birth: int = -1  # of the nodes behind the tensors, at the start

    @cached_property
    def by_node(self) -> dict[int, list[Binding]]:
        found: dict[int, list[Binding]] = {}
        for binding in self.bindings:
            if binding.node is not None:
                found.setdefault(binding.node, []).append(binding)
        return found

    @cached_property
    def optimizer_keys(self) -> set[str]:
        """The names on the way to an optimizer that say so: `opt`, or `optimizers` for a list of them."""
        ends = (
            (binding.path, end)
            for binding in self.bindings
            if binding.leaf
            for end in range(1, len(binding.path))
        )
        return {paths.keys_in(path[:end])[-1] for path, end in ends if path[end].key == "param_groups"}

    @cached_property
    def by_name(self) -> dict[str, Binding]:
        return {binding.name: binding for binding in reversed(self.bindings)}


@dataclass(eq=False)
class Operation:
    """A node of a graph, as one backward pass found it."""

    birth: int
    name: str
    made: Moment | None  # None if it is older than the trace
    inputs: list[Operation] = field(default_factory=list)
    leaves: list[Leaf] = field(default_factory=list)
    last_pass: Pass | None = None  # the one that executed it before
    freed: bool = False  # it needs what it saved, and that is gone
    stale: bool = False  # a leaf beneath it has changed since `last_pass`
    modified_storage: int | None = None  # of a saved tensor that was written since
    write: Write | None = None
    saved_gradient: bool = False  # that tensor is the memory of a leaf's `.grad`


class Layer(NamedTuple):
    """A module, as a part of the outermost one that was running."""

    network: int  # id of that one
    name: str  # as `named_modules` gives it
    class_name: str


@dataclass(frozen=True)
class Write:
    """An in-place write."""

    moment: Moment
    by_optimizer: bool
    layer: Layer | None = None  # the innermost that was running


@dataclass(eq=False)
class Fate:
    """What became of the gradients of one pass."""

    given: frozenset[Leaf]  # one that is not zero
    stepped: set[Leaf] = field(default_factory=set)
    wiped: dict[Leaf, Statement | None] = field(default_factory=dict)  # by which line, in a lineage's trace


@dataclass(eq=False)
class Pass:
    """One call of `backward` or `grad`. Only the first few at each line are recorded in detail."""

    index: int
    moment: Moment
    iteration: int  # how often this line has run backward in this run, counting this time
    clock: int
    is_grad: bool
    retains: bool
    creates_graph: bool
    updates: int  # how many came before it
    nodes: int = 0
    oldest: int = 0  # birth of the oldest node that it was the first to execute
    outer: Pass | None = None  # the pass that started it, as a reentrant checkpoint does
    follows: Pass | None = None  # a pass whose nodes it executed again
    scan: Scan | None = None
    leaves: frozenset[Leaf] | None = None
    operations: list[Operation] | None = None  # the roots first
    fate: Fate | None = None
    root_count: int = 1
    position: int = 0  # of its loop, where that has skipped ahead
    # Those that first ran since its line's last pass, if any ran amid its graph: they may add a term.
    new_lines: frozenset[Statement] = frozenset()

    @property
    def statement(self) -> Statement:
        return self.moment.calls[-1]

    def shares_forward_pass(self, other: Pass, made: Moment | None) -> bool:
        """Are both in one iteration, and was a node from that moment made in it too?"""
        turns = [a for a, b in zip(self.moment.turns, other.moment.turns, strict=False) if a == b]
        return self.same_iteration(other) and list(made.turns[: len(turns)] if made else ()) == turns

    def same_iteration(self, other: Pass) -> bool:
        """A line that runs backward again is in a loop, even if that loop is a library's."""
        if self is not other and (self.outer or self) is (other.outer or other):
            return True
        return self.moment.calls != other.moment.calls and self.moment.same_iteration(other.moment)


@dataclass(frozen=True)
class Update:
    """One `step()` of an optimizer."""

    moment: Moment
    passes: int  # how many came before it
    leaves: frozenset[Leaf]
    optimizer: int  # its id


@dataclass(frozen=True)
class Reading:
    """The numbers of one loss, gradient, update or final state, to compare with another run's."""

    kind: ReadingKind
    passes: int  # that had begun
    shortcuts: int  # that came before it
    is_derivative: bool  # it is of a call of `grad`
    values: Mapping[Hashable, Fingerprint]  # by name or position
    leaves: dict[Hashable, Leaf] = field(default_factory=dict)  # at the positions of an update


@dataclass(frozen=True)
class BackwardFault:
    """A pass that raised a graph error, or silently ran a stale graph."""

    at: Pass
    raised: Literal["second-backward", "modified"] | None


@dataclass(frozen=True)
class ViewFault:
    """A forward pass that torch stopped because a view or its base was written in place."""

    moment: Moment
    write: Write | None


@dataclass(frozen=True)
class Shortcut:
    """A loop that was stopped early, or that skipped ahead."""

    key: ShortcutKey
    statement: Statement  # the loop, or the statement whose call loops
    iterations: int
    length: int | None
    updates: int | None  # real ones that it had made; None if it does not train
    passes: int  # how many of the trace came before it
    functions: tuple[Statement, ...] = ()  # that it had entered
    skipped: int = 0  # iterations that it passed over, to go on after them
    counts_on: bool = False  # the program's counters were moved as if the iterations left out had run
    passed: tuple[Statement, ...] = ()  # lines whose condition changes in the iterations left out

    @property
    def is_of_library(self) -> bool:
        """Did it stop a call whose loop no probe reaches?"""
        return self.key[2] == 0

    @property
    def lines(self) -> list[Statement]:
        """Those that the iterations left out might have run."""
        return [line for part in (self.statement, *self.functions) for line in part.inner]

    @property
    def mark(self) -> tuple[ShortcutKey, int, int]:
        """The same for the same shortcut in another trace."""
        return self.key, self.iterations, self.skipped


@dataclass(frozen=True)
class Failure:
    """An error that is not about graphs."""

    run: int
    error: BaseException
    statement: Statement | None
    is_numpy_refusal: bool = False  # of a tensor that requires grad; the last scan was made there
    symptom: Symptom | None = None  # with a last scan too


@dataclass(eq=False)
class Trace:
    """All that one trial recorded."""

    program: Program
    runs: int = 0  # that were started
    passes: list[Pass] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    scans: list[Scan] = field(default_factory=list)
    fault: BackwardFault | ViewFault | None = None
    later_error: Pass | None = None  # raised a graph error after a silent fault
    has_gaps: bool = False  # some passes were not walked
    failure: Failure | None = None
    shortcuts: list[Shortcut] = field(default_factory=list)
    executed: set[Statement] = field(default_factory=set)
    entered: set[Statement] = field(default_factory=set)  # functions
    taken: set[tuple[int, ArmKey]] = field(default_factory=set)  # parts of expressions, by statement's serial
    callers: Callers = field(default_factory=dict)
    amid_graphs: set[Statement] = field(default_factory=set)  # ran while a graph was waiting for its pass
    # For each condition on moving numbers: would it have stayed as it was in the iterations left out?
    settled: dict[ast.expr, bool] = field(default_factory=dict)
    unrun: list[Statement] = field(default_factory=list)  # by our doing, and able to hide a fault
    ran_once: list[Statement] = field(default_factory=list)  # too seldom to show what they carry
    abandoned: list[tuple[Statement, ...]] = field(default_factory=list)  # calls that we broke off
    excused: list[Failure] = field(default_factory=list)  # errors after a shortcut that were passed over
    swallowed: list[Statement] = field(default_factory=list)  # each `try` that caught what may be our error
    refused_writes: list[BaseException] = field(default_factory=list)  # errors that the cell caught
    skipped: list[Statement] = field(default_factory=list)  # shell lines and magics
    births: dict[int, Moment] = field(default_factory=dict)  # of the nodes that scans met
    imported: tuple[Source, ...] = ()  # the user's modules that the cell was the first to import
    output: str = ""
    flow: Flow = field(default_factory=Flow)  # empty unless it was asked for
    readings: list[Reading] = field(default_factory=list)  # likewise
    lineage: Lineage = field(default_factory=Lineage)  # likewise
    closer: Trace | None = None  # its first iterations again, with their lineage, if it may not be learning
    rounding: float = 0.0  # epsilon of the lowest precision in its graphs, where readings are taken
    thorough_passes: frozenset[int] = frozenset()  # at which every container was searched
    set_up_seconds: float = 0.0  # that its runs took before they began to train
    transformed_passes: int = 0  # inside `torch.func`, which are not among `passes`
    is_whole: bool = False  # each run got to its end

    @property
    def needed_freed_graph(self) -> bool:
        return isinstance(self.fault, BackwardFault) and self.fault.raised == "second-backward"

    @property
    def start(self) -> Scan:
        return self.scans[0]
