"""What torch's operators say about themselves. Each device has operators, and so node names, of its own."""

from __future__ import annotations

import functools
import re

import torch

# Arguments that an operator multiplies its input by, or looks it up in.
_MATRIX = re.compile(r"weight\d*|params|mat2|batch2|query")
# Their `weight` only scales: cuDNN's batch norm, and `lerp`.
_SIGNS_OF_SCALING = frozenset({"running_mean", "end"})


def takes_matrix(node_name: str) -> bool:
    """Does the operator behind such a node require weights, a second matrix or attention's queries?"""
    return re.sub(r"Backward\d*$", "", node_name).lower() in _matrix_operators()


@functools.cache
def _matrix_operators() -> frozenset[str]:
    """Spelled as in the names of nodes, but in lower case: `aten::_lstm_mps` gives `lstmmps`."""
    found = set()
    for schema in torch._C._jit_get_all_schemas():
        namespace, _, name = schema.name.partition("::")
        arguments = schema.arguments if namespace == "aten" else ()
        matrices = (str(argument.type) for argument in arguments if _MATRIX.fullmatch(argument.name))
        is_required = not {"Tensor", "List[Tensor]"}.isdisjoint(matrices)
        if is_required and _SIGNS_OF_SCALING.isdisjoint(argument.name for argument in arguments):
            found.add(name.replace("_", ""))
    return frozenset(found)
