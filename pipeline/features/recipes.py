"""A recipe: all that decides what a stream's features are."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from models.backbones.card import BackboneCard
from models.backbones.registry import find_backbone
from models.captioners.spec import Stream
from pipeline.decoding.views import SoundView, View
from pipeline.storage.files import digest

VERSION = 2  # Raise this when decoding or extraction gives different features for the same recipe.


def folder_name(name: str) -> str:
    return "".join(character if character.isalnum() or character in "-._" else "-" for character in name)


def view_for(stream: Stream, card: BackboneCard) -> View:
    """Return the pixels that these weights expect, at the stream's size."""
    expected, kind = card.preprocessing, find_backbone(card.name).kind
    if kind == "sound":
        return SoundView(stream.count, expected.resize, expected.crop)
    scale = stream.size / expected.crop[0] if stream.size else 1

    def scaled(pair: tuple[int, int]) -> tuple[int, int]:
        return (max(1, round(pair[0] * scale)), max(1, round(pair[1] * scale)))

    return View(
        count=stream.count,
        resize=round(expected.resize * scale)
        if isinstance(expected.resize, int)
        else scaled(expected.resize),
        crop=scaled(expected.crop),
        interpolation=expected.interpolation,
        grey=kind == "pixels",
        rate=stream.rate,
        clip_frames=(stream.clip_frames or expected.clip_frames) if kind == "clip" else 1,
        clip_stride=(stream.clip_stride or expected.clip_stride) if kind == "clip" else 1,
        clip_rate=stream.clip_rate if kind == "clip" else 0.0,
    )


def precision_for(backbone: str, precision: str) -> str:
    """Return the run's precision, as far as this backbone has it."""
    return "float32" if precision == "int8" and not find_backbone(backbone).has_int8 else precision


@dataclass(frozen=True)
class Recipe:
    stream: Stream
    weights: Path  # The folder that the backbone was fetched into.
    decoder: str = "pyav"
    precision: str = "float32"
    weights_hash: str = ""  # It changes when the weights are fetched again.

    @property
    def card(self) -> BackboneCard:
        return BackboneCard.load(self.weights)

    @property
    def view(self) -> View:
        return view_for(self.stream, self.card)

    def describe(self) -> dict[str, Any]:
        card = self.card
        return {
            "backbone": card.name,
            "weights": card.weights,
            "weights_sha256": card.weights_sha256,
            "layer": self.stream.layer,
            "parts": self.stream.parts,
            "sampling": asdict(self.view),
            "normalisation": {name: getattr(card.preprocessing, name) for name in ("mean", "std", "bgr")},
            "decoder": self.decoder,
            "precision": self.precision,
            "version": VERSION,
            **({"merging": self.stream.merging} if self.stream.merging else {}),
        }

    def cache(self, work_dir: Path) -> Path:
        return work_dir / "shards" / self.name

    @property
    def name(self) -> str:
        """A name that is equal for equal features, wherever the weights came from."""
        fingerprint = digest({**self.describe(), "weights": self.weights_hash})
        return f"{folder_name(self.stream.backbone)}-{self.stream.layer}-{fingerprint}"
