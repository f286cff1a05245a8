"""torchvision's video ResNets: R3D, MC3 and R(2+1)D (Tran et al., 2018)."""

from torch import Tensor
from torchvision.models import get_model

from models.backbones.family import Network, fold_batch_norms, layers_before, pooled_and_grid
from models.backbones.registry import BackboneSpec


class VideoResNet(Network):
    unused_keys = ("fc.",)

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        self.body = layers_before("avgpool", get_model(spec.architecture))

    def prepare(self) -> None:
        fold_batch_norms(self.body)

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        return pooled_and_grid(self.body(clips))
