"""A trained model, opened for captioning files: decoder, backbones and captioner in a row."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from models.captioners.batch import Caption, Videos
from models.errors import suggest
from pipeline.captioning.clips import MediaClip, naming
from pipeline.captioning.files import SMALL_BATCH
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Samples, Source
from pipeline.features.engines import EngineOptions
from pipeline.features.extractor import Extractor
from pipeline.features.frames import Decoded, decode_ahead
from pipeline.features.recipes import Recipe
from pipeline.features.splits import as_features, one_hot
from pipeline.features.store import Row
from pipeline.runtime.devices import AdaptiveBatch, choose_device
from pipeline.runtime.errors import PipelineError
from pipeline.settings.general import General
from pipeline.storage.files import digest
from pipeline.trained.datastore import load_datastore
from pipeline.trained.folder import (
    ModelCard,
    model_digests,
    text_tower_folder,
)
from pipeline.trained.generation import generate_captions, in_batches
from pipeline.trained.networks import load_for_captioning
from pipeline.trained.reranking import load_reranker

Inputs = dict[str, Samples]  # The pixels of one video, by the name of the network's input.
InputRows = dict[str, Row]  # The features of one video, by the same names.

log = logging.getLogger("reelcap")


class TrainedModel:
    """A captioner with its backbones. It samples and preprocesses as its training did."""

    def __init__(self, card: ModelCard, device: str = "auto", engine: str = "auto") -> None:
        """Use `load_model`, which checks the model's files first."""
        self.card = card
        self.device = choose_device(device)
        self.network, self.metadata = load_for_captioning(
            card.spec, card.folder, card.pretrained, self.device, card.precision, engine
        )
        self.datastore = load_datastore(card.spec, card.folder)
        self.reranker = load_reranker(card.spec, text_tower_folder(card.folder))
        # On most CPUs half precision is several times slower, and float32 is what it approximates.
        self.precision = (
            "float32" if self.device.type == "cpu" and card.precision != "int8" else card.precision
        )
        self.streams = card.spec.inputs()
        self.recipes = {name: card.recipe(stream, self.precision) for name, stream in self.streams.items()}
        self.views = {name: recipe.view for name, recipe in self.recipes.items()}
        self.extractor = Extractor(self.recipes.values(), self.device, EngineOptions(engine))
        self.decoder = DecoderProcess(card.decoder)
        self.warning = card.warning
        if self.warning:
            log.warning("%s", self.warning)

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
        """Caption a video or image, or the part of a video between two times in seconds."""
        return self.describe(Source(str(file), start, end), category)["caption"]

    def describe(self, source: Source, category: str | None = None) -> dict[str, Any]:
        """Return the caption and the network's notes, such as its triple or the frames that it picked."""
        [caption] = self.generate(self.features(self.decode(source), category))
        return {"caption": caption.text, **caption.notes}

    def caption_clips(self, clips: Sequence[MediaClip]) -> Iterator[str | DecodeError]:
        """Yield each clip's caption or error in order. Clips are decoded ahead and captioned in batches."""
        jobs = (("", clip.source, list(self.views.values())) for clip in clips)
        settings, on_gpu = General(decoder=self.card.decoder), self.device.type != "cpu"
        batch, errors = AdaptiveBatch(SMALL_BATCH, "videos to caption"), deque[DecodeError]()

        def inputs_of(decoded: Decoded) -> Inputs:
            if isinstance(decoded, DecodeError):
                errors.append(decoded)
                return {}
            return {name: decoded[view] for name, view in self.views.items()}

        with closing(decode_ahead(jobs, settings, on_gpu=on_gpu, missing_ok=True)) as results:
            inputs, categories = (
                (inputs_of(decoded) for _, decoded in results),
                (clip.category for clip in clips),
            )
            # The backbones finish a group before it is captioned, or their threads would stall PyTorch's.
            while extracted := list(self.extract(islice(inputs, SMALL_BATCH))):
                group = list(zip(extracted, categories, strict=False))
                readable = [video for video in group if video[0]]
                captions = in_batches(readable, batch, lambda part: self.generate(self._stack(part)))
                yield from (next(captions).text if rows else errors.popleft() for rows, _ in group)

    def fingerprint(self) -> str:
        return digest(model_digests(self.card), self.card.spec.values_for(), self.precision)

    def duration(self, source: Source) -> float:
        """Return the length in seconds, which is 0 for an image."""
        with naming(source):
            return self.decoder.duration(source)

    def decode(self, source: Source, **sampling: Any) -> Inputs:
        """Decode each input's pixels. `sampling` replaces fields of every view."""
        views = [replace(view, **sampling) for view in self.views.values()]
        with naming(source):
            return dict(zip(self.views, self.decoder.decode(source, views), strict=True))

    def check_category(self, category: str | None) -> None:
        known = self.metadata.categories
        if category is None or category in known:
            return
        advice = suggest(category, known) if known else "It was trained without any, so give none."
        raise PipelineError(f"The model in {self.card.folder} has no category '{category}'. {advice}")

    def features(self, decoded: Inputs, category: str | None = None) -> Videos:
        """Return the network's inputs for one video."""
        self.check_category(category)
        [rows] = self.extract([decoded])
        return self._stack([(rows, category)])

    def generate(self, videos: Videos) -> list[Caption]:
        return generate_captions(self.network, videos, self.datastore, self.reranker)

    def extract(self, videos: Iterable[Inputs]) -> Iterator[InputRows]:
        """Yield each video's rows in order. A backbone runs only on the samples that the network reads."""
        # For each unfinished video: its inputs' recipes, its rows so far, and the masks to put back.
        waiting: dict[int, tuple[dict[str, Recipe], dict[Recipe, Row], InputRows]] = {}

        def by_recipe() -> Iterator[tuple[int, dict[Recipe, Samples]]]:
            for index, inputs in enumerate(videos):
                fewer = self._fewer_samples(inputs)
                masks = {name: {"mask": inputs[name].mask} for name in fewer}
                waiting[index] = {name: self.recipes[name] for name in inputs}, {}, masks
                yield index, {self.recipes[name]: samples for name, samples in (inputs | fewer).items()}

        def finished() -> Iterator[InputRows]:
            for index, (recipes, rows, masks) in list(waiting.items()):
                if set(recipes.values()) != set(rows):
                    return
                del waiting[index]
                yield {name: rows[recipe] | masks.get(name, {}) for name, recipe in recipes.items()}

        for index, recipe, row in self.extractor.extract(by_recipe()):
            waiting[index][1][recipe] = row
            yield from finished()
        yield from finished()

    def _fewer_samples(self, inputs: Inputs) -> Inputs:
        """Return the inputs that the network reads only in part, with the unread samples made padding."""
        raw = {name: samples for name, samples in inputs.items() if self.streams[name].layer == "pixels"}
        needs_all = self.datastore and self.card.spec.neighbours  # MBR finds neighbours by all samples' mean.
        if needs_all or len(raw) in (0, len(inputs)):
            return {}
        [rows] = self.extract([raw])
        pixels, fewer = self._stack([(rows, None)]).inputs, {}
        for name, samples in inputs.items():
            is_shared = list(self.views.values()).count(self.views[name]) > 1
            if not is_shared and (mask := self.network.samples_needed(name, pixels)) is not None:
                fewer[name] = replace(samples, times=np.where(mask[0, :, None].cpu(), samples.times, np.nan))
        return fewer

    def _stack(self, videos: Sequence[tuple[Mapping[str, Row], str | None]]) -> Videos:
        """Make a batch of videos' rows and categories."""
        inputs = {}
        for name, first in videos[0][0].items():
            stacked = {part: np.stack([rows[name][part] for rows, _ in videos]) for part in first}
            inputs[name] = as_features(
                stacked["features"], stacked["mask"], stacked.get("boxes"), self.device
            )
        categories = one_hot([category for _, category in videos], self.metadata.categories)
        return Videos(inputs, categories.to(self.device))
