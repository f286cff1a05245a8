"""What is known of a fetched backbone without importing torch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

CARD_FILE = "backbone.json"
WEIGHTS_FILE = "weights.safetensors"


@dataclass(frozen=True)
class Preprocessing:
    """How the weights expect their pixels. Decoding resizes and crops; the network does the rest."""

    resize: int | tuple[int, int]  # the short side, or height and width
    crop: tuple[int, int]
    interpolation: str  # "bilinear" or "bicubic"
    mean: tuple[float, float, float]  # on the scale 0 to 255, in the network's channel order
    std: tuple[float, float, float]
    bgr: bool = False
    clip_frames: int = 1
    clip_stride: int = 1  # the stride that the weights were trained at


@dataclass(frozen=True)
class BackboneCard:
    name: str
    weights: str  # where they came from: a hub name, a URL, a file's name, or "random"
    weights_sha256: str
    preprocessing: Preprocessing

    def save(self, folder: Path) -> None:
        (folder / CARD_FILE).write_text(json.dumps(asdict(self), indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "BackboneCard":
        saved = json.loads((folder / CARD_FILE).read_text(encoding="utf-8"))
        preprocessing = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in saved.pop("preprocessing").items()
        }
        return cls(preprocessing=Preprocessing(**preprocessing), **saved)  # type: ignore[arg-type]
