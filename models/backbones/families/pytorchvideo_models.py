"""pytorchvideo's Kinetics networks: Slow, I3D, R(2+1)D, SlowFast and X3D.

Only its models are imported. `pytorchvideo.transforms` needs a module that torchvision no longer has.
"""

import warnings
from unittest.mock import patch

import torch
from torch import Tensor, nn

from models.backbones.family import Network, fold_batch_norms, pooled_and_grid
from models.backbones.registry import BackboneSpec

with warnings.catch_warnings(action="ignore"):  # pytorchvideo uses deprecated parts of torch.
    # As it is imported, fvcore compiles two losses with `torch.jit.script`, which torch 2.16 lacks. No
    # network here uses them.
    with patch.object(torch.jit, "script", lambda function: function, create=True):
        import fvcore.nn  # noqa: F401
    from pytorchvideo.models import hub

FAST_FRAMES_PER_SLOW = 4


class PytorchVideo(Network):
    """A pytorchvideo network: a stem, four stages and a head without its classifier."""

    head_blocks = 1

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        self.body = getattr(hub, spec.architecture)()
        self.body.blocks[-1].proj = nn.Identity()
        self.unused_keys = (f"blocks.{len(self.body.blocks) - 1}.proj.",)

    def prepare(self) -> None:
        fold_batch_norms(self.body)

    def last_maps(self, clips: Tensor | list[Tensor]) -> Tensor:
        for block in self.body.blocks[: -self.head_blocks]:
            clips = block(clips)
        return clips  # type: ignore[return-value]

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        return pooled_and_grid(self.last_maps(clips))


class SlowFast(PytorchVideo):
    """SlowFast: the fast pathway sees every frame, the slow one a quarter; their channels are joined."""

    head_blocks = 2  # An extra block pools and joins the pathways.

    def unmet_need(self, frames: int, height: int, width: int) -> str:
        return f"a multiple of {FAST_FRAMES_PER_SLOW} frames" if frames % FAST_FRAMES_PER_SLOW else ""

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        frames = clips.shape[2]
        chosen = torch.linspace(0, frames - 1, frames // FAST_FRAMES_PER_SLOW).long()
        slow, fast = self.last_maps([clips[:, :, chosen], clips])
        return pooled_and_grid(torch.cat([slow.float().mean(2), fast.float().mean(2)], dim=1))


class X3D(PytorchVideo):
    """X3D, whose head projects the grid's average, so the pooled vector is wider than the grid."""

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        head = self.body.blocks[-1].pool
        maps = head.pre_act(head.pre_norm(head.pre_conv(self.last_maps(clips))))
        pooled = head.post_act(head.post_conv(maps.mean((2, 3, 4), keepdim=True)))
        return {**pooled_and_grid(maps), "pooled": pooled.flatten(1)}
