"""The 3D networks load checkpoints in their published layouts, generated here with random values."""

import pytest
import torch
import torchvision
from pytorchvideo.models import hub
from pytorchvideo.models.resnet import create_bottleneck_block, create_resnet
from torch import nn
from torch.nn import functional

from models.errors import ModelError
from tests.models.backbones.support import (
    as_if_trained,
    assert_agree,
    from_checkpoint,
    input_of,
    normalised,
    pixels,
)

pytestmark = pytest.mark.slow

# Each layer's name in c3d.pickle, its name in mmaction2, and the shape of its weight.
C3D_LAYERS = [
    ("conv1", "conv1a.conv", (64, 3, 3, 3, 3)),
    ("conv2", "conv2a.conv", (128, 64, 3, 3, 3)),
    ("conv3a", "conv3a.conv", (256, 128, 3, 3, 3)),
    ("conv3b", "conv3b.conv", (256, 256, 3, 3, 3)),
    ("conv4a", "conv4a.conv", (512, 256, 3, 3, 3)),
    ("conv4b", "conv4b.conv", (512, 512, 3, 3, 3)),
    ("conv5a", "conv5a.conv", (512, 512, 3, 3, 3)),
    ("conv5b", "conv5b.conv", (512, 512, 3, 3, 3)),
    ("fc6", "fc6", (4096, 8192)),
    ("fc7", "fc7", (4096, 4096)),
    ("fc8", None, (487, 4096)),
]


def count(tensors):
    return sum(tensor.numel() for tensor in tensors)


@pytest.fixture(scope="module")
def c3d_pickle():
    tensors = {}
    for name, _, shape in C3D_LAYERS:
        tensors[f"{name}.weight"] = nn.init.kaiming_uniform_(torch.empty(shape))
        tensors[f"{name}.bias"] = torch.randn(shape[0])
    assert (len(tensors), count(tensors.values())) == (22, 79_991_015)
    return tensors


def test_c3d_pickle_gives_what_the_papers_layers_give_on_bgr(c3d_pickle, folder):
    backbone = from_checkpoint("c3d", c3d_pickle, folder, "c3d.pickle", _use_new_zipfile_serialization=False)
    assert count(backbone.parameters()) == 77_995_776
    assert backbone.card.preprocessing.resize == (128, 171)

    def through(maps, *names):
        for name in names:
            weight, bias = c3d_pickle[f"{name}.weight"], c3d_pickle[f"{name}.bias"]
            linear = weight.ndim == 2
            maps = (
                functional.linear(maps, weight, bias)
                if linear
                else functional.conv3d(maps, weight, bias, 1, 1)
            )
            maps = maps.relu()
        return maps

    clips = pixels(1, 16, 96, 96)
    maps = (clips[..., [2, 1, 0]] - torch.tensor([90.25, 97.66, 101.41])).permute(0, 4, 1, 2, 3)
    maps = functional.max_pool3d(through(maps, "conv1"), (1, 2, 2))
    for names in (["conv2"], ["conv3a", "conv3b"], ["conv4a", "conv4b"]):
        maps = functional.max_pool3d(through(maps, *names), 2)
    conv5b = through(maps, "conv5a", "conv5b")
    fc6 = through(functional.max_pool3d(conv5b, 2, padding=(0, 1, 1)).flatten(1), "fc6")
    found = backbone(clips)
    assert_agree(found["grid"], conv5b.mean(2).permute(0, 2, 3, 1))
    assert_agree(found["fc6"], fc6)
    assert_agree(found["fc7"], through(fc6, "fc7"))
    for size in [(8, 112, 112), (32, 112, 112), (16, 128, 112), (16, 112, 95)]:
        with pytest.raises(ModelError, match="c3d cannot take .* 16x112x112"):
            backbone(pixels(1, *size))


@pytest.mark.parametrize("fine_tuned", [False, True])
def test_mmactions_c3d_has_its_own_preprocessing(fine_tuned, c3d_pickle, folder):
    saved = {
        f"{theirs}.{part}": c3d_pickle[f"{name}.{part}"]
        for name, theirs, _ in C3D_LAYERS[:-1]
        for part in ("weight", "bias")
    }
    if fine_tuned:
        head = {"cls_head.fc_cls.weight": torch.ones(101, 4096), "cls_head.fc_cls.bias": torch.ones(101)}
        saved = {"meta": {}, "state_dict": {f"backbone.{key}": value for key, value in saved.items()} | head}
    backbone = from_checkpoint("c3d", saved, folder)
    assert all(
        torch.equal(value, c3d_pickle[key]) for key, value in backbone.network.body.state_dict().items()
    )
    found = backbone.card.preprocessing
    assert (found.resize, found.mean, found.std, found.bgr) == (128, (104, 117, 128), (1, 1, 1), False)


