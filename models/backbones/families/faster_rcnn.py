"""torchvision's Faster R-CNN with a ResNet-50 feature pyramid (Ren et al., 2015).

A region's feature is the box head's output for the proposal that the detection came from. torchvision's own
`forward` discards it, so the detector's parts are run one by one here.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import fasterrcnn_resnet50_fpn
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import batched_nms

from models.backbones.checkpoints import rename_keys
from models.backbones.families.detections import top_detections
from models.backbones.family import Network, fold_batch_norms
from models.backbones.registry import BackboneSpec
from models.tensors import Tensors

THRESHOLD = 0.3  # SAAT uses this threshold.
COARSEST_STRIDE = 32
# The published file is older than the wrapping of these convolutions in containers.
PUBLISHED_NAMES = {
    r"(\.fpn\.\w+_blocks\.\d)\.(weight|bias)$": r"\1.0.\2",
    r"^rpn\.head\.conv\.(weight|bias)$": r"rpn.head.conv.0.0.\1",
}


class FasterRcnn(Network):
    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        self.body = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)

    def translate(self, tensors: Tensors) -> Tensors:
        return rename_keys(tensors, PUBLISHED_NAMES)

    def prepare(self) -> None:
        for layer in self.body.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eps = 0.0  # The COCO weights were trained with no epsilon.
        fold_batch_norms(self.body.backbone)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        height, width = images.shape[2:]
        padded = functional.pad(images, (0, -width % COARSEST_STRIDE, 0, -height % COARSEST_STRIDE))
        pyramid = {level: maps.float() for level, maps in self.body.backbone(padded).items()}
        sizes = [(height, width)] * len(images)
        heads = self.body.roi_heads
        with torch.autocast(images.device.type, enabled=False):  # Half precision would round the boxes.
            proposals, _ = self.body.rpn(ImageList(padded, sizes), pyramid)
            features = heads.box_head(heads.box_roi_pool(pyramid, proposals, sizes))  # (all proposals, 1024)
            scale = images.new_tensor([width, height, width, height])
            frames = [
                self._detect(regions, boxes, scale)
                for regions, boxes in zip(features.split([len(p) for p in proposals]), proposals, strict=True)
            ]
        return {layer: torch.cat([frame[layer] for frame in frames]) for layer in frames[0]}

    def _detect(self, regions: Tensor, proposals: Tensor, scale: Tensor) -> dict[str, Tensor]:
        """Return one frame's objects: each proposal refined for each likely class, then NMS."""
        heads = self.body.roi_heads
        logits, corrections = heads.box_predictor(regions)
        scores = logits.softmax(-1)  # (proposals, classes); class 0 is the background
        scores[:, 0] = 0
        rows, classes = torch.where(scores >= THRESHOLD)
        corrections = corrections.unflatten(1, (-1, 4))[rows, classes]
        corners = heads.box_coder.decode_single(corrections, proposals[rows]).clamp(min=0).minimum(scale)
        is_inside_frame = (corners[:, 2:] > corners[:, :2]).all(1)
        scores = scores[rows, classes].where(is_inside_frame, 0)
        kept = batched_nms(corners, scores, classes, heads.nms_thresh)
        return top_detections(
            regions[None, rows[kept]], corners[None, kept] / scale, scores[None, kept], THRESHOLD
        )
