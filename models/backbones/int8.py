"""Transformer layers that export to ONNX Runtime's dynamic int8 product and fused attention."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.backbones.calibration import CalibrationPass, Observed, observe

# Weights have 7 bits, because sums of larger products saturate on a CPU without VNNI.
LARGEST = 63
# An output's weights are scaled for at least this range, or a dead channel's bias would overflow 32 bits.
LEAST_RANGE = 1e-4


def _int8_product(values: Tensor, weight: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """Apply a linear layer with int8 weights. ONNX Runtime also rounds the values to 8 bits."""
    if not torch.onnx.is_in_onnx_export():
        return values @ (weight * scale) + bias
    inputs = values, weight, scale, torch.zeros(len(scale), dtype=torch.int8), bias
    shape = (*values.shape[:-1], len(scale))
    return torch.onnx.ops.symbolic(
        "com.microsoft::DynamicQuantizeMatMul", inputs, dtype=values.dtype, shape=shape, version=1
    )


class FusedAttention(nn.Module):
    """Replaces timm's attention with ONNX Runtime's, which is faster from about a thousand tokens."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.qkv, self.proj, self.heads = attention.qkv, attention.proj, attention.num_heads

    def forward(self, tokens: Tensor, **_: object) -> Tensor:
        inputs = self.qkv(tokens).chunk(3, 2)  # The query, key and value are each (batch, token, width).
        if not torch.onnx.is_in_onnx_export():
            by_head = [tensor.unflatten(2, (self.heads, -1)).transpose(1, 2) for tensor in inputs]
            return self.proj(functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2))
        name, attributes = "com.microsoft::MultiHeadAttention", {"num_heads": self.heads}
        return self.proj(
            torch.onnx.ops.symbolic(
                name, inputs, attributes, dtype=tokens.dtype, shape=tokens.shape, version=1
            )
        )


def rounded_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Round weights of (output, input) to integers, and return them with each output's scale."""
    scale = weight.abs().amax(1).clamp_min(LEAST_RANGE) / LARGEST
    return (weight / scale[:, None]).round(), scale


class Int8Linear(nn.Module):
    """A linear layer in int8, with a scale for each output and each token, since a few tokens are huge.

    A few channels are huge too. With a calibration, half of their size moves into the weights, as in
    SmoothQuant (Xiao et al., 2023), and the bias corrects the mean error of the rounded weights.
    """

    def __init__(self, linear: nn.Linear, observed: Observed | None = None) -> None:
        super().__init__()
        weight, self.smoothing = linear.weight.detach(), None
        self.bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()
        if observed:
            smoothing = observed.input_largest.clamp_min(observed.input_largest.median() + 1e-6).rsqrt()
            weight, self.smoothing = weight / smoothing, smoothing
        rounded, self.scale = rounded_weights(weight)
        self.weight = rounded.T.to(torch.int8).contiguous()  # (input, output)
        if observed:
            error = weight - rounded * self.scale[:, None]
            self.bias = self.bias + error @ (observed.input_mean * smoothing)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.smoothing is not None:
            tokens = tokens * self.smoothing
            # The layers that widen come after a layer norm, which leaves all tokens of one size.
            if len(self.scale) > len(self.smoothing):
                return _int8_product(tokens, self.weight, self.scale, self.bias)
        largest = tokens.abs().amax(-1, keepdim=True) + 1e-12
        return _int8_product(tokens / largest, self.weight, self.scale, 0 * self.bias) * largest + self.bias


def quantise_linears(network: nn.Module, run: CalibrationPass | None = None) -> None:
    linears = {name: layer for name, layer in network.named_modules() if isinstance(layer, nn.Linear)}
    observed = observe(linears.values(), run) if run else {}
    for name, linear in linears.items():
        # A layer that was never called is skipped, since nn.MultiheadAttention reads its weights directly.
        if not run or linear in observed:
            network.set_submodule(name, Int8Linear(linear, observed.get(linear)))
