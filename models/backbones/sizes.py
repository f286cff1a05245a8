"""How large the registered backbones and their features are, for planning a run with no network."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from models.backbones.card import CONFIG_FILE
from models.backbones.registry import BACKBONES, IMAGENET
from models.errors import ModelError


class Size(NamedTuple):
    """The default weights' download, a feature vector's width, and the grid's cells at the default size."""

    megabytes: int
    width: int
    cells: int = 49
    context: int = 0  # A vision-language model reads at most this many tokens.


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
    "siglip2-base": Size(1501, 768, 196),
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
    "smolvlm": Size(1026, 576, 64, 8192),
    "whisper-tiny": Size(151, 384),
    "whisper-base": Size(290, 512),
    "grey": Size(0, 56 * 56),
}
FULLY_CONNECTED = 4096  # This is the width of fc6 and fc7.
FRAME_MARK_TOKENS = 3  # A chat template puts at least this many tokens around each frame.
MIN_CAPTION_TOKENS = 32  # The frames and the prompt must leave this much of the context free.


def backbone_size(backbone: str, source: str = "") -> Size | None:
    """Return a backbone's sizes with the weights from `source`, or None if they are not known yet.

    A vision-language model's sizes depend on its weights. They are read from its folder or the hub's cache.
    """
    if backbone not in SIZES:
        return None
    if not BACKBONES[backbone].has_language or source in ("", BACKBONES[backbone].weights):
        return SIZES[backbone]
    from huggingface_hub import try_to_load_from_cache

    with suppress(OSError, ValueError, KeyError, TypeError, ZeroDivisionError):  # FetchWeights reports these.
        folder = Path(source).expanduser()
        file = folder / CONFIG_FILE if folder.exists() else try_to_load_from_cache(source, CONFIG_FILE)
        if not isinstance(file, str | Path):
            return None
        config = json.loads(Path(file).read_bytes())
        vision, text = config["vision_config"], config["text_config"]
        side = vision["image_size"] // vision["patch_size"] // config["scale_factor"]
        return Size(0, text["hidden_size"], side**2, text.get("max_position_embeddings", 0))
    return None


def check_context(backbone: str, source: str, frames: int) -> None:
    """Refuse more frames than a vision-language model can read, if its sizes are known already."""
    if (size := backbone_size(backbone, source)) and size.context:
        most = (size.context - 2 * MIN_CAPTION_TOKENS) // (size.cells + FRAME_MARK_TOKENS)
        if frames > most:
            raise ModelError(
                f"{frames:,} frames of {size.cells} tokens each do not fit into the {size.context:,} tokens "
                f"that the language model can read, with a prompt and a caption. Set vlm.frames to {most} "
                "or less."
            )


def layer_width(backbone: str, layer: str, source: str = "") -> int:
    sizes = backbone_size(backbone, source) or SIZES[backbone]
    return FULLY_CONNECTED if layer.startswith("fc") else sizes.width


def sample_bytes(backbone: str, layer: str, size: int = 0, parts: int = 0, source: str = "") -> int | None:
    """Return the bytes that a store holds for one frame or clip, or None if they are not known."""
    if not (sizes := backbone_size(backbone, source)):
        return None
    width, cells = layer_width(backbone, layer, source), sizes.cells
    area = (size / (BACKBONES[backbone].preprocessing or IMAGENET).crop[0]) ** 2 if size else 1
    float16_vectors = {
        "grid": parts**2 or cells * area,
        "conv5": parts**2 or 4 * cells * area,
        "regions": parts or cells,
        "pixels": area,
    }
    return round(2 * float16_vectors[layer] * width) if layer in float16_vectors else 4 * width
