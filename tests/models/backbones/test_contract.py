"""What every registered backbone promises, on random weights and the smallest inputs that work."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from models.backbones import sizes
from models.backbones.network import load_backbone
from models.backbones.registry import BACKBONES
from models.backbones.weights import fetch_backbone
from models.errors import ModelError
from tests.cuda.kernels import PRODUCTS
from tests.models.backbones.support import assert_agree, pixels

pytestmark = pytest.mark.slow

# Frames, height and width, where 32 x 64 pixels and clips of 4 frames will not do.
SIZES = {
    "c3d": (16, 96, 96),
    "dinov2-small": (1, 28, 42),
    "dinov2-base": (1, 28, 42),
    "whisper-tiny": (1, 80, 20),
    "whisper-base": (1, 80, 20),
    "inception-resnet-v2": (1, 75, 107),
    "xclip-base": (8, 32, 64),
    "grey": (1, 56, 56),
    "smolvlm": (1, 32, 32),
}
# The width of the default layer as each network's paper or model zoo gives it.
WIDTHS = {
    48: ["smolvlm"],  # the generated checkpoint's
    256: ["detr"],
    384: ["dinov2-small", "whisper-tiny"],
    512: ["resnet18", "resnet34", "vgg16", "vgg19", "inflated-resnet18", "cells"]
    + ["r3d-18", "mc3-18", "r2plus1d-18", "whisper-base", "xclip-base"],
    768: ["dinov2-base", "siglip-base", "siglip2-base"],
    1024: ["googlenet", "faster-rcnn"],
    1536: ["inception-resnet-v2"],
    2048: ["resnet50", "resnet101", "resnet152", "inflated-resnet50", "resnext101-3d", "slow-r50", "i3d-r50"]
    + ["r2plus1d-r50", "x3d-xs", "x3d-s", "x3d-m", "x3d-l"],
    2304: ["slowfast-r50", "slowfast-r101"],
    3136: ["grey"],
    4096: ["c3d"],
}
AXES = {"grid": 4, "conv5": 4, "regions": 3, "boxes": 3}  # the others have two


class FastHalfPrecision(TorchDispatchMode):
    """Runs half-precision products as a GPU does. On a CPU without bfloat16, C3D would take minutes."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return PRODUCTS.get(op, op)(*args, **(kwargs or {}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BACKBONES)
def test_contract(name, folder, tiny_vlm, capfd):
    spec = BACKBONES[name]
    card = fetch_backbone(name, str(tiny_vlm) if spec.has_language else "random", folder)
    backbone = load_backbone(folder)
    assert backbone.card == card
    assert card.weights == (tiny_vlm.name if spec.has_language else "random" if spec.needs_weights else "")
    assert (card.preprocessing.clip_frames > 1) == (spec.kind == "clip")
    assert not any(module.training for module in backbone.modules())
    assert not any(parameter.requires_grad for parameter in backbone.parameters())

    frames, height, width = SIZES.get(name, (4 if spec.kind == "clip" else 1, 32, 64))
    batch = pixels(2, frames, height, width, channels=spec.channels)
    with torch.inference_mode():
        together = backbone(batch)
        alone = backbone(batch[1:])
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16), FastHalfPrecision():
        halved = backbone(batch[1:])

    assert tuple(together) == spec.layers
    assert name in WIDTHS[together[spec.layers[0]].shape[-1]]
    if not spec.has_language:  # whose checkpoint is a generated one
        assert sizes.layer_width(name, spec.layers[0]) == together[spec.layers[0]].shape[-1]
    for layer, values in together.items():
        assert values.ndim == AXES.get(layer, 2) and len(values) == 2
        assert values.dtype == halved[layer].dtype == torch.float32
        assert values.isfinite().all() and halved[layer].isfinite().all()
        assert halved[layer].shape == alone[layer].shape
        if values[1].any() or alone[layer].any():
            assert_agree(alone[layer], values[1:])
    if "grid" in together and width > height:
        assert together["grid"].shape[2] > together["grid"].shape[1]
    if spec.kind == "detector":
        assert card.preprocessing.resize == card.preprocessing.crop
        assert together["boxes"].shape == (*together["scores"].shape, 4)
    else:  # a detector with random weights finds little; test_detectors.py gives each something to find
        for layer, values in together.items():
            assert not torch.equal(values[0], values[1])
            assert_agree(halved[layer], alone[layer], tolerance=0.1)

    with pytest.raises(ModelError, match=f"{name} takes uint8"):
        backbone(batch / 255)
    assert capfd.readouterr() == ("", "")
