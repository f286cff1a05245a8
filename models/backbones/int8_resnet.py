"""A ResNet of timm in static int8: rounding steps that ONNX Runtime fuses with the layers between them."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.backbones.calibration import CalibrationPass, Observed, observe
from models.backbones.int8 import rounded_weights


class Rounding(nn.Module):
    """Rounds values to 256 levels between two bounds."""

    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self.scale = max(high - low, 1e-6) / 255
        self.zero = round(-low / self.scale)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(maps, self.scale, self.zero, 0, 255)


def _dequantise(weight: Tensor, scale: Tensor) -> Tensor:
    """Scale int8 kernels to float32. An exported product would be folded into float32 weights."""
    if not torch.onnx.is_in_onnx_export():
        return weight * scale[:, None, None, None]
    inputs = weight, scale, torch.zeros(len(scale), dtype=torch.int8)
    return torch.onnx.ops.symbolic(
        "DequantizeLinear", inputs, {"axis": 0}, dtype=scale.dtype, shape=weight.shape
    )


class Int8Conv(nn.Module):
    """An int8 convolution whose bias corrects the mean error of the rounded weights (Nagel et al., 2019)."""

    def __init__(self, conv: Any, observed: Observed) -> None:
        super().__init__()
        rounded, self.scale = rounded_weights(conv.weight.flatten(1))
        self.weight = rounded.reshape(conv.weight.shape).to(torch.int8)
        error = conv.weight - _dequantise(self.weight, self.scale)
        self.bias = conv.bias + error.sum((2, 3)) @ observed.input_mean
        self.geometry = conv.stride, conv.padding, conv.dilation, conv.groups

    def forward(self, maps: Tensor) -> Tensor:
        return functional.conv2d(maps, _dequantise(self.weight, self.scale), self.bias, *self.geometry)


def quantise_resnet(resnet: Any, run: CalibrationPass) -> None:
    """Quantise a ResNet whose batch norms are folded.

    The stem and the first block stay float32. They do a twelfth of the arithmetic, and rounding them would
    give most of the error.
    """
    blocks = [*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4]
    observed = observe((layer for layer in resnet.modules() if isinstance(layer, nn.Conv2d | nn.ReLU)), run)
    depth = 3 if hasattr(blocks[0], "conv3") else 2
    ranges = {
        (block, name): observed[layer].output_range
        for block in blocks
        for name, layer in block.named_modules()
        if layer in observed
    }
    setattr(blocks[0], f"act{depth}", nn.Sequential(nn.ReLU(), Rounding(*ranges[blocks[0], f"act{depth}"])))
    for previous, block in pairwise(blocks):
        branch = ranges[block, f"conv{depth}"]
        shortcut = ranges[block, "downsample.0"] if block.downsample else ranges[previous, f"act{depth}"]
        # The branch and the shortcut are each clipped below minus the other's maximum, since the ReLU
        # turns such a sum into 0 anyway.
        setattr(block, f"bn{depth}", Rounding(max(branch[0], -shortcut[1]), branch[1]))
        if block.downsample:
            conv = block.downsample[0]
            rounding = Rounding(max(shortcut[0], -branch[1]), shortcut[1])
            block.downsample = nn.Sequential(Int8Conv(conv, observed[conv]), rounding)
        for number in range(1, depth + 1):
            conv = getattr(block, f"conv{number}")
            setattr(block, f"conv{number}", Int8Conv(conv, observed[conv]))
            setattr(block, f"act{number}", nn.Sequential(nn.ReLU(), Rounding(*ranges[block, f"act{number}"])))
