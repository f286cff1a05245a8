"""Turns decoded samples into rows of features, for the stages and for new files."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.backbones.family import pooled_to
from models.backbones.network import load_backbone
from models.captioners.spec import Stream
from pipeline.decoding.views import Samples, View
from pipeline.features.engine_choice import choose_engine
from pipeline.features.engines import Engine, EngineOptions, Pending
from pipeline.features.recipes import Recipe
from pipeline.features.store import Row
from pipeline.runtime.devices import AdaptiveBatch
from pipeline.runtime.errors import PipelineError

Key = TypeVar("Key", bound=Hashable)


def pool_grid(grid: Tensor, side: int) -> Tensor:
    """Average (sample, row, column, feature) into (sample, side, side, feature)."""
    maps = grid.permute(0, 3, 1, 2)
    # MPS pools only sizes that divide. `pooled_to` rounds differently, so elsewhere it would change features.
    if maps.is_mps:
        return pooled_to(maps, side)
    return functional.adaptive_avg_pool2d(maps, side).permute(0, 2, 3, 1)


def read_layer(outputs: dict[str, Tensor], stream: Stream) -> dict[str, Tensor]:
    """Return the part of a backbone's outputs that a stream stores, for each sample of a batch."""
    if stream.layer == "regions":
        best = slice(stream.parts or None)
        return {
            "features": outputs["regions"][:, best],
            "boxes": outputs["boxes"][:, best],
            "mask": outputs["scores"][:, best] > 0,
        }
    values = outputs[stream.layer]
    if values.ndim == 4:  # (sample, row, column, feature)
        if stream.parts:
            values = pool_grid(values, stream.parts)
        values = values.flatten(1, 2)  # (sample, cell, feature)
    if values.ndim != 3 and stream.layer != "pixels":
        return {"features": values}
    # Finite values are clamped to float16's range. Others are kept, so that the Batcher refuses them.
    largest = torch.finfo(torch.float16).max
    return {"features": values.clamp(-largest, largest).where(values.isfinite(), values).half()}


def as_row(samples: Sequence[Row], times: np.ndarray) -> Row:
    """Build one item's row from the outputs for its real samples."""
    if "boxes" in samples[0]:  # A detector sees one frame, whose regions take the place of samples.
        return {**samples[0], "times": times}
    outputs, mask = np.stack([sample["features"] for sample in samples]), ~np.isnan(times[:, 0])
    features = np.zeros((len(times), *outputs.shape[1:]), outputs.dtype)
    features[mask] = outputs[: mask.sum()]
    return {"features": features, "mask": mask, "times": times}


@dataclass
class _Video:
    key: Any
    recipes: Sequence[Recipe]  # These are the recipes that the video needs.
    times: np.ndarray
    sample_count: int
    outputs: list[list[Row]] = field(default_factory=list)  # The indices are the sample and the recipe.


class Batcher:
    """Runs one engine on batches that span videos. Recipes with the same weights and view share a pass.

    A batch's results are fetched only once the next is launched, so the engine is never idle.
    """

    def __init__(self, engine: Engine, batch: AdaptiveBatch, recipes: Sequence[Recipe], pad: bool) -> None:
        self.engine, self.batch, self.recipes, self.pad = engine, batch, recipes, pad
        self._samples: list[tuple[_Video, np.ndarray]] = []
        self._videos: deque[_Video] = deque()
        self._launched: deque[tuple[list[_Video], Pending]] = deque()

    def add(self, key: Key, wanted: Mapping[Recipe, Samples]) -> Iterator[tuple[Key, Recipe, Row]]:
        """Queue a video if it wants any of these recipes, and yield the rows that are now finished."""
        if not (recipes := [recipe for recipe in self.recipes if recipe in wanted]):
            return
        samples = wanted[recipes[0]]
        # A silent video has no real sample. Its blank one is run, since the row needs the features' shape.
        real = np.flatnonzero(samples.mask).tolist() or [0]
        self._videos.append(video := _Video(key, recipes, samples.times, len(real)))
        self._samples += [(video, samples.pixels[index]) for index in real]
        while len(self._samples) >= self.batch.size:
            self.batch.run(self._launch)
            yield from self.collect(leave=1)

    def launch_rest(self) -> None:
        while self._samples:
            self.batch.run(self._launch)

    def _launch(self, size: int) -> None:
        videos, pixels = zip(*self._samples[:size], strict=True)
        pending = self.engine.launch(
            pixels,
            size if self.pad else len(pixels),
            lambda outputs: [read_layer(outputs, recipe.stream) for recipe in self.recipes],
        )
        self._launched.append((list(videos), pending))
        del self._samples[:size]

    def collect(self, leave: int = 0) -> Iterator[tuple[Any, Recipe, Row]]:
        """Wait for all but the last `leave` batches, and yield the rows that are now finished."""
        while len(self._launched) > leave:
            videos, pending = self._launched.popleft()
            layers = {
                recipe: {name: values.numpy() for name, values in outputs.items()}
                for recipe, outputs in zip(self.recipes, pending(), strict=True)
            }
            if not all(np.isfinite(arrays["features"]).all() for arrays in layers.values()):
                raise PipelineError(
                    f"{self.engine.name} gives features that are not finite. "
                    "Set precision=float32, and check its weights."
                )
            for index, video in enumerate(videos):
                wanted = (layers[recipe] for recipe in video.recipes)
                video.outputs.append(
                    [{name: batch[index] for name, batch in arrays.items()} for arrays in wanted]
                )
        while self._videos and len(self._videos[0].outputs) == self._videos[0].sample_count:
            video = self._videos.popleft()
            for recipe, samples in zip(video.recipes, zip(*video.outputs, strict=True), strict=True):
                yield video.key, recipe, as_row(samples, video.times)


class Extractor:
    """Runs the backbones of some recipes. Each is loaded once, and has an engine for each of its views."""

    def __init__(self, recipes: Iterable[Recipe], device: torch.device, options: EngineOptions) -> None:
        groups: dict[tuple[Path, float, View], list[Recipe]] = {}
        for recipe in dict.fromkeys(recipes):
            groups.setdefault((recipe.weights, recipe.stream.merging, recipe.view), []).append(recipe)
        load_once = cache(load_backbone)
        self.pad, self.passes = options.pad, []
        for (*_, view), group in groups.items():
            engine = choose_engine(group[0], device, options, load_once)
            batch = AdaptiveBatch(options.batch_size or engine.batch_size(view), f"samples of {engine.name}")
            self.passes.append((engine, batch, group))

    def extract(
        self, videos: Iterable[tuple[Key, Mapping[Recipe, Samples]]]
    ) -> Iterator[tuple[Key, Recipe, Row]]:
        """Yield a row for each recipe that a video comes with. A recipe's rows keep the videos' order."""
        batchers = [Batcher(engine, batch, recipes, self.pad) for engine, batch, recipes in self.passes]
        for key, wanted in videos:
            for batcher in batchers:
                yield from batcher.add(key, wanted)
        for batcher in batchers:  # All are launched first, so that no core waits for another's last sample.
            batcher.launch_rest()
        for batcher in batchers:
            yield from batcher.collect()
