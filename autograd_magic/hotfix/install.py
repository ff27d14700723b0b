"""Do for good what a trial did before it ran the edited cell."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

import torch

from autograd_magic.host import Host
from autograd_magic.hotfix.functions import Namer, namespaces_of, show_lines, swaps_for
from autograd_magic.hotfix.members import Members
from autograd_magic.hotfix.optimizers import OptimizerAudit
from autograd_magic.hotfix.switches import Switched, switched, switches_in
from autograd_magic.program.modules import spec_of
from autograd_magic.program.recipe import Recipe
from autograd_magic.program.source import Source
from autograd_magic.sandbox.heap_search import HeapSearch
from autograd_magic.sandbox.interrupts import interrupts_deferred
from autograd_magic.sandbox.snapshot import Snapshot
from autograd_magic.trace.execute import captured_output


@dataclass(frozen=True)
class Hotfix:
    """A recipe that is in effect. Holds no tensor."""

    recipe: Recipe
    old_code: Mapping[FunctionType, CodeType]
    switches: list[Switched]
    specs: Mapping[Source, object]  # of the edited modules, to tell whether one was loaded again
    remarks: list[str]  # on what became of optimizers

    def take_back(self, namespace: dict[str, Any], host: Host, name_cell: Namer) -> None:
        """Put code and switches back, also in functions that were made since. Values stay."""
        swaps = swaps_for(self.recipe.reverse, namespace, name_cell, host.future_flags)
        with interrupts_deferred():
            _install({function: self.old_code.get(function, code) for function, code in swaps.items()})
            for switch in self.switches:
                switch.take_back()
            for source in self.recipe.edited:
                if source.origin.file and spec_of(source.module) is self.specs[source]:  # not loaded again
                    show_lines(source.origin.file, source.original.text)


def put_into_effect(recipe: Recipe, namespace: dict[str, Any], host: Host, name_cell: Namer) -> Hotfix:
    """Swap the edited functions in and run the recipe's set-up. If it raises, nothing has changed."""
    swaps = swaps_for(recipe.program, namespace, name_cell, host.future_flags)
    old_code = {function: function.__code__ for function in swaps}
    try:
        _install(swaps)
        switches, remarks = _set_up(recipe, namespace, host) if recipe.set_up else ([], [])
    except BaseException:
        with interrupts_deferred():
            _install(old_code)
        raise
    for source in recipe.edited:
        if source.origin.file:
            show_lines(source.origin.file, source.text)
    specs = {source: spec_of(source.module) for source in recipe.edited}
    return Hotfix(recipe, weakref.WeakKeyDictionary(old_code), switches, specs, remarks)


def _install(codes: Mapping[FunctionType, CodeType]) -> None:
    for function, code in codes.items():
        function.__code__ = code
    if codes and "torch._dynamo" in sys.modules:  # what it compiled would go on running the old code
        torch.compiler.reset()


def _set_up(recipe: Recipe, namespace: dict[str, Any], host: Host) -> tuple[list[Switched], list[str]]:
    """Run the recipe's statements. Gives the switches that they changed, and remarks on optimizers."""
    heap, names, audit = HeapSearch(()), set(namespace), OptimizerAudit(namespace, host.hidden_names)
    switches = switches_in(namespaces_of(recipe.program, namespace), heap.modules)
    members = Members(heap.modules if recipe.lasting else (), heap.optimizers)
    with _all_or_nothing(recipe, namespace, host), host.silenced(), captured_output():
        for code in recipe.set_up:
            exec(code, namespace)
            members.settle()
        members.share()
        for name in namespace.keys() - names:
            if name.startswith("__"):  # the statements' own helpers
                del namespace[name]
        return switched(switches), audit.remarks(members.is_behind)


class _Transaction(Snapshot):
    """A snapshot that is restored only if its block fails."""

    is_kept = False

    def restore(self) -> None:
        if not self.is_kept:
            super().restore()


@contextlib.contextmanager
def _all_or_nothing(recipe: Recipe, namespace: dict[str, Any], host: Host) -> Iterator[None]:
    modules = (sys.modules.get(source.module) for source in recipe.program.sources if source.module)
    transaction = _Transaction(namespace, filter(None, modules), host.hidden_names)
    with transaction, transaction.guarded():
        yield
        transaction.is_kept = True
