"""C3D (Tran et al., 2015), from c3d.pickle or mmaction2's checkpoints."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.backbones.card import Preprocessing
from models.backbones.checkpoints import Checkpoint, rename_keys
from models.backbones.family import Network, pooled_and_grid
from models.backbones.registry import BackboneSpec
from models.backbones.winograd import WinogradConv3d
from models.tensors import Tensors

# c3d.pickle is a conversion of the Caffe model: BGR, minus the channel averages of its mean clip.
CAFFE = Preprocessing(
    (128, 171), (112, 112), "bilinear", (90.25, 97.66, 101.41), (1.0, 1.0, 1.0), bgr=True, clip_frames=16
)
MMACTION = replace(CAFFE, resize=128, mean=(104.0, 117.0, 128.0), bgr=False)
MMACTION_NAMES = {r"^backbone\.": "", r"^conv([12])a\.conv\.": r"conv\1.", r"\.conv\.": "."}

# Each stage lists the convolutions before one pooling, and their width.
STAGES = (
    (("conv1",), 64),
    (("conv2",), 128),
    (("conv3a", "conv3b"), 256),
    (("conv4a", "conv4b"), 512),
    (("conv5a", "conv5b"), 512),
)


class C3D(Network):
    """The C3D network. fc6 and fc7 are taken after their ReLU. The grid is conv5b, averaged over time."""

    unused_keys = ("fc8.", "cls_head.")

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        self.body = nn.ModuleDict()
        in_channels = 3
        for names, width in STAGES:
            for name in names:
                self.body[name] = WinogradConv3d(in_channels, width)
                in_channels = width
        self.body["fc6"] = nn.Linear(512 * 4 * 4, 4096)
        self.body["fc7"] = nn.Linear(4096, 4096)
        self.pools = nn.ModuleList(
            [
                nn.MaxPool3d((1, 2, 2)),
                *(nn.MaxPool3d(2) for _ in range(3)),
                nn.MaxPool3d(2, padding=(0, 1, 1)),
            ]
        )

    def translate(self, tensors: Tensors) -> Tensors:
        return rename_keys(tensors, MMACTION_NAMES)

    def preprocessing(self, checkpoint: Checkpoint) -> Preprocessing:
        return MMACTION if any("conv1a.conv." in key for key in checkpoint.tensors) else CAFFE

    def prepare(self) -> None:
        # The first stage has too few channels to gain from Winograd's algorithm, and the last too few frames.
        for names, _ in STAGES[1:-1]:
            for name in names:
                self.body[name].prepare()

    def unmet_need(self, frames: int, height: int, width: int) -> str:
        # These are the sizes that pool down to the 1 x 4 x 4 map that fc6 reads.
        fits = 16 <= frames < 32 and 96 <= height < 128 and 96 <= width < 128
        return "" if fits else "16 to 31 frames with sides of 96 to 127 pixels"

    def first_stage(self, clips: Tensor) -> Tensor:
        conv = self.body["conv1"]
        if not (self.is_prepared and clips.is_cpu):
            return self.pools[0](conv(clips).relu_())
        # Frames are convolved one at a time, to stay in the cache. A clip's maps take 51 MB before pooling.
        threes = functional.pad(clips, (0, 0, 0, 0, 1, 1)).unfold(2, 3, 1)  # (clip, 3, frame, h, w, 3)
        frames = threes.permute(2, 0, 3, 4, 1, 5).flatten(4).movedim(-1, 2)  # (frame, clip, 9, h, w)
        kernel = conv.weight.flatten(1, 2)
        maps = [functional.max_pool2d(functional.conv2d(f, kernel, conv.bias, padding=1), 2) for f in frames]
        return torch.stack([frame.movedim(1, -1) for frame in maps], 1).relu_().movedim(-1, 1)

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        clips = self.first_stage(clips)
        for (names, _), pool in zip(STAGES[1:], self.pools[1:], strict=True):
            for name in names:
                clips = self.body[name](clips).relu_()
            before_pooling, clips = clips, pool(clips)
        fc6 = self.body["fc6"](clips.flatten(1)).relu_()
        return {"fc6": fc6, "fc7": self.body["fc7"](fc6).relu_(), **pooled_and_grid(before_pooling)}