def resnext_key(key):
    """A key of pytorchvideo's ResNet as resnext-101-kinetics.pth names it."""
    _, stage, *rest = key.split(".")
    if stage == "0":
        return f"module.{'conv1' if rest[0] == 'conv' else 'bn1'}.{rest[-1]}"
    if stage == "5":
        return f"module.fc.{rest[-1]}"
    names = {"branch1_conv": "downsample.0", "branch1_norm": "downsample.1"}
    for number, letter in enumerate("abc", start=1):
        names |= {f"conv_{letter}": f"conv{number}", f"norm_{letter}": f"bn{number}"}
    return f"module.layer{stage}.{rest[1]}.{names[rest[-2]]}.{rest[-1]}"


def test_resnext_agrees_with_one_built_from_pytorchvideos_blocks(folder):
    def twice_as_wide(*, dim_inner, **options):
        return create_bottleneck_block(dim_inner=2 * dim_inner, **options)

    reference = create_resnet(
        model_depth=101,
        stem_conv_kernel_size=(7, 7, 7),
        stem_pool_kernel_size=(3, 3, 3),
        stem_pool_stride=(2, 2, 2),
        stage_conv_a_kernel_size=(1, 1, 1),
        stage_conv_b_kernel_size=(3, 3, 3),
        stage_conv_b_num_groups=(32,) * 4,
        bottleneck=twice_as_wide,
        head_pool=nn.AdaptiveAvgPool3d,
    )
    for stage in reference.blocks[2:5]:  # pytorchvideo would stride in time in the block's first convolution
        first = stage.res_blocks[0]
        first.branch1_conv.stride = first.branch2.conv_b.stride = (2, 2, 2)
    as_if_trained(reference)
    tensors = {
        resnext_key(key): value for key, value in reference.state_dict().items() if "batches" not in key
    }
    assert (len(tensors), count(reference.parameters())) == (522, 48_340_816)

    saved = {"epoch": 200, "arch": "resnext-101", "state_dict": tensors, "optimizer": {"state": {}}}
    backbone = from_checkpoint("resnext101-3d", saved, folder, _use_new_zipfile_serialization=False)
    clips = pixels(1, 16, 48, 48)
    inputs = (clips - torch.tensor([114.7748, 107.7354, 99.475])).permute(0, 4, 1, 2, 3)
    assert_agree(backbone(clips)["pooled"], input_of(reference.blocks[-1].proj, reference, inputs).flatten(1))


@pytest.mark.parametrize(
    ("name", "millions"),  # as pytorchvideo's model zoo lists them
    [
        ("slow-r50", 32.45),
        ("i3d-r50", 28.04),
        ("r2plus1d-r50", 28.11),
        ("slowfast-r50", 34.57),
        ("x3d-m", 3.79),
    ],
)
def test_pytorchvideo_networks_give_what_their_classifiers_read(name, millions, folder):
    reference = as_if_trained(getattr(hub, name.replace("-", "_"))())
    assert count(reference.parameters()) / 1e6 == pytest.approx(millions, abs=0.01)
    backbone = from_checkpoint(name, {"model_state": reference.state_dict()}, folder, "model.pyth")
    for layer_name, layer in list(reference.named_modules()):
        if isinstance(layer, nn.AvgPool3d):  # sized for full clips
            reference.set_submodule(layer_name, nn.AdaptiveAvgPool3d(1))
    clips = pixels(1, 8, 32, 64)
    inputs = normalised(clips, (0.45,) * 3, (0.225,) * 3)
    if name == "slowfast-r50":
        inputs = [inputs[:, :, [0, 7]], inputs]
        with pytest.raises(ModelError, match="a multiple of 4 frames"):
            backbone(clips[:, :6])
    assert_agree(backbone(clips)["pooled"], input_of(reference.blocks[-1].proj, reference, inputs).flatten(1))


@pytest.mark.parametrize("name", ["r3d-18", "mc3-18", "r2plus1d-18"])
def test_torchvision_networks_give_what_their_classifiers_read(name, folder):
    published = torchvision.models.get_model_weights(name.replace("-", "_")).DEFAULT
    reference = as_if_trained(torchvision.models.get_model(name.replace("-", "_")))
    assert count(reference.parameters()) == published.meta["num_params"]
    backbone = from_checkpoint(name, reference.state_dict(), folder)
    recipe, ours = published.transforms(), backbone.card.preprocessing
    assert (ours.resize, ours.crop) == (tuple(recipe.resize_size), tuple(recipe.crop_size))
    clips = pixels(1, 4, 32, 32)
    expected = input_of(reference.fc, reference, normalised(clips, recipe.mean, recipe.std))
    assert_agree(backbone(clips)["pooled"], expected)
