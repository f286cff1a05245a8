"""A fetched backbone, ready to turn decoded pixels into features."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from models.backbones.card import HOW_TO_FIX, BackboneCard
from models.backbones.checkpoints import differences, without_counters
from models.backbones.family import Network, build_network
from models.backbones.registry import find_backbone
from models.errors import ModelError

# With these words, torch reports that a map has shrunk below a kernel's size.
SHRUNK_TO_NOTHING = re.compile(r"too small|Kernel size can't be greater|smaller than kernel size")


class Backbone(nn.Module):
    """A frozen network behind the normalisation that its weights expect."""

    mean: Tensor
    std: Tensor

    def __init__(self, card: BackboneCard, network: Network) -> None:
        super().__init__()
        self.card = card
        self.spec = network.spec
        self.network = network
        self.channels = self.spec.channels
        self.register_buffer("mean", torch.tensor(card.preprocessing.mean[: self.channels]))
        self.register_buffer("std", torch.tensor(card.preprocessing.std[: self.channels]))

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Return every layer in float32, from uint8 RGB of (batch, clip frames, height, width, channels)."""
        self._check(pixels)
        if self.card.preprocessing.bgr:
            pixels = pixels.flip(-1)
        # The statistics are expanded to a row of pixels, since broadcasting three channels is much slower.
        mean, std = (values.expand(pixels.shape[3:]).contiguous() for values in (self.mean, self.std))
        normalised = (pixels.contiguous() - mean) / std
        # Only the axes move: in memory the channels stay last, which convolutions run fastest on.
        if self.spec.kind == "clip":
            inputs = normalised.permute(0, 4, 1, 2, 3)  # (batch, channels, time, height, width)
        else:
            inputs = normalised.flatten(0, 1).permute(0, 3, 1, 2)  # (batch, channels, height, width)
        try:
            outputs = self.network(inputs)
        except RuntimeError as error:
            if SHRUNK_TO_NOTHING.search(str(error)):
                raise self._size_error(pixels, "a larger input") from error
            raise
        return {layer: outputs[layer].float().contiguous() for layer in self.spec.layers}

    def _check(self, pixels: Tensor) -> None:
        if pixels.dtype != torch.uint8 or pixels.ndim != 5 or pixels.shape[-1] != self.channels:
            raise ModelError(
                f"{self.card.name} takes uint8 pixels of (batch, clip frames, height, width, "
                f"{self.channels}), not {pixels.dtype} of {tuple(pixels.shape)}."
            )
        frames, height, width = pixels.shape[1:4]
        if self.spec.kind != "clip" and frames != 1:
            raise self._size_error(pixels, "single frames")
        if need := self.network.unmet_need(frames, height, width):
            raise self._size_error(pixels, need)

    def _size_error(self, pixels: Tensor, need: str) -> ModelError:
        trained = self.card.preprocessing.clip_frames, *self.card.preprocessing.crop
        return ModelError(
            f"{self.card.name} cannot take {'x'.join(map(str, pixels.shape[1:4]))} (frames x height x "
            f"width): it needs {need}. Use its own size, {'x'.join(map(str, trained))}."
        )


def load_backbone(folder: Path, merging: float = 0.0) -> Backbone:
    """Rebuild, on the CPU and with no download, the backbone that `fetch_backbone` wrote into `folder`."""
    card = BackboneCard.load(folder)
    try:
        tensors = load_file(card.checked_weights(folder))
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{folder} does not hold a complete backbone ({error}). {HOW_TO_FIX}") from error
    network = build_network(replace(find_backbone(card.name), folder=folder, merging=merging))
    blanks = without_counters(network.body.state_dict())
    if faults := differences(tensors, blanks):
        raise ModelError(f"The weights in {folder} do not fit {card.name}: {faults}. {HOW_TO_FIX}")
    for key, blank in blanks.items():
        blank.copy_(tensors[key])
    network.prepare()
    network.is_prepared = True
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d):
            layout = torch.channels_last if isinstance(layer, nn.Conv2d) else torch.channels_last_3d
            layer.weight.data = layer.weight.data.to(memory_format=layout)
    return Backbone(card, network).eval().requires_grad_(False)
