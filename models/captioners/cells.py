"""Subclasses of torch's recurrent cells that train faster on a CPU.

Autograd computes a weight's gradient at each time step and sums the results. At the last steps of a batch,
that touches megabytes of memory for a few rows. These cells compute it in one product over all the steps.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Uses = list[tuple[Tensor, Tensor]]  # Each use of a weight is its input and the gradient of its output.

_gathered: ContextVar[dict[Tensor, tuple[Tensor, Uses]] | None] = ContextVar("gathered", default=None)


class _Gather(torch.autograd.Function):
    """An identity on a weight. Its backward pass runs after all the weight's uses, and sums them at once."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, uses: Uses) -> Tensor:
        ctx.uses = uses
        ctx.set_materialize_grads(False)
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None]:
        inputs, grads = map(torch.cat, zip(*ctx.uses, strict=True))
        ctx.uses.clear()
        return grads.T @ inputs, None


class _Use(torch.autograd.Function):
    """A linear layer that records its input and output gradient, and leaves the weight's to `_Gather`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, uses: Uses) -> Tensor:
        ctx.uses = uses
        ctx.save_for_backward(inputs, weight)
        return functional.linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
        inputs, weight = ctx.saved_tensors
        needs_input_grad, _, needs_bias_grad, _ = ctx.needs_input_grad
        ctx.uses.append((inputs, grad))
        return (
            grad @ weight if needs_input_grad else None,
            None,
            grad.sum(0) if needs_bias_grad else None,
            None,
        )


@contextmanager
def gathering_gradients() -> Iterator[None]:
    """Defer the weight gradients of the cells that run inside this block, for one batch."""
    token = _gathered.set({})
    try:
        yield
    finally:
        _gathered.reset(token)


def _is_gathering(weight: Tensor) -> bool:
    """Return whether to defer this weight's gradient. A GPU has fused cells, and needs no help."""
    is_learning = weight.requires_grad and torch.is_grad_enabled()
    return _gathered.get() is not None and is_learning and weight.is_cpu


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    gathered = _gathered.get()
    assert gathered is not None
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else weight.dtype
    if weight not in gathered:
        uses: Uses = []
        gathered[weight] = (_Gather.apply(weight.to(dtype), uses), uses)
    shared, uses = gathered[weight]
    return _Use.apply(inputs.to(dtype), shared, bias, uses).to(weight.dtype)


class LstmCell(nn.LSTMCell):
    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if hx is None or not _is_gathering(self.weight_ih):
            return super().forward(input, hx)
        gates = _linear(input, self.weight_ih, self.bias_ih) + _linear(hx[0], self.weight_hh, self.bias_hh)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
        cell = forget_gate.sigmoid() * hx[1] + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell


class GruCell(nn.GRUCell):
    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if hx is None or not _is_gathering(self.weight_ih):
            return super().forward(input, hx)
        widths = [2 * self.hidden_size, self.hidden_size]
        input_gates, input_candidate = _linear(input, self.weight_ih, self.bias_ih).split(widths, 1)
        hidden_gates, hidden_candidate = _linear(hx, self.weight_hh, self.bias_hh).split(widths, 1)
        reset, update = (input_gates + hidden_gates).sigmoid().chunk(2, 1)
        return torch.lerp((input_candidate + reset * hidden_candidate).tanh(), hx.to(update.dtype), update)
