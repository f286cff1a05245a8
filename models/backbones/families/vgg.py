"""VGG-16 and VGG-19 (Simonyan and Zisserman, 2015), from timm's checkpoints or torchvision's."""

import torch
from torch import Tensor
from torch.nn import functional

from models.backbones.checkpoints import rename_keys
from models.backbones.families.timm_models import TimmModel
from models.backbones.family import pooled_and_grid, pooled_to
from models.tensors import Tensors

TORCHVISION_NAMES = {
    r"^classifier\.0\.": "pre_logits.fc1.",
    r"^classifier\.3\.": "pre_logits.fc2.",
    r"^classifier\.6\.": "head.fc.",
}


class Vgg(TimmModel):
    """The grid is pool5, and conv5 is the map of twice the size before that pooling. All follow a ReLU."""

    def translate(self, tensors: Tensors) -> Tensors:
        tensors = rename_keys(tensors, TORCHVISION_NAMES)
        for key, expected in self.body.pre_logits.state_dict(prefix="pre_logits.").items():
            if key in tensors and tensors[key].numel() == expected.numel():
                tensors[key] = tensors[key].reshape(expected.shape)  # timm's fc6 and fc7 are convolutions.
        return tensors

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        conv5 = self.body.features[:-1](images)
        pool5 = self.body.features[-1](conv5)
        first, second = self.body.pre_logits.fc1, self.body.pre_logits.fc2
        # The cells are flattened channels last, like the weights in memory, so that 400 MB are not copied.
        cells = pooled_to(pool5, side=7).flatten(1)
        with torch.autocast(cells.device.type, enabled=False):  # It would cast those weights for each batch.
            fc6 = functional.linear(cells, first.weight.permute(0, 2, 3, 1).flatten(1), first.bias).relu()
            fc7 = functional.linear(fc6, second.weight.flatten(1), second.bias).relu()
        return {**pooled_and_grid(pool5), "fc6": fc6, "fc7": fc7, "conv5": conv5.permute(0, 2, 3, 1)}
