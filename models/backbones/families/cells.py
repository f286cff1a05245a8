"""Uses the cells of a ResNet's grid as regions, for pictures whose objects no detector knows."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from models.backbones.card import Preprocessing
from models.backbones.checkpoints import Checkpoint
from models.backbones.families.timm_models import TimmModel
from models.backbones.family import pooled_to

SIDE = 3


class Cells(TimmModel):
    def preprocessing(self, checkpoint: Checkpoint) -> Preprocessing:
        trained = super().preprocessing(checkpoint)
        return replace(trained, resize=trained.crop)  # Nothing is cropped, so the cells tile the frame.

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.body.forward_features(images).float()
        regions = pooled_to(maps, SIDE).flatten(1, 2)  # The cells are ordered row by row.
        centres = (torch.arange(SIDE, device=maps.device) + 0.5) / SIDE
        middles = torch.cartesian_prod(centres, centres).flip(1)  # (cells, 2): x, y
        boxes = functional.pad(middles, (0, 2), value=1 / SIDE)
        return {
            "regions": regions,
            "boxes": boxes.expand(len(maps), -1, -1),
            "scores": maps.new_ones(regions.shape[:2]),
        }
