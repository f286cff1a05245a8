"""A trained model as a folder that holds all that captioning needs, backbones included."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from models.backbones.card import BackboneCard
from models.backbones.registry import RANDOM_WEIGHTS
from models.captioners.registry import spec_from
from models.captioners.spec import Spec, Stream
from pipeline.errors import PipelineError
from pipeline.features.recipes import Recipe, folder_name
from pipeline.files import file_digest, link_or_copy, read_json, write_json
from pipeline.outputs import RECORD_FILE, TOKEN_FILE
from pipeline.text import VOCABULARY_FILE
from pipeline.training.shape import LIBRARY_FILE, SHAPE_FILE, WEIGHTS_FILE

MODEL_FILE = "model.json"


@dataclass(frozen=True)
class ModelCard:
    folder: Path
    captioner: str
    spec: Spec
    decoder: str
    precision: str
    imported: tuple[str, ...]  # the backbones that the user's own features stood in for

    def recipe(self, stream: Stream) -> Recipe:
        return Recipe(stream, backbone_folder(self.folder, stream.backbone), self.decoder, self.precision)

    @property
    def random_weights(self) -> list[str]:
        names = sorted({stream.backbone for stream in self.spec.inputs().values()} - set(self.imported))
        cards = (BackboneCard.load(backbone_folder(self.folder, name)) for name in names)
        return [card.name for card in cards if card.weights == RANDOM_WEIGHTS]

    @property
    def warning(self) -> str:
        """What has to be said wherever this model's captions are shown."""
        names = ", ".join(self.random_weights)
        return names and f"This model has random weights in {names}, so its captions mean little."


def backbone_folder(model: Path, backbone: str) -> Path:
    return model / "backbones" / folder_name(backbone)


def link_tree(source: Path, target: Path) -> None:
    """A stage's output without what the work folder keeps about it."""
    ignored = shutil.ignore_patterns(RECORD_FILE, TOKEN_FILE)
    shutil.copytree(source, target, copy_function=link_or_copy, ignore=ignored)


def write_model(card: ModelCard, trained: Path, backbones: Mapping[str, Path]) -> None:
    for name in (WEIGHTS_FILE, SHAPE_FILE, VOCABULARY_FILE, *([LIBRARY_FILE] if card.spec.samples else [])):
        link_or_copy(trained / name, card.folder / name)
    for backbone, fetched in backbones.items():
        link_tree(fetched, backbone_folder(card.folder, backbone))
    saved = {"captioner": card.captioner, "settings": card.spec.as_dict(), "imported": card.imported}
    write_json(card.folder / MODEL_FILE, {**saved, "decoder": card.decoder, "precision": card.precision})


def read_model(folder: Path) -> ModelCard:
    saved = read_json(folder / MODEL_FILE)
    if saved is None:
        inside = sorted(
            path.parent for pattern in ("*/", "models/*/") for path in folder.glob(pattern + MODEL_FILE)
        )
        advice = f"Did you mean {inside[0]}?" if inside else "Name one of a work folder's models/<captioner>."
        raise PipelineError(f"{folder} is no model: it has no readable {MODEL_FILE}. {advice}")
    try:
        spec = spec_from(saved["captioner"], saved["settings"])
        return ModelCard(
            folder, saved["captioner"], spec, saved["decoder"], saved["precision"], tuple(saved["imported"])
        )
    except (KeyError, TypeError) as error:
        raise PipelineError(
            f"{folder / MODEL_FILE} names a captioner or setting that this reelcap lacks ({error}). "
            "Upgrade reelcap."
        ) from error


def settings_layer(card: ModelCard) -> dict[str, object]:
    """The settings with which training goes on from a model: its own, and its own backbones' weights."""
    layer: dict[str, object] = {
        name if "." in name else f"{card.captioner}.{name}": value
        for name, value in card.spec.as_dict().items()
    }
    for name in {stream.backbone for stream in card.spec.inputs().values()} - set(card.imported):
        is_random = name in card.random_weights
        layer[f"weights.{name}"] = RANDOM_WEIGHTS if is_random else backbone_folder(card.folder, name)
    return layer


def source_digest(spec: Spec) -> str:
    """Changes when the captioner's own file is edited."""
    module = find_spec(spec.network.partition(":")[0])
    return file_digest(Path(module.origin))[:12] if module and module.origin else ""
