"""Linear layers that export to ONNX Runtime's dynamic int8 product."""

from typing import Any

import torch
from torch import Tensor, nn

LARGEST = 63  # 7 bits: on a CPU without VNNI, sums of products of larger weights saturate


class _Product(torch.autograd.Function):
    """PyTorch only traces it. ONNX Runtime also rounds the input to 8 bits."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
        return values @ (weight * scale)

    @staticmethod
    def symbolic(graph: Any, values: Any, weight: Any, scale: Any) -> Any:
        shape = [*values.type().varyingSizes()[:-1], weight.type().sizes()[1]]
        product = graph.op("com.microsoft::DynamicQuantizeMatMul", values, weight, scale)
        return product.setType(values.type().with_sizes(shape))


class Int8Linear(nn.Module):
    """Each output has a scale of its own, and so has each token, since a few tokens' values are huge."""

    weight: Tensor
    scale: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach().T  # (input, output)
        self.register_buffer("scale", weight.abs().amax(0).clamp_min(1e-12) / LARGEST)
        self.register_buffer("weight", (weight / self.scale).round().to(torch.int8).contiguous())
        self.bias = linear.bias

    def forward(self, tokens: Tensor) -> Tensor:
        largest = tokens.abs().amax(-1, keepdim=True) + 1e-12
        product = _Product.apply(tokens / largest, self.weight, self.scale) * largest
        return product if self.bias is None else product + self.bias


def quantise_linears(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Int8Linear(child))
