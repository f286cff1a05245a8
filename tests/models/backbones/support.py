"""Inputs, reference networks and comparisons that the backbone tests share."""

import torch
from torch import nn

from models.backbones.network import load_backbone
from models.backbones.weights import fetch_backbone


def pixels(batch, frames, height, width, channels=3):
    """Noise whose rows differ in brightness, so that they differ even after pooling."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randint(0, 256, (batch, frames, height, width, channels), generator=generator)
    return (noise // torch.arange(1, batch + 1).view(-1, 1, 1, 1, 1)).to(torch.uint8)


def normalised(clips, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    """(batch, channels, time, height, width), or without time for single frames."""
    scaled = (clips / 255 - torch.tensor(mean)) / torch.tensor(std)
    return scaled.permute(0, 4, 1, 2, 3).squeeze(2).contiguous()


def as_if_trained(network):
    """A new network's batch norms do nothing or switch their branch off, which would hide mistakes."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.weight.data.uniform_(0.5, 1.0)
            layer.bias.data.normal_(0, 0.05)
            layer.running_mean.normal_(0, 0.05)
            layer.running_var.uniform_(0.8, 1.5)
    return network.eval()


def from_checkpoint(name, saved, folder, file="checkpoint.pth", **options):
    torch.save(saved, folder / file, **options)
    fetch_backbone(name, str(folder / file), folder)
    return load_backbone(folder)


def input_of(layer, network, inputs):
    """What reaches one layer when the whole network runs."""
    seen = []
    with layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0].clone())):
        network(inputs)
    return seen[0]


def assert_agree(found, expected, tolerance=1e-4):
    """Equal to within a share of the largest value, since random networks give features of any scale."""
    scale = expected.abs().max().item()
    assert scale > 0
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * scale)
