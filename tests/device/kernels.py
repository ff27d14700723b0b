"""Operators that torch expects an accelerator to have, and that the CPU has none to fall back on for."""

import torch
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten


def on_cpu(operator):
    def kernel(*arguments):
        device = arguments[0].device
        result = operator(*tree_map_only(torch.Tensor, torch.Tensor.cpu, arguments))
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), result)

    return kernel


def convolution_backward(gradient, image, weight, *options):
    return aten.convolution_backward(gradient, image, weight, [gradient.shape[1]], *options)


def biased(gates, bias):
    return gates if bias is None else gates + bias


def gru_cell(input_gates, hidden_gates, hidden, input_bias=None, hidden_bias=None):
    input_reset, input_update, input_new = biased(input_gates, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = biased(hidden_gates, hidden_bias).chunk(3, 1)
    reset, update = (input_reset + hidden_reset).sigmoid(), (input_update + hidden_update).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    return new + update * (hidden - new), torch.cat([reset, update, new, hidden, hidden_new], 1)


def gru_cell_backward(gradient, workspace, has_bias):
    reset, update, new, hidden, hidden_new = workspace.chunk(5, 1)
    of_new = gradient * (1 - update) * (1 - new * new)
    of_update = gradient * (hidden - new) * update * (1 - update)
    of_reset = of_new * hidden_new * reset * (1 - reset)
    of_input = torch.cat([of_reset, of_update, of_new], 1)
    of_hidden = torch.cat([of_reset, of_update, of_new * reset], 1)
    return of_input, of_hidden, gradient * update, of_input.sum(0), of_hidden.sum(0)


def lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    gates = biased(input_gates, input_bias) + biased(hidden_gates, hidden_bias)
    admit, keep, new, show = gates.chunk(4, 1)
    admit, keep, new, show = admit.sigmoid(), keep.sigmoid(), new.tanh(), show.sigmoid()
    next_cell = keep * cell + admit * new
    return show * next_cell.tanh(), next_cell, torch.cat([admit, keep, new, show], 1)


def lstm_cell_backward(of_hidden, of_next_cell, cell, next_cell, workspace, has_bias):
    admit, keep, new, show = workspace.chunk(4, 1)
    squashed = next_cell.tanh()
    of_hidden = torch.zeros_like(cell) if of_hidden is None else of_hidden
    total = biased(of_hidden * show * (1 - squashed * squashed), of_next_cell)
    of_admit, of_keep = total * new * admit * (1 - admit), total * cell * keep * (1 - keep)
    of_new, of_show = total * admit * (1 - new * new), of_hidden * squashed * show * (1 - show)
    of_gates = torch.cat([of_admit, of_keep, of_new, of_show], 1)
    return of_gates, total * keep, of_gates.sum(0)


KERNELS = {
    "convolution_overrideable": on_cpu(aten.convolution),
    "convolution_backward_overrideable": on_cpu(convolution_backward),
    # Recurrent cells go to the same fused operators as on CUDA.
    "_thnn_fused_gru_cell": gru_cell,
    "_thnn_fused_gru_cell_backward": gru_cell_backward,
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
}
