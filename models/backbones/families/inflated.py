"""ImageNet ResNets inflated in time, as in I3D (Carreira and Zisserman, 2017).

An N x N kernel becomes N x N x N: it is repeated N times along time and divided by N. Such a kernel gives
the same result as averaging N neighbouring frames and applying the 2D kernel once, at an Nth of the
arithmetic, so that is how it is computed here.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from models.backbones.card import Preprocessing
from models.backbones.checkpoints import Checkpoint
from models.backbones.families.timm_models import TimmModel
from models.backbones.family import pooled_and_grid


class Inflated(nn.Module):
    """A 2D layer applied to the mean of each window of `length` frames, one window every `stride` frames."""

    def __init__(self, layer: nn.Module, length: int, stride: int) -> None:
        super().__init__()
        self.layer = layer
        self.length = length
        self.stride = stride

    def forward(self, clips: Tensor) -> Tensor:
        frames = clips.permute(0, 2, 3, 4, 1)  # (batch, time, height, width, channels), as in memory
        if self.length == 1:
            frames = frames[:, :: self.stride]
        else:
            windows = self._windows(frames).expand(len(frames), -1, -1)
            frames = torch.bmm(windows, frames.flatten(2)).unflatten(2, frames.shape[2:])
        maps = self.layer(frames.flatten(0, 1).permute(0, 3, 1, 2))  # (batch * time, channels, rows, columns)
        return maps.unflatten(0, frames.shape[:2]).transpose(1, 2)

    def _windows(self, frames: Tensor) -> Tensor:
        """Return the weight of each frame in each window, as (windows, time)."""
        time = frames.shape[1]
        centres = torch.arange(0, time, self.stride, device=frames.device)
        offsets = torch.arange(self.length, device=frames.device) - self.length // 2
        # The first and last frames are repeated. Zeros would dim the ends, and a still clip would no
        # longer give what the 2D network gives.
        members = (centres[:, None] + offsets).clamp(0, time - 1)
        return torch.eye(time, device=frames.device, dtype=frames.dtype)[members].mean(1)


class InflatedResNet(TimmModel):
    """An inflated ResNet. Convolutions stride in time as in space; as in I3D, the first pooling does not."""

    is_faster_in_onnx = True  # The convolutions are 2D.

    def preprocessing(self, checkpoint: Checkpoint) -> Preprocessing:
        return replace(super().preprocessing(checkpoint), clip_frames=16)

    def prepare(self) -> None:
        super().prepare()  # This folds every batch norm into its convolution.
        for name, layer in list(self.body.named_modules()):
            if isinstance(layer, nn.Conv2d):
                self.body.set_submodule(name, Inflated(layer, layer.kernel_size[0], layer.stride[0]))
        self.body.maxpool = Inflated(self.body.maxpool, length=1, stride=1)

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        return pooled_and_grid(self.body.forward_features(clips))
