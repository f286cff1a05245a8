"""A transformer's layers that export to ONNX Runtime's own: the dynamic int8 product, and fused attention."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.backbones.calibration import Observed, Run, observe

LARGEST = 63  # 7 bits: on a CPU without VNNI, sums of products of larger weights saturate
LEAST_RANGE = 1e-4  # of an output's weights: on a dead channel's own scale, its bias would overflow 32 bits


class _Product(torch.autograd.Function):
    """PyTorch only traces it. ONNX Runtime also rounds the input to 8 bits."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return values @ (weight * scale) + bias

    @staticmethod
    def symbolic(graph: Any, values: Any, weight: Any, scale: Any, bias: Any) -> Any:
        shape = [*values.type().varyingSizes()[:-1], weight.type().sizes()[1]]
        zeros = graph.op("Constant", value_t=torch.zeros(shape[-1], dtype=torch.int8))
        product = graph.op("com.microsoft::DynamicQuantizeMatMul", values, weight, scale, zeros, bias)
        return product.setType(values.type().with_sizes(shape))


class _Attention(torch.autograd.Function):
    """ONNX Runtime's fused attention, in float32. Each tensor is (batch, token, width)."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
        by_head = [own.unflatten(2, (heads, -1)).transpose(1, 2) for own in (query, key, value)]
        return functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, heads: int) -> Any:
        attended = graph.op("com.microsoft::MultiHeadAttention", query, key, value, num_heads_i=heads)
        return attended.setType(query.type())


class FusedAttention(nn.Module):
    """Stands in for timm's plain attention. It is the faster from about a thousand tokens on."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.qkv, self.proj, self.heads = attention.qkv, attention.proj, attention.num_heads

    def forward(self, tokens: Tensor, **_: object) -> Tensor:
        return self.proj(_Attention.apply(*self.qkv(tokens).chunk(3, 2), self.heads))


def rounded_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The whole numbers for weights of (output, input), and each output's scale."""
    scale = weight.abs().amax(1).clamp_min(LEAST_RANGE) / LARGEST
    return (weight / scale[:, None]).round(), scale


class Int8Linear(nn.Module):
    """Each output has a scale of its own, and so has each token, since a few tokens' values are huge.

    So are a few channels' values. With a calibration, half of their size moves into the weights, as in
    SmoothQuant (Xiao et al., 2023), and the bias makes up for the mean error of the rounded weights.
    """

    def __init__(self, linear: nn.Linear, observed: Observed | None = None) -> None:
        super().__init__()
        weight, self.smoothing = linear.weight.detach(), None
        self.bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()
        if observed:
            smoothing = observed.input_largest.clamp_min(observed.input_largest.median() + 1e-6).rsqrt()
            weight, self.smoothing = weight / smoothing, smoothing
        whole, self.scale = rounded_weights(weight)
        self.weight = whole.T.to(torch.int8).contiguous()  # (input, output)
        if observed:
            error = weight - whole * self.scale[:, None]
            self.bias = self.bias + error @ (observed.input_mean * smoothing)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.smoothing is not None:
            tokens = tokens * self.smoothing
            # The layers that widen come after a layer norm, which leaves all tokens of one size.
            if len(self.scale) > len(self.smoothing):
                return _Product.apply(tokens, self.weight, self.scale, self.bias)
        largest = tokens.abs().amax(-1, keepdim=True) + 1e-12
        return _Product.apply(tokens / largest, self.weight, self.scale, 0 * self.bias) * largest + self.bias


def quantise_linears(network: nn.Module, run: Run | None = None) -> None:
    linears = {name: layer for name, layer in network.named_modules() if isinstance(layer, nn.Linear)}
    observed = observe(linears.values(), run) if run else {}
    for name, linear in linears.items():
        if not run or linear in observed:  # PyTorch's own attention reads its layers' weights, and calls none
            network.set_submodule(name, Int8Linear(linear, observed.get(linear)))
