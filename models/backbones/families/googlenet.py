"""GoogLeNet (Szegedy et al., 2015), from torchvision's checkpoint. The grid is the last inception block."""

from torch import Tensor
from torchvision.models import googlenet

from models.backbones.family import Network, fold_batch_norms, layers_before, pooled_and_grid
from models.backbones.registry import BackboneSpec


class GoogLeNet(Network):
    unused_keys = ("fc.", "aux1.", "aux2.")

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        self.body = layers_before("avgpool", googlenet(aux_logits=False, init_weights=False))

    def prepare(self) -> None:
        fold_batch_norms(self.body)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return pooled_and_grid(self.body(images))
