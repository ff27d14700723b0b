"""What the probes call. Notes autograd's clock at each statement, to place any node later."""

from __future__ import annotations

import bisect
import gc
import itertools
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from threading import get_ident
from time import perf_counter
from types import FrameType, GeneratorType
from typing import Any

from autograd_magic.program.ipython_syntax import shell_call
from autograd_magic.program.source import Source, Statement
from autograd_magic.program.syntax import ArmKey
from autograd_magic.torch_api.graph import clock
from autograd_magic.torch_api.numbering import advance_clock
from autograd_magic.trace import iterators
from autograd_magic.trace.counts import Counts
from autograd_magic.trace.loop import Link, Loop, StopCall
from autograd_magic.trace.records import Moment, Turn
from autograd_magic.trace.shared_clock import SharedClock

WATCHED_EXECUTIONS = 16  # of any loop, in each run

# Magics whose effects the sandbox can undo.
_HARMLESS_MAGICS = frozenset({"time", "prun", "run", "env", "set_env", "pwd", "cd"})


class Timeline:
    """Follows the thread that made it, until it is closed. Elsewhere the probes do nothing."""

    def __init__(self, may_continue: Callable[[Loop], bool], allow_shell: bool) -> None:
        self.run = 0
        self.passes_in_run = 0  # on any thread
        self.deadline = math.inf
        self.time: Callable[[], float] = perf_counter
        self.statements: dict[int, Statement] = {}
        self.executed: set[int] = set()
        self.last_clocks: dict[int, int] = {}  # at the start of each statement's last execution
        self.calls: set[tuple[int, int | None]] = set()  # each function, with a statement that entered it
        self.stamp = 0  # moves on at each loop and each pass
        self.entered: dict[int, int] = {}  # the stamp of each function's last call
        self.taken: set[tuple[int, ArmKey]] = set()
        self.on_caught: Callable[[Statement, BaseException], None] | None = None
        self.passes_over: Callable[[Exception], bool] | None = None
        self.skipped: list[Statement] = []
        self.loops: list[Loop] = []
        self.counts = Counts(self.statements, self.loops)
        self.operand, self.increment = self.counts.operand, self.counts.increment
        self.link: Link = (None, None)
        self.started = self._noted = clock()
        self.clock = clock  # autograd's own, which is quickest, until another thread joins in
        self.threads = SharedClock(self._share_clock)
        self._may_continue = may_continue
        self._allow_shell = allow_shell
        self._thread: int | None = get_ident()
        self._context: Link | None = None
        self._uncounted: Link = ()  # the context of a loop whose iterations are not told apart
        self._returns: list[tuple[Link, Link | None, bool]] = []
        self._generated: Link | None = None
        self._consumer: Link | None = None
        self._executions: Counter[int] = Counter()
        self._drawn_executions: Counter[int] = Counter()
        self._passes = 0
        self._trainers: set[int] = set()  # statements that were running during a backward pass
        self._plain_lengths: dict[Statement, int] = {}
        self._births: list[int] = []
        self._links: list[Link] = []
        self._run_starts: list[int] = []
        self._raised: tuple[BaseException | None, Link] = None, self.link

    def __reduce__(self) -> tuple[Any, ...]:
        # A function that is pickled by value, for a worker process, takes its probes along.
        return _closed_timeline, ()

    def _share_clock(self) -> None:
        self.clock, self._uncounted = self.threads.read, ()

    def register(self, source: Source) -> None:
        self.statements.update((statement.serial, statement) for statement in source.statements)

    def start_after(self, birth: int) -> None:
        """Move the clock past this birth, which another thread may have given to an earlier cell's node."""
        if birth >= clock():
            advance_clock(birth + 1)
            self.started = self._noted = clock()

    def begin_run(self) -> None:
        self.run += 1
        self.passes_in_run = 0
        self._executions.clear()
        self._drawn_executions.clear()
        self._run_starts.append(self.clock())

    def close(self) -> None:
        self._thread = self.counts.thread = self.on_caught = self.passes_over = None
        self._raised = None, self.link
        self._may_continue = lambda loop: True
        self.threads = SharedClock(lambda: None)  # a cycle would keep every link until a full collection

    @property
    def on_thread(self) -> bool:
        return get_ident() == self._thread

    @property
    def coverage(self) -> int:
        """Grows whenever a line, or an arm of an expression, runs for the first time."""
        return len(self.executed) + len(self.taken)

    def at(self, serial: int) -> None:
        link = self.link
        if link[1] is self._uncounted and link[0] == serial:
            return  # a loop of one statement, which is where it was
        self.executed.add(serial)
        if get_ident() == self._thread:
            now = self.last_clocks[serial] = self.clock()
            if now != self._noted:  # `_note`, inlined: this runs for every statement
                self._births.append(self._noted)
                self._links.append(link)
                self._noted = now
            self.link = (serial, self._context)

    def at_in_generator(self, serial: int) -> None:
        """`at`, for a generator's line. That counts as called from the statement that consumes it."""
        self.executed.add(serial)
        if get_ident() == self._thread:
            self._note()
            self._consumer = self._consumer if self.link is self._generated else self.link
            self.link = self._generated = (serial, self._consumer)

    def call(self, serial: int) -> None:
        self.entered[serial] = self.stamp
        if get_ident() == self._thread:
            self.calls.add((serial, self.link[0]))
            self._returns.append((self.link, self._context, False))
            self._context = self.link

    def entered_since(self, stamp: int) -> tuple[Statement, ...]:
        return tuple(self.statements[serial] for serial, last in list(self.entered.items()) if last >= stamp)

    def started_since(self, birth: int) -> Iterator[Statement]:
        """The statements that began after the node with that birth was made."""
        return (self.statements[serial] for serial, last in list(self.last_clocks.items()) if last > birth)

    def callers(self) -> dict[Statement, set[Statement]]:
        found: dict[Statement, set[Statement]] = {}
        for function, caller in self.calls:
            if caller is not None:
                found.setdefault(self.statements[function], set()).add(self.statements[caller])
        return found

    def takes(self, arm: tuple[int, ArmKey]) -> None:
        self.taken.add(arm)

    def caught(self, serial: int) -> None:
        """At the start of an `except`. May raise the error again."""
        if self.on_thread and self.on_caught and (error := sys.exc_info()[1]):
            self.on_caught(self.statements[serial], error)

    def loop(self, serial: int) -> None:
        if get_ident() == self._thread:
            self.stamp += 1
            self._executions[serial] += 1
            self._returns.append((self.link, self._context, True))
            self.loops.append(Loop(self.statements[serial], self._executions[serial], self.link))

    def leave(self) -> None:
        if get_ident() == self._thread and self._returns:
            self._note()
            if sys.exc_info()[1] is not self._raised[0]:
                self._raised = sys.exc_info()[1], self.link
            self.link, self._context, was_loop = self._returns.pop()
            if was_loop:
                self.loops.pop().iterator = None  # links keep the loop, which must not keep its data

    def again(self) -> bool:
        """May the innermost loop start another iteration?"""
        return self._advance(self.loops[-1]) if get_ident() == self._thread and self.loops else True

    def items(self, iterable: Iterable[Any]) -> Iterable[Any]:
        if get_ident() != self._thread or not self.loops:
            return iterable
        loop = self.loops[-1]
        loop.length = iterators.plain_length(iterable)
        if loop.execution > WATCHED_EXECUTIONS and loop.length == self._plain_lengths.get(loop.statement, -1):
            self._context = (loop, 1, loop.link)
            self._uncounted = self._context if self.clock is clock else ()
            return iterable
        loop.iterator = iter(iterable)
        return self._while_allowed(loop, loop.iterator)

    def _while_allowed(self, loop: Loop, iterator: Iterator[Any]) -> Iterator[Any]:
        # Asks before fetching, so stopping consumes no item and the loop's `else` still runs.
        passes = self._passes
        if self._advance(loop):
            for item in iterator:
                yield loop.shift(item, loop.skipped) if loop.shift else item
                del item  # its lifetime is the loop variable's to decide
                if not self._advance(loop):
                    self._plain_lengths[loop.statement] = -1
                    return
        # A loop that keeps running to its end with no backward pass in it need not be counted again.
        is_plain = passes == self._passes and loop.length is not None
        if not is_plain or self._plain_lengths.get(loop.statement) != -1:
            self._plain_lengths[loop.statement] = (loop.length or -1) if is_plain else -1

    def _advance(self, loop: Loop) -> bool:
        """Runs for every iteration of every loop, so it asks only when the answer may be no."""
        done = loop.iterations
        is_open = done >= loop.ask_from or self.time() > self.deadline
        if is_open and done != loop.length and not self._may_continue(loop):
            return False
        now = self.clock()
        if now != self._noted:  # `_note`, inlined
            self._births.append(self._noted)
            self._links.append(self.link)
            self._noted = now
        loop.iterations = done = done + 1
        self._context = context = (loop, done, loop.link)
        self.link = (loop.link[0], context)
        return True

    def note_pass(self) -> None:
        self._passes += 1
        self.stamp += 1
        self._uncounted = ()  # two passes with one link are taken for a library's loop
        link: Link | None = self.link
        while link:
            if len(link) == 3:
                link = link[2][1]
            else:
                self._trainers.add(link[0])
                link = link[1]

    def drawn(self, first: int, last: int, iterable: Iterable[Any]) -> Iterable[Any]:
        """The items of a comprehension or a generator's loop, which spans these statements."""
        if get_ident() != self._thread:
            return iterable
        return self._while_training(range(first, last + 1), iter(iterable), iterators.plain_length(iterable))

    def _while_training(self, serials: range, iterator: Iterator[Any], length: int | None) -> Iterator[Any]:
        loop, done, passes = None, 0, self._passes
        for item in iterator:
            yield item
            del item
            done += 1
            if passes == self._passes:
                continue
            passes = self._passes
            # A generator of batches sees its consumer's passes go by, and must not run dry for them.
            if done == length or not self.on_thread or self._trainers.isdisjoint(serials):
                continue
            if loop is None:
                self._drawn_executions[serials[0]] -= 1
                statement = self.statements[serials[0]]
                loop = Loop(statement, self._drawn_executions[serials[0]], self.link, length=length)
            loop.iterations = done
            if not self._may_continue(loop):
                return

    def saw(self, serial: int, index: int, value: Any) -> Any:
        """Passes on the value of a statement's expression."""
        return value

    def allows_shell(self, serial: int) -> bool:
        statement = self.statements.get(serial)
        if statement is None or self._allow_shell:
            return True
        calls = filter(None, map(shell_call, statement.calls))
        if all(method == "run_line_magic" and name in _HARMLESS_MAGICS for method, name in calls):
            return True
        if statement not in self.skipped:
            self.skipped.append(statement)
        return False

    def _note(self) -> None:
        now = self.clock()
        if now != self._noted:
            self._births.append(self._noted)
            self._links.append(self.link)
            self._noted = now

    def now(self) -> Moment:
        return self.moment(self.link, self.run)

    def suspended_frames(self) -> list[FrameType]:
        """Of the generators that the running loops draw from, also through `enumerate` or `zip`."""
        found: list[Any] = [loop.iterator for loop in self.loops]
        for wrapper in found:
            if type(wrapper) in (enumerate, zip, map, itertools.islice):
                parts = gc.get_referents(wrapper)
                found += [item for part in parts for item in (part if type(part) is tuple else [part])]
        return [item.gi_frame for item in found if type(item) is GeneratorType and item.gi_frame]

    def ends_iteration(self) -> type[BaseException]:
        """What a loop catches, to go on with its next iteration. Asked as an error leaves its body."""
        error = sys.exc_info()[1]
        if isinstance(error, Exception) and self.on_thread and self.passes_over and self.passes_over(error):
            return Exception
        return StopCall

    def raised_at(self, error: BaseException) -> Moment:
        """Where an error that has just left the cell began."""
        return self.moment(self._raised[1] if self._raised[0] is error else self.link, self.run)

    def link_at(self, birth: int) -> Link | None:
        """Where the node with that birth was made; None if before the first run."""
        if not self._run_starts or birth < self._run_starts[0]:
            return None
        if birth >= self._noted or not self._births:
            return self.link
        return self._links[bisect.bisect_right(self._births, birth) - 1]

    def made_nodes_once(self, statement: Statement) -> bool:
        """Did it make nodes, but in no run in more than one iteration?"""
        contexts: dict[int, int] = {}
        for birth, link in zip(self._births, self._links, strict=True):
            if link[0] == statement.serial and contexts.setdefault(self.run_at(birth), id(link[1])) != id(
                link[1]
            ):
                return False
        return bool(contexts)

    def run_at(self, birth: int) -> int:
        return bisect.bisect_right(self._run_starts, birth)

    def moment_at(self, birth: int) -> Moment | None:
        link = self.link_at(birth)
        return self.moment(link, self.run_at(birth)) if link else None

    def moment(self, link: Link, run: int) -> Moment:
        calls: list[Statement] = []
        turns: list[Turn] = []
        current: Link | None = link
        while current:
            if len(current) == 3:
                loop, iteration, current = current
                # `Turn(...)` would go through Python, at every pass.
                turns.append(tuple.__new__(Turn, (loop.statement, loop.execution, iteration)))
            elif current[0] is not None:
                calls.append(self.statements[current[0]])
            current = current[1]
        return Moment(run, tuple(calls[::-1]), tuple(turns[::-1]))


def _closed_timeline() -> Timeline:
    timeline = Timeline(lambda loop: True, allow_shell=True)
    timeline.close()
    return timeline
