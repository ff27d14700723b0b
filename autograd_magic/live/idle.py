"""Notice an optimizer that keeps stepping while none of its parameters has a gradient."""

from __future__ import annotations

import itertools
import sys
import traceback
import weakref
from collections import deque
from dataclasses import dataclass
from threading import get_ident

from torch.optim import Optimizer

from autograd_magic.live.passes import MOST_CLOCKS, PassLog, Site
from autograd_magic.torch_api import graph, steps

_LEAST_STEPS = 5
_MOST_FOLLOWED = 100  # in one cell
_MOST_FRAMES = 100


@dataclass(eq=False)
class Stepper:
    """What is known of one optimizer. It may outlast it: a function's own is gone when the cell ends."""

    optimizer: weakref.ref[Optimizer]
    kind: str
    was_fed: bool  # in any cell
    settled_in: int = -1  # the last run of a cell in which it was found to be no suspect
    is_noted: bool = False
    empty_steps: int = 0
    site: Site = ()
    is_frozen: bool = False
    # At its last empty step:
    run: int = -1
    clock: int = -1
    last_pass: object = None
    versions: int = 0


class StepWatch:
    """Hears every optimizer's steps, and keeps those that find no gradient.

    One step with a gradient clears an optimizer for the rest of the cell, and later ones cost a look-up.

    Its hooks stay between cells: removing them could break a step on another thread, and new ones would make
    a compiled step compile again.
    """

    def __init__(self, passes: PassLog) -> None:
        self.clocks: deque[int] = deque(maxlen=MOST_CLOCKS)  # at the steps of the latest run
        self._passes = passes
        self._steppers: weakref.WeakKeyDictionary[Optimizer, Stepper] = weakref.WeakKeyDictionary()
        self._suspects: list[Stepper] = []
        self._fed_in = -1  # the last run in which any optimizer had a gradient
        self._thread = get_ident()
        self._began = graph.clock(), passes.latest
        self._muted: dict[int, weakref.ref[Optimizer]] = {}  # the settled ones, by id
        # A closure makes the gradients within the step, and a hook may clear them there.
        self._hooks = steps.listen(self._before_step, self._after_step, self._muted, self.clocks)

    def close(self) -> None:
        self._hooks.close()

    def begin(self) -> None:
        self._muted.clear()
        self.clocks.clear()
        self._suspects, self._thread = [], get_ident()
        self._began = graph.clock(), self._passes.latest

    def idle(self, *, is_finished: bool) -> list[Stepper]:
        """After a cell: the optimizers to note, each only once."""
        run = self._passes.run
        found = [s for s in self._suspects if s.settled_in != run and s.empty_steps >= _LEAST_STEPS]
        if self._fed_in == run:
            # While another learns, one may rest: it is frozen, has had its turn, or was yet to have it.
            found = [s for s in found if is_finished and not s.was_fed and not s.is_frozen]
        for stepper in found:
            stepper.is_noted = True
        return found

    def _before_step(self, optimizer: Optimizer) -> None:
        self._unfed(optimizer)

    def _unfed(self, optimizer: Optimizer) -> Stepper | None:
        """Look for a gradient in the optimizer. Returns its record if it is still a suspect."""
        run, stepper = self._passes.run, self._steppers.get(optimizer)
        if not self._passes.is_listening:
            return None
        if stepper and stepper.settled_in == run:
            key, muted = id(optimizer), self._muted
            muted[key] = weakref.ref(optimizer, lambda _: muted.pop(key, None))
            return None
        if stepper is None:
            stepper = Stepper(weakref.ref(optimizer), type(optimizer).__name__, bool(optimizer.state))
            self._steppers[optimizer] = stepper
        with graph.unobserved():
            tensors = steps.parameters_of(optimizer)
            # Reading the `.grad` of a non-leaf would warn.
            is_fed = any(not (t.is_leaf or t.retains_grad) or t.grad is not None for t in tensors)
        if is_fed:
            stepper.was_fed, stepper.settled_in, self._fed_in = True, run, run
        elif stepper.is_noted or not steps.needs_gradients(optimizer):
            stepper.settled_in = run
        return None if stepper.settled_in == run else stepper

    def _after_step(self, optimizer: Optimizer) -> None:
        stepper = self._unfed(optimizer)
        if stepper is None or get_ident() != self._thread or graph.inside_backward():
            return
        run, clock, last_pass = self._passes.run, graph.clock(), self._passes.latest
        with graph.unobserved():
            tensors = steps.parameters_of(optimizer)
            versions = sum(map(graph.version, tensors))
            stepper.is_frozen = not any(tensor.requires_grad for tensor in tensors)
            if stepper.run != run:
                if any(map(steps.has_gradient_hook, tensors)) or len(self._suspects) >= _MOST_FOLLOWED:
                    stepper.settled_in = run
                    return
                self._suspects.append(stepper)
                stepper.site = _site()
                stepper.clock, stepper.last_pass = self._began
                if stepper.was_fed:
                    stepper.empty_steps = 0
            elif versions != stepper.versions:  # something else updates its parameters
                stepper.was_fed, stepper.settled_in = True, run
        # Steps with no forward or backward pass between them, as for plotting a schedule, are no training.
        if clock != stepper.clock or last_pass is not stepper.last_pass:
            stepper.empty_steps += 1
        stepper.run, stepper.clock, stepper.last_pass, stepper.versions = run, clock, last_pass, versions


def _site() -> Site:
    """The calls that led here, innermost first, as far as the cell."""
    site = []
    for frame, line in itertools.islice(traceback.walk_stack(sys._getframe()), _MOST_FRAMES):
        site.append((frame.f_code.co_filename, line))
        if frame.f_code.co_name == "<module>":
            break
    return tuple(site)
