"""Read off a line's text whether it touches a graph, and whether leaving it out could hide a fault."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from autograd_magic.program import syntax
from autograd_magic.program.graph_flow import GraphFlow
from autograd_magic.program.names import Use, results_of
from autograd_magic.program.source import Statement
from autograd_magic.program.training import is_training_call

_PASSES = ("backward", "grad")
_KEEPING = syntax.ADDING_METHODS | {"heappush", "setattr", "register_buffer"}
_HOOKING = frozenset({"register_hook", "register_forward_hook", "register_forward_pre_hook"})


class Hazards:
    """In doubt a line is one. A function of the user's that it calls answers for what its own lines store."""

    def __init__(self, flow: GraphFlow) -> None:
        self.flow = flow
        self.names = flow.names
        self._training: dict[Statement | ast.expr, bool] = {}

    def touches_graph(self, line: Statement) -> bool:
        """May it train, write to a tensor, or compute anything with a graph?"""
        if line.value is None or isinstance(line.node, ast.Raise):
            return self.trains(line)
        if self.trains(line) or self.writes(line):
            return True
        is_switch = syntax.called_name(line.value) in ("train", "eval") and not line.targets
        return not is_switch and self.flow.has_graph(line.payload or line.value, line)

    def replaces_graph(self, line: Statement) -> bool:
        """May it let go of one, as `h = h.detach()` does?"""
        return any(self.flow.has_graph(target, line) for target in line.targets)

    def trains(self, line: Statement, part: ast.expr | None = None) -> bool:
        """May the line, or that part of it, go backward, update a leaf, or change what is to learn?"""
        calls = [call for call in line.calls if part is None or call in ast.walk(part)]
        is_by_hand = line.writes_in_place and _uses_gradients(line)
        unfreezes = "requires_grad" in line.stored_keys and not syntax.is_false(line.value)
        return is_by_hand or unfreezes or any(self._call_trains(call, line) for call in calls)

    def training_calls(self, line: Statement) -> list[ast.Call]:
        return [call for call in line.calls if self._call_trains(call, line)]

    def writes(self, line: Statement) -> bool:
        """May it write to a tensor in place? That spoils a graph that has saved the tensor."""
        if isinstance(line.node, ast.AugAssign) and not line.writes_through_data:
            target = line.node.target
            return syntax.without_indices(target) is not target or self.flow.has_graph(target, line)
        return line.writes_in_place or bool(line.calls_to("load_state_dict"))

    def kept(self, ran: Collection[Statement], unrun: Collection[Statement]) -> set[Use]:
        """The values whose graphs these lines may take into a backward pass, or pile up."""
        ends = [use for line in (*ran, *unrun) for use in self._ends(line, has_run=line not in unrun)]
        for function in {line.function for line in ran}:
            if function and not self.names.call_sites(function):  # a library may do anything with its result
                ends += results_of(function)
        return set(self.flow.behind(ends))

    def emptying(self, ran: Collection[Statement], unrun: Collection[Statement]) -> set[Statement]:
        """The lines that have yet to empty a pile of graphs, which is a leak if they never do."""
        seen = self.flow.known.with_graphs
        adding = (line for line in ran if line.stored_keys & seen and not line.calls_to(*_PASSES))
        filling = (
            line
            for line in adding
            if any(self.flow.has_graph(*use) for use in self._ends(line, has_run=True))
        )
        piles = {key for line in filling for key in line.stored_keys & seen}
        return {line for line in unrun if piles & _emptied_by(line)}

    def _ends(self, line: Statement, *, has_run: bool) -> Iterator[Use]:
        for call in line.calls:
            given = syntax.arguments_of(call)
            if syntax.called_name(call) in _PASSES:
                yield from (Use(part, line) for part in (syntax.receiver(call), *given) if part)
            elif isinstance(line.node, ast.Expr) and self._keeps_arguments(call, line):
                yield from (Use(part, line) for part in given)
        stores = [target for target in line.targets if not syntax.goes_around_graph(target)]
        if line.value is None or not stores:
            return
        by_index = any(syntax.without_indices(target) is not target for target in stores)
        may_renew = not has_run or not line.stored_keys.isdisjoint(line.read_keys)
        if by_index or (may_renew and self.flow.feeds_itself(line.value, line)):
            yield Use(line.value, line)

    def _keeps_arguments(self, call: ast.Call, line: Statement) -> bool:
        name = syntax.called_name(call)
        if syntax.is_in_place_method(name):
            is_tracked = not syntax.goes_around_graph(call.func) and not self.flow.has_gradients_off(line)
            return is_tracked and not self.names.is_library(call.func, line)
        is_users = name != "append" and bool(self.names.functions_called(call, line))
        return name in _KEEPING and not is_users

    def _call_trains(self, call: ast.Call, line: Statement) -> bool:
        name, functions = syntax.called_name(call), self.names.functions_called(call, line)
        if name in _PASSES or name in _HOOKING:
            return True
        if name == "requires_grad_":
            return not any(map(syntax.is_false, syntax.arguments_of(call)))
        if _goes_back_to_training(call, line):
            return False
        if any(map(self._function_trains, functions)):
            return True
        if functions and (name != "step" or call.args):  # an optimizer's takes none
            return False
        if name == "step":
            is_given_optimizer = any(syntax.key_of(own) in self.flow.known.with_leaves for own in call.args)
            return is_given_optimizer or self.flow.has_graph(syntax.receiver(call) or call.func, line)
        if is_training_call(call):
            return self.flow.has_graph(call, line)
        return self.names.is_variable_call(call, line) and self._may_be_trainer(call.func, line)

    def _may_be_trainer(self, callee: ast.expr, line: Statement) -> bool:
        """May a variable hold a function that trains, inside a `partial` or a lambda, say?"""
        if callee not in self._training:
            self._training[callee] = False  # a lambda may call itself
            self._training[callee] = any(
                any(map(self._function_trains, self.names.definitions(node, own)))
                or (isinstance(node, ast.Lambda) and self.trains(own, node))
                for node, own, _ in self.flow.behind([Use(callee, line)])
            )
        return self._training[callee]

    def _function_trains(self, function: Statement) -> bool:
        if function not in self._training:
            self._training[function] = False  # it may call itself
            self._training[function] = function.is_function and any(map(self.trains, function.inner))
        return self._training[function]


def _emptied_by(line: Statement) -> set[str | None]:
    starts_afresh = line.is_blank_store or isinstance(line.node, ast.Delete)
    references = getattr(line.node, "targets", []) if starts_afresh else []
    references = [*references, *filter(None, map(syntax.receiver, line.calls_to("clear")))]
    return {syntax.key_of(part) for whole in references for part in syntax.flattened(whole)}


def _uses_gradients(line: Statement) -> bool:
    """Does it store a gradient's values in something other than a gradient?"""
    return bool(line.gradients_read) and not all("grad" in syntax.keys_of(store) for store in line.stores)


def _goes_back_to_training(call: ast.Call, line: Statement) -> bool:
    """`model.train()` beside a `model.eval()`, unlike `agent.train()`."""
    receiver = syntax.receiver(call)
    if syntax.called_name(call) != "train" or receiver is None or syntax.key_of(receiver) is None:
        return False
    others = (other for near in line.source.statements for other in near.calls_to("eval"))
    return any(syntax.key_of(syntax.receiver(other) or other) == syntax.key_of(receiver) for other in others)
