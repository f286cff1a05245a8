"""3D ResNeXt-101 (Hara et al., 2018), under the names of resnext-101-kinetics.pth."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.backbones.family import Network, fold_batch_norms, pooled_and_grid
from models.backbones.registry import BackboneSpec

GROUPS = 32
STAGES = ((3, 128, 1), (4, 256, 2), (23, 512, 2), (3, 1024, 2))  # (blocks, inner width, stride)


class Pointwise(nn.Module):
    """A 1 x 1 x 1 convolution, computed as a matrix product.

    A CPU convolution reorders its weights at each call, and these are most of the network's weights.
    """

    def __init__(self, conv: nn.Conv3d) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(conv.weight.flatten(1).T.contiguous()), conv.bias
        self.stride = conv.stride[0]

    def forward(self, maps: Tensor) -> Tensor:
        # Channels come last in memory already, so moving them there copies nothing.
        cells = maps[:, :, :: self.stride, :: self.stride, :: self.stride].movedim(1, -1)
        return functional.linear(cells, self.weight.T, self.bias).movedim(-1, 1)


class Bottleneck(nn.Module):
    """A bottleneck block: reduce to `width`, convolve in groups, expand to twice that, add the input."""

    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv3d(in_channels, width, 1, bias=False)
        self.bn1 = nn.BatchNorm3d(width)
        self.conv2 = nn.Conv3d(width, width, 3, stride, padding=1, groups=GROUPS, bias=False)
        self.bn2 = nn.BatchNorm3d(width)
        self.conv3 = nn.Conv3d(width, 2 * width, 1, bias=False)
        self.bn3 = nn.BatchNorm3d(2 * width)
        self.downsample = nn.Sequential()
        if in_channels != 2 * width:
            self.downsample.append(nn.Conv3d(in_channels, 2 * width, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm3d(2 * width))

    def forward(self, maps: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(maps)).relu_()
        inner = self.bn2(self.conv2(inner)).relu_()
        return self.bn3(self.conv3(inner)).add_(self.downsample(maps)).relu_()


class ResNeXt101(Network):
    unused_keys = ("fc.",)
    least_batch = 4  # The late layers have few cells and many weights, which a batch reads only once.

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv1=nn.Conv3d(3, 64, 7, stride=(1, 2, 2), padding=3, bias=False),
            bn1=nn.BatchNorm3d(64),
            relu=nn.ReLU(inplace=True),
            maxpool=nn.MaxPool3d(3, stride=2, padding=1),
        )
        in_channels = 64
        for number, (blocks, width, stride) in enumerate(STAGES, start=1):
            rest = (Bottleneck(2 * width, width, stride=1) for _ in range(blocks - 1))
            layers[f"layer{number}"] = nn.Sequential(Bottleneck(in_channels, width, stride), *rest)
            in_channels = 2 * width
        self.body = nn.Sequential(layers)

    def prepare(self) -> None:
        fold_batch_norms(self.body)
        for name, layer in list(self.body.named_modules()):
            if isinstance(layer, nn.Conv3d) and layer.kernel_size == (1, 1, 1):
                self.body.set_submodule(name, Pointwise(layer))

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        # The early layers' maps are large, and one clip's stay in a CPU's cache.
        parts = clips.split(1) if clips.is_cpu and self.is_prepared else [clips]
        return pooled_and_grid(self.body[-2:](torch.cat([self.body[:-2](part) for part in parts])))
