"""How large the registered backbones and their features are, for planning a run with no network."""

from typing import NamedTuple

from models.backbones.registry import BACKBONES, IMAGENET


class Size(NamedTuple):
    megabytes: int  # of the default weights' download
    width: int  # of the feature vectors
    cells: int = 49  # of the grid, at the backbone's own input size


SIZES = {
    "resnet18": Size(47, 512),
    "resnet34": Size(87, 512),
    "resnet50": Size(102, 2048),
    "resnet101": Size(179, 2048),
    "resnet152": Size(241, 2048),
    "inception-resnet-v2": Size(224, 1536, 64),
    "vgg16": Size(553, 512),
    "vgg19": Size(575, 512),
    "googlenet": Size(52, 1024),
    "dinov2-small": Size(88, 384, 256),
    "dinov2-base": Size(346, 768, 256),
    "siglip-base": Size(813, 768, 196),
    "inflated-resnet18": Size(47, 512),
    "inflated-resnet50": Size(102, 2048),
    "xclip-base": Size(786, 512),
    "c3d": Size(313, 512, 16),
    "resnext101-3d": Size(190, 2048, 16),
    "slow-r50": Size(260, 2048, 64),
    "slowfast-r50": Size(277, 2304, 64),
    "slowfast-r101": Size(503, 2304, 64),
    "i3d-r50": Size(225, 2048, 64),
    "r2plus1d-r50": Size(226, 2048, 64),
    "x3d-xs": Size(31, 2048, 36),
    "x3d-s": Size(31, 2048, 36),
    "x3d-m": Size(31, 2048, 64),
    "x3d-l": Size(50, 2048, 144),
    "r3d-18": Size(134, 512),
    "mc3-18": Size(47, 512),
    "r2plus1d-18": Size(126, 512),
    "detr": Size(167, 256, 100),
    "faster-rcnn": Size(168, 1024, 100),
    "cells": Size(47, 512),
    "smolvlm": Size(1026, 576, 64),
    "whisper-tiny": Size(151, 384),
    "whisper-base": Size(290, 512),
    "grey": Size(0, 56 * 56),
}
FULLY_CONNECTED = 4096  # the width of fc6 and fc7


def layer_width(backbone: str, layer: str) -> int:
    return FULLY_CONNECTED if layer.startswith("fc") else SIZES[backbone].width


def sample_bytes(backbone: str, layer: str, size: int = 0, parts: int = 0) -> int | None:
    """What a store holds for one frame or clip, or None for a backbone that is not registered."""
    if backbone not in SIZES:
        return None
    width, cells = layer_width(backbone, layer), SIZES[backbone].cells
    area = (size / (BACKBONES[backbone].preprocessing or IMAGENET).crop[0]) ** 2 if size else 1
    halves = {
        "grid": parts**2 or cells * area,
        "conv5": parts**2 or 4 * cells * area,
        "regions": parts or cells,
        "pixels": area,
    }
    return round(2 * halves[layer] * width) if layer in halves else 4 * width
