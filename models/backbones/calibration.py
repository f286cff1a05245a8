"""Generated pictures, and the range of values that they give in a network's layers.

int8 is calibrated on these and never on a user's frames, so a video's features do not depend on other videos.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor, nn

CalibrationPass = Callable[[], object]  # A call runs the whole network once on generated pictures.


def dead_leaves(height: int, width: int, seed: int) -> np.ndarray:
    """Draw overlapping shapes of many sizes, whose statistics resemble a photograph's (Lee et al., 2001)."""
    random, size = np.random.RandomState(seed), np.array([2 * width, 2 * height])
    ground = 0.7 * random.uniform(40, 200) + 0.3 * random.uniform(40, 200, 3)
    contrast, saturation = random.uniform(30, 110), random.uniform(0.1, 0.7)
    picture = Image.new("RGB", tuple(size.tolist()), tuple(ground.astype(int).tolist()))
    draw, smallness = ImageDraw.Draw(picture), random.uniform(10, 60)
    for depth in np.sort(random.uniform(size=random.randint(30, 1500))):
        centre, shape = size * random.uniform(size=2), random.randint(3)
        radii = size.max() / (1 + smallness * depth**0.5) * random.uniform(0.2, 1.5, 2)
        shade = ground + contrast * (random.normal() + saturation * random.normal(size=3))
        colour = tuple(shade.clip(0, 255).astype(int).tolist())
        if shape == 0:
            draw.polygon((centre + radii * random.normal(size=(3, 2))).ravel().tolist(), colour)
        else:
            (draw.ellipse if shape == 1 else draw.rectangle)([*centre - radii, *centre + radii], colour)
    return np.asarray(picture.filter(ImageFilter.GaussianBlur(random.uniform(0, 3))).reduce(2))


def generated_samples(count: int, shape: tuple[int, ...], first_seed: int = 0) -> Tensor:
    """Return `count` samples of uint8 pixels. `shape` is (clip frames, height, width, channels)."""
    frames, height, width, channels = shape
    pictures = np.stack([dead_leaves(height, width, first_seed + n) for n in range(count * frames)])
    return torch.from_numpy(pictures[..., :channels]).reshape(count, *shape)


@dataclass(frozen=True)
class Observed:
    """Statistics of a layer's inputs and outputs during calibration."""

    input_mean: Tensor  # (channel)
    input_largest: Tensor  # (channel), by magnitude
    output_range: tuple[float, float]  # The range always includes 0.


def observe(layers: Iterable[nn.Module], run: CalibrationPass) -> dict[nn.Module, Observed]:
    observed = {}

    def record(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        rows = (inputs[0] if isinstance(layer, nn.Linear) else inputs[0].movedim(1, -1)).flatten(0, -2)
        output_range = min(float(output.min()), 0.0), max(float(output.max()), 0.0)
        observed[layer] = Observed(rows.mean(0), rows.abs().amax(0), output_range)

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record))
        run()
    return observed
