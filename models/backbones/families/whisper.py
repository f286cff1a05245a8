"""Whisper's encoder (Radford et al., 2023), from OpenAI's checkpoints on the hub.

It takes 5 seconds at a time and not the 30 that it was trained on, which would be mostly padding.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.backbones.checkpoints import rename_keys
from models.backbones.family import Network
from models.backbones.registry import SPECTROGRAM, BackboneSpec
from models.tensors import Tensors

SIZES = {"whisper-tiny": (384, 4), "whisper-base": (512, 6)}  # (width, layers)
HEAD_WIDTH = 64
POSITIONS = 1500
DYNAMIC_RANGE = 2  # This is 80 dB, on the scale of Whisper's input.
HUB_NAMES = {r"^(model\.)?encoder\.": "", r"^model\.": "", r"\.self_attn\.": "."}


class WhisperLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(3))
        self.k_proj = nn.Linear(width, width, bias=False)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, steps: Tensor) -> Tensor:
        normalised = self.self_attn_layer_norm(steps)
        query, key, value = (
            project(normalised).unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        steps = steps + self.out_proj(attended)
        return steps + self.fc2(functional.gelu(self.fc1(self.final_layer_norm(steps))))


class Whisper(Network):
    """The pooled vector is the last layer's mean over time."""

    unused_keys = ("decoder.", "proj_out.")

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        width, layers = SIZES[spec.architecture]
        self.body = nn.ModuleDict(
            {
                "conv1": nn.Conv1d(SPECTROGRAM.crop[0], width, 3, padding=1),
                "conv2": nn.Conv1d(width, width, 3, stride=2, padding=1),
                "embed_positions": nn.Embedding(POSITIONS, width),
                "layers": nn.Sequential(*(WhisperLayer(width) for _ in range(layers))),
                "layer_norm": nn.LayerNorm(width),
            }
        )

    def translate(self, tensors: Tensors) -> Tensors:
        return rename_keys(tensors, HUB_NAMES)

    def unmet_need(self, frames: int, height: int, width: int) -> str:
        fits = height == SPECTROGRAM.crop[0] and width <= 2 * POSITIONS
        return "" if fits else f"a spectrogram of {SPECTROGRAM.crop[0]} bands and at most 30 seconds"

    def forward(self, spectrograms: Tensor) -> dict[str, Tensor]:
        bands = spectrograms[:, 0].flip(1)  # (batch, band, time), the lowest first
        bands = torch.maximum(bands, bands.amax((1, 2), keepdim=True) - DYNAMIC_RANGE)
        steps = functional.gelu(self.body.conv2(functional.gelu(self.body.conv1(bands)))).mT
        steps = self.body.layers(steps + self.body.embed_positions.weight[: steps.shape[1]])
        return {"pooled": self.body.layer_norm(steps).mean(1)}
