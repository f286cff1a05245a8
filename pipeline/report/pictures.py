"""The examples' frames and explanations, small enough to go inside the page."""

import base64
import io
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from data.corpus import Corpus, Item
from data.media import is_image
from pipeline.decoding.errors import DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.stills import decode_stills
from pipeline.decoding.views import Source
from pipeline.runtime.errors import USER_ERRORS
from pipeline.runtime.progress import progress
from pipeline.settings.general import General
from pipeline.trained.folder import ModelCard

FRAMES = 5
FRAME_SIDE = 384  # This is the longer side of a frame, in pixels.
FRAME_BYTES = 40_000
EXPLANATION_BYTES = 10_000_000  # All the explanations share this budget. Base64 adds a third to it.
WEBP_SIDE = 16_383  # WebP allows no longer side.

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class Picture:
    address: str  # This is a data: URL.
    width: int
    height: int
    label: str = ""


def embed(image: Image.Image, max_bytes: int, label: str = "") -> Picture:
    """Encode the image as a WebP data URL, shrinking it until it fits in `max_bytes`."""
    image = image.convert("RGB")
    image.thumbnail((WEBP_SIDE, WEBP_SIDE))
    while True:
        encoded = io.BytesIO()
        image.save(encoded, "WEBP", quality=82, method=2)
        if encoded.tell() <= max_bytes or max(image.size) == 1:
            address = "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()
            return Picture(address, *image.size, label)
        image = image.resize((max(1, image.width * 3 // 4), max(1, image.height * 3 // 4)))


def source_of(corpus: Corpus, item: Item) -> Source:
    return Source(str(corpus.media_path(item)), item.start, item.end)


def frames_of(decoder: DecoderProcess, source: Source) -> list[Picture]:
    is_still = is_image(Path(source.path))
    images = decode_stills(decoder, source, FRAMES, FRAME_SIDE)
    return [embed(image, FRAME_BYTES, "" if is_still else f"{time:.1f} s") for time, image in images.items()]


def read_frames(corpus: Corpus, items: Sequence[Item], settings: General) -> dict[str, list[Picture] | str]:
    """Return each item's frames, or the reason why it has none. Imported features may have no media."""
    frames: dict[str, list[Picture] | str] = {}
    with DecoderProcess(settings.decoder, settings.decode_timeout) as decoder:
        for item in items:
            try:
                has_media = corpus.media_path(item).is_file()
                source = source_of(corpus, item)
                frames[item.id] = frames_of(decoder, source) if has_media else "it has no media file"
            except DecodeError as error:
                frames[item.id] = str(error)
    return frames


def explain_items(
    cards: Mapping[str, ModelCard], corpus: Corpus, items: Sequence[Item], settings: General
) -> dict[tuple[str, str], Picture]:
    """Draw explanations by captioner and id, for the models that have a trace and can read files."""
    runnable = {name: card for name, card in cards.items() if not card.imported}
    if not (runnable and items):
        return {}
    from models.captioners.interface import Captioner, captioner_class
    from pipeline.captioning import load_model
    from pipeline.explain import explain
    from pipeline.explain.trace import NoTrace

    pictures, max_bytes = {}, EXPLANATION_BYTES // (len(runnable) * len(items))
    for name, card in runnable.items():
        if captioner_class(card.spec).trace is Captioner.trace:
            continue
        with load_model(card.folder, settings.device) as model:
            for item in progress(items, f"Explaining {name}", "item"):
                # As in Predict, a category that did not occur in training counts as no category.
                category = item.category if item.category in model.metadata.categories else None
                try:
                    image = explain(model, source_of(corpus, item), category)
                    pictures[name, item.id] = embed(image, max_bytes)
                except NoTrace:
                    break
                except USER_ERRORS as error:
                    log.warning("The report has no explanation by %s of '%s': %s", name, item.id, error)
    return pictures
