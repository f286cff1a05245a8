import pytest
import timm
import torch
from torch import nn

from tests.models.backbones.support import as_if_trained, assert_agree, from_checkpoint, normalised, pixels


@pytest.fixture
def flat(request):
    return as_if_trained(timm.create_model(getattr(request, "param", "resnet18")))


@pytest.fixture
def inflated(flat, folder):
    return from_checkpoint(f"inflated-{flat.pretrained_cfg['architecture']}", flat.state_dict(), folder)


def with_3d_kernels(network):
    """I3D's inflation taken literally: each N x N kernel repeated N times and divided by N."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Conv2d):
            size, stride = layer.kernel_size[0], layer.stride[0]
            cube = nn.Conv3d(
                layer.in_channels, layer.out_channels, size, stride, (0, *layer.padding), bias=False
            )
            cube.weight.copy_(layer.weight[:, :, None].repeat(1, 1, size, 1, 1) / size)
            repeat_ends = nn.ReplicationPad3d((0, 0, 0, 0, size // 2, size // 2))
            network.set_submodule(name, nn.Sequential(repeat_ends, cube))
        elif isinstance(layer, nn.BatchNorm2d):
            norm = nn.BatchNorm3d(layer.num_features)
            norm.load_state_dict(layer.state_dict())
            network.set_submodule(name, norm)
    network.maxpool = nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1))
    return network.eval()


@pytest.mark.parametrize("flat", ["resnet18", "resnet50"], indirect=True)
def test_a_still_clip_of_any_length_gives_what_the_2d_network_gives(flat, inflated):
    images = pixels(2, 1, 48, 64)
    maps = flat.forward_features(normalised(images))
    for frames in (1, 5, 16):
        found = inflated(images.expand(-1, frames, -1, -1, -1))
        assert_agree(found["grid"], maps.permute(0, 2, 3, 1))
        assert_agree(found["pooled"], maps.mean((2, 3)))


def test_a_moving_clip_gives_what_3d_kernels_give(flat, inflated):
    network = with_3d_kernels(flat)
    for frames in (7, 16, 24):
        clips = pixels(2, frames, 32, 48)
        maps = network.forward_features(normalised(clips))
        assert_agree(inflated(clips)["grid"], maps.mean(2).permute(0, 2, 3, 1))


def test_it_sees_the_order_of_frames_but_not_the_direction_of_time(inflated):
    # With 17 frames every stride lands on both ends, so that the sampling is symmetric too.
    clip = pixels(17, 1, 32, 32).transpose(0, 1)
    forwards = inflated(clip)["pooled"]
    assert_agree(inflated(clip.flip(1))["pooled"], forwards)
    shuffled = inflated(clip[:, torch.randperm(17)])["pooled"]
    assert (shuffled - forwards).abs().max() > 0.01 * forwards.max()
