"""Captions for a user's own files, from a model's folder alone."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from models.backbones.network import load_backbone
from models.captioners.batch import Features, Videos
from models.captioners.search import beam_search
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Samples, Source
from pipeline.devices import choose_device
from pipeline.errors import PipelineError
from pipeline.features.extractor import Extractor
from pipeline.features.store import Row
from pipeline.model_folder import read_model
from pipeline.prediction import write_captions
from pipeline.training.checkpoints import load_network
from pipeline.training.splits import as_features, one_hot

STREAM_WINDOW = 32  # frames that are decoded at a time


class TrainedModel:
    """A captioner with its backbones. It samples and preprocesses as its training did."""

    def __init__(self, folder: Path | str, device: str = "auto") -> None:
        self.card = card = read_model(Path(folder))
        if card.imported:
            raise PipelineError(
                f"The model in {folder} was trained on imported features ({', '.join(card.imported)}), which "
                "reelcap cannot make from a file. Train it on a backbone that reelcap runs."
            )
        self.device = choose_device(device)
        self.network, self.shape = load_network(card.spec, card.spec.links()[-1].name, card.folder)
        self.network.to(self.device)
        recipes = {name: card.recipe(stream) for name, stream in card.spec.inputs().items()}
        self.extractors = {
            name: Extractor(
                load_backbone(recipe.weights).to(self.device), recipe.view, [recipe.stream], card.precision
            )
            for name, recipe in recipes.items()
        }
        self.decoder = DecoderProcess(card.decoder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the decoding process. It also ends with the program."""
        self.decoder.close()

    def caption(
        self,
        file: Path | str,
        start: float | None = None,
        end: float | None = None,
        category: str | None = None,
    ) -> str:
        """A sentence about a video or image, or about the part of a video between two times in seconds."""
        return self.describe(Source(str(file), start, end), category)["caption"]

    def describe(self, source: Source, category: str | None = None) -> dict[str, Any]:
        """The caption, and whatever else the network notes: its triple, or the frames that it picked."""
        return write_captions(self.network, self.shape.vocabulary, self.look(self.decode(source), category))[
            0
        ]

    def decode(self, source: Source, **sampling: Any) -> dict[str, Samples]:
        views = [replace(extractor.view, **sampling) for extractor in self.extractors.values()]
        try:
            return dict(zip(self.extractors, self.decoder.decode(source, views), strict=True))
        except DecodeError as error:
            raise PipelineError(f"{source.path}: {error}") from error

    def look(self, decoded: dict[str, Samples], category: str | None = None) -> Videos:
        """The network's inputs. A backbone runs only on the samples that the network is going to read."""
        if category is not None and category not in self.shape.categories:
            known = ", ".join(self.shape.categories) or "none"
            raise PipelineError(f"The model knows no category '{category}'. It knows {known}; or give none.")
        inputs: dict[str, Features] = {}
        for name, samples in decoded.items():
            needed = self.network.samples_needed(name, inputs)
            row = self.extract(name, samples, None if needed is None else needed[0].cpu().numpy())
            boxes = row["boxes"][None] if "boxes" in row else None
            inputs[name] = as_features(row["features"][None], row["mask"][None], boxes, self.device)
        return Videos(inputs, one_hot([category], self.shape.categories).to(self.device))

    def extract(self, name: str, samples: Samples, needed: np.ndarray | None = None) -> Row:
        extractor = self.extractors[name]
        chosen = samples if needed is None else Samples(samples.pixels[needed], samples.times[needed])
        [(_, [row])] = [*extractor.add("", chosen), *extractor.finish()]
        if needed is None:
            return row
        features = np.zeros((len(needed), *row["features"].shape[1:]), row["features"].dtype)
        features[needed] = row["features"]
        return {"features": features, "mask": samples.mask}

    def stream(self, file: Path | str, rate: float = 1.0) -> Iterator[tuple[float, str]]:
        """The time of each pick, in seconds, and the caption of all that has been picked until then."""
        watch = getattr(self.network, "watch", None)
        if watch is None:
            raise PipelineError(
                f"{self.card.captioner} does not pick frames, so it cannot stream. Use picknet."
            )
        spec = self.card.spec
        frames = ((time, partial(self._features, frame)) for time, frame in self._frames(str(file), rate))
        for time, encoded in watch(frames):
            words = beam_search(self.network, encoded, spec.beam_size, spec.max_words, spec.length_penalty)
            yield time, self.shape.vocabulary.decode(words[0].tolist())

    def _features(self, frame: dict[str, Samples], name: str) -> torch.Tensor:
        return torch.from_numpy(self.extract(name, frame[name])["features"]).to(self.device).float()

    def _frames(self, path: str, rate: float) -> Iterator[tuple[float, dict[str, Samples]]]:
        try:
            duration = self.decoder.duration(Source(path))
        except DecodeError as error:
            raise PipelineError(f"{path}: {error}") from error
        seconds = STREAM_WINDOW / rate
        for start in np.arange(0, max(duration - 0.5 / rate, 1e-9), seconds).tolist():
            window = Source(path, start, start + seconds) if duration else Source(path)
            decoded = self.decode(window, count=STREAM_WINDOW, rate=rate)
            first = next(iter(decoded.values()))
            for index in np.flatnonzero(first.mask):
                one = slice(index, index + 1)
                frame = {
                    name: Samples(samples.pixels[one], samples.times[one])
                    for name, samples in decoded.items()
                }
                yield float(first.times[index, 0]), frame


def load_model(folder: Path | str, device: str = "auto") -> TrainedModel:
    """Open a model's folder, such as work/models/marn, to caption files with."""
    return TrainedModel(folder, device)
