"""A ResNet of timm in static int8: rounding steps that ONNX Runtime fuses with the layers between them."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.backbones.calibration import Observed, Run, observe
from models.backbones.int8 import rounded_weights


class Rounding(nn.Module):
    """Rounds values to 256 levels between two bounds."""

    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self.scale = max(high - low, 1e-6) / 255
        self.zero = round(-low / self.scale)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(maps, self.scale, self.zero, 0, 255)


class _Dequantise(torch.autograd.Function):
    """The exporter would fold PyTorch's own rounding of a constant into float32 weights."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, scale: Tensor) -> Tensor:
        return weight * scale[:, None, None, None]

    @staticmethod
    def symbolic(graph: Any, weight: Any, scale: Any) -> Any:
        zeros = graph.op("Constant", value_t=torch.zeros(scale.type().sizes(), dtype=torch.int8))
        return graph.op("DequantizeLinear", weight, scale, zeros, axis_i=0)


class Int8Conv(nn.Module):
    """The bias makes up for the mean error of the rounded weights (Nagel et al., 2019)."""

    def __init__(self, conv: Any, observed: Observed) -> None:
        super().__init__()
        whole, self.scale = rounded_weights(conv.weight.flatten(1))
        self.weight = whole.reshape(conv.weight.shape).to(torch.int8)
        error = conv.weight - _Dequantise.apply(self.weight, self.scale)
        self.bias = conv.bias + error.sum((2, 3)) @ observed.input_mean
        self.geometry = conv.stride, conv.padding, conv.dilation, conv.groups

    def forward(self, maps: Tensor) -> Tensor:
        return functional.conv2d(maps, _Dequantise.apply(self.weight, self.scale), self.bias, *self.geometry)


def quantise_resnet(resnet: Any, run: Run) -> None:
    """Quantise a ResNet whose batch norms are folded.

    The stem and the first block stay float32. They do a twelfth of the arithmetic, and rounding them would
    give most of the error.
    """
    blocks = [*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4]
    observed = observe((own for own in resnet.modules() if isinstance(own, nn.Conv2d | nn.ReLU)), run)
    depth = 3 if hasattr(blocks[0], "conv3") else 2
    ranges = {
        (block, name): observed[layer].output_range
        for block in blocks
        for name, layer in block.named_modules()
        if layer in observed
    }
    setattr(blocks[0], f"act{depth}", nn.Sequential(nn.ReLU(), Rounding(*ranges[blocks[0], f"act{depth}"])))
    for before, block in pairwise(blocks):
        branch = ranges[block, f"conv{depth}"]
        shortcut = ranges[block, "downsample.0"] if block.downsample else ranges[before, f"act{depth}"]
        # Below minus the other's largest value, either of the two leaves a sum that the ReLU makes 0 anyway.
        setattr(block, f"bn{depth}", Rounding(max(branch[0], -shortcut[1]), branch[1]))
        if block.downsample:
            conv = block.downsample[0]
            rounding = Rounding(max(shortcut[0], -branch[1]), shortcut[1])
            block.downsample = nn.Sequential(Int8Conv(conv, observed[conv]), rounding)
        for number in range(1, depth + 1):
            conv = getattr(block, f"conv{number}")
            setattr(block, f"conv{number}", Int8Conv(conv, observed[conv]))
            setattr(block, f"act{number}", nn.Sequential(nn.ReLU(), Rounding(*ranges[block, f"act{number}"])))
