"""For the emulated device: the operations that the CPU lacks, or does with other dtypes than CUDA."""

import torch

aten = torch.ops.aten


def lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    assert input_gates.dtype == hidden_gates.dtype == cell.dtype, "the fused cell takes one dtype"
    gates = input_gates.float() + hidden_gates
    if input_bias is not None:
        gates = gates + input_bias + hidden_bias
    i, f, g, o = gates.chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    new_cell = f * cell + i * g
    return tuple(part.to(cell.dtype) for part in (o * new_cell.tanh(), new_cell, torch.cat([i, f, g, o], 1)))


def lstm_cell_backward(grad_hidden, grad_cell, cell, new_cell, workspace, has_bias):
    i, f, g, o = workspace.float().chunk(4, 1)
    tanh = new_cell.float().tanh()
    grad_hidden = torch.zeros_like(tanh) if grad_hidden is None else grad_hidden
    grad_cell = grad_hidden * o * (1 - tanh * tanh) + (0 if grad_cell is None else grad_cell)
    by_gate = [
        grad_cell * g * i * (1 - i),
        grad_cell * cell * f * (1 - f),
        grad_cell * i * (1 - g * g),
        grad_hidden * tanh * o * (1 - o),
    ]
    grad_gates = torch.cat(by_gate, 1).to(workspace.dtype)
    return grad_gates, (grad_cell * f).to(workspace.dtype), grad_gates.sum(0) if has_bias else None


def gru_cell(input_gates, hidden_gates, hidden, input_bias=None, hidden_bias=None):
    assert input_gates.dtype == hidden_gates.dtype == hidden.dtype, "the fused cell takes one dtype"
    input_r, input_z, input_n = (input_gates.float() + (0 if input_bias is None else input_bias)).chunk(3, 1)
    hidden_r, hidden_z, hidden_n = (hidden_gates.float() + (0 if hidden_bias is None else hidden_bias)).chunk(
        3, 1
    )
    r, z = (input_r + hidden_r).sigmoid(), (input_z + hidden_z).sigmoid()
    n = (input_n + r * hidden_n).tanh()
    workspace = torch.cat([r, z, n, hidden.float(), hidden_n], 1)
    return (n + z * (hidden - n)).to(hidden.dtype), workspace.to(hidden.dtype)


def gru_cell_backward(grad, workspace, has_bias):
    r, z, n, hidden, hidden_n = workspace.float().chunk(5, 1)
    grad_z, grad_n = grad * (hidden - n) * z * (1 - z), grad * (1 - z) * (1 - n * n)
    grad_r = grad_n * hidden_n * r * (1 - r)
    gates = [torch.cat([grad_r, grad_z, last], 1).to(workspace.dtype) for last in (grad_n, grad_n * r)]
    biases = [gate.sum(0) if has_bias else None for gate in gates]
    return *gates, (grad * z).to(workspace.dtype), *biases


def softmax(op):
    """CUDA's can take half precision and give float32."""
    return lambda values, dim, to_float: op(values.float() if to_float else values, dim, False)


def softmax_backward(op):
    return lambda grad, output, dim, dtype: op(grad, output, dim, output.dtype).to(dtype)


def product(op):
    """It accumulates in float32, as tensor cores do. A CPU's own half-precision kernels are also slow."""

    def run(*args, **kwargs):
        [dtype] = {arg.dtype for arg in args if isinstance(arg, torch.Tensor)}  # mixed dtypes are refused
        if dtype not in (torch.float16, torch.bfloat16):
            return op(*args, **kwargs)
        return op(*(arg.float() if isinstance(arg, torch.Tensor) else arg for arg in args), **kwargs).to(
            dtype
        )

    return run


PRODUCTS = {op.default: product(op.default) for op in (aten.convolution, aten.mm, aten.addmm, aten.bmm)}
KERNELS = {
    aten._thnn_fused_lstm_cell.default: lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: lstm_cell_backward,
    aten._thnn_fused_gru_cell.default: gru_cell,
    aten._thnn_fused_gru_cell_backward.default: gru_cell_backward,
    **PRODUCTS,
    **{op.default: softmax(op.default) for op in (aten._softmax, aten._log_softmax)},
    **{
        op.default: softmax_backward(op.default)
        for op in (aten._softmax_backward_data, aten._log_softmax_backward_data)
    },
}
