"""A model's folder, which holds all that captioning needs, backbones included.

Its files are data. It names a plug-in only by its short name, and nothing is ever imported on its word.
"""

import filecmp
import logging
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from models.backbones.card import CARD_FILE, BackboneCard
from models.backbones.registry import RANDOM_WEIGHTS, known_backbone
from models.captioners.clip_spec import ClipSpec
from models.captioners.registry import EnsembleSpec, is_captioner, spec_class, spec_from
from models.captioners.spec import EMBEDDING_BACKBONE, EMBEDDINGS, WEIGHTS_FILE, Spec, Stream
from models.errors import stage_command
from pipeline.corpus.text import VOCABULARY_FILE
from pipeline.features.recipes import Recipe, folder_name, precision_for
from pipeline.features.weights import hash_weights
from pipeline.grounding.text_encoder import BANK_FILE, TEXT_FOLDER, link_text_encoder
from pipeline.runtime.errors import USER_ERRORS, PipelineError
from pipeline.settings.resolve import check_together, fields_of
from pipeline.settings.values import parse_value
from pipeline.storage.checksums import CHECKSUMS_FILE, damaged_files, lists_all
from pipeline.storage.files import (
    digest,
    file_digest,
    file_sizes,
    has_fields,
    link_or_copy,
    read_json,
    write_json,
)
from pipeline.storage.outputs import BOOKKEEPING, RECORD_FILE, TOKEN_FILE
from pipeline.trained.metadata import HISTORY_FILE, MEMORY_STORE, METADATA_FILE, TENSORBOARD_FOLDER

MODEL_FILE, BACKBONES = "model.json", "backbones"
# The first two are not published, and a backbone's weights are checked as they are loaded.
UNCHECKED = re.compile(rf"{RECORD_FILE}|{TOKEN_FILE}|{BACKBONES}/.+\.safetensors")
NOT_THE_NETWORK = (*BOOKKEEPING, TOKEN_FILE, HISTORY_FILE, TENSORBOARD_FOLDER, MEMORY_STORE, BACKBONES)

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class ModelCard:
    """What a model's folder says of itself."""

    folder: Path
    captioner: str
    spec: Spec
    decoder: str
    precision: str
    imported: tuple[str, ...]  # The backbones that the user's own features stood in for.

    def recipe(self, stream: Stream, precision: str) -> Recipe:
        weights = backbone_folder(self.folder, stream.backbone)
        return Recipe(stream, weights, self.decoder, precision_for(stream.backbone, precision))

    @property
    def backbones(self) -> list[str]:
        """The backbones that the folder holds."""
        return sorted({stream.backbone for stream in self.spec.inputs().values()} - set(self.imported))

    @property
    def pretrained(self) -> dict[str, Path]:
        """The folders of the backbones that the network itself reads."""
        return {name: backbone_folder(self.folder, name) for name in self.spec.pretrained_backbones()}

    @property
    def random_weights(self) -> list[str]:
        cards = (BackboneCard.load(backbone_folder(self.folder, name)) for name in self.backbones)
        return [card.name for card in cards if card.weights == RANDOM_WEIGHTS]

    @property
    def warning(self) -> str:
        """What has to be said wherever this model's captions are shown."""
        names = ", ".join(self.random_weights)
        return names and f"This model has random weights in {names}, so its captions mean little."


def with_prompt(card: ModelCard, prompt: str) -> ModelCard:
    """Return the model with another prompt. MBR is turned off, since its references are captions."""
    if not prompt.strip():
        return card
    if not (field := fields_of(card.captioner).get("prompt")):
        raise PipelineError(f"{card.captioner} takes no prompt. Leave out the prompt, or the model.")
    changes: dict[str, Any] = {"prompt": parse_value(field, prompt, "The prompt"), "samples": 0}
    return replace(card, spec=replace(card.spec, **changes))


def backbone_folder(model: Path, backbone: str) -> Path:
    return model / BACKBONES / folder_name(backbone)


def text_tower_folder(model: Path) -> Path:
    return backbone_folder(model, EMBEDDING_BACKBONE) / TEXT_FOLDER


def _network_files(folder: Path) -> list[str]:
    """Return the files that the captioner saved, with its metadata and datastore."""
    skipped = (*NOT_THE_NETWORK, MODEL_FILE)
    return [name for name in file_sizes(folder) if name.split("/")[0] not in skipped and name[0] != "."]


def has_same_network(model: Path, original: Path) -> bool:
    """Return whether a model's settings and network are, byte for byte, those of another."""
    names = [MODEL_FILE, *_network_files(original)]
    return filecmp.cmpfiles(model, original, names, shallow=False)[0] == names


def write_model(
    card: ModelCard, trained: Path, backbones: Mapping[str, Path], text_tower: Path | None
) -> None:
    """Fill the card's folder from the last phase of training and the fetched backbones."""
    for name in _network_files(trained):
        (card.folder / name).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(trained / name, card.folder / name)
    link_backbones(card, backbones, text_tower)
    save_card(card)


def link_backbones(card: ModelCard, backbones: Mapping[str, Path], text_tower: Path | None) -> None:
    ignored = shutil.ignore_patterns(*BOOKKEEPING, TOKEN_FILE)
    for backbone, fetched in backbones.items():
        target = backbone_folder(card.folder, backbone)
        shutil.copytree(fetched, target, copy_function=link_or_copy, ignore=ignored)
    if text_tower:
        link_text_encoder(text_tower, text_tower_folder(card.folder))


def save_card(card: ModelCard) -> None:
    saved = {"captioner": card.captioner, "settings": card.spec.as_dict(), "imported": card.imported}
    saved |= {"plugin_source": card.spec.plugin.source} if card.spec.plugin else {}
    write_json(card.folder / MODEL_FILE, {**saved, "decoder": card.decoder, "precision": card.precision})


def read_model(folder: Path) -> ModelCard:
    saved = read_json(folder / MODEL_FILE)
    if saved is None and (folder / MODEL_FILE).is_file():
        raise PipelineError(
            f"{folder / MODEL_FILE} is damaged, or is not reelcap's. Copy the whole folder again."
        )
    if saved is None:
        inside = sorted(
            path.parent for pattern in ("*/", "models/*/") for path in folder.glob(pattern + MODEL_FILE)
        )
        advice = f"Did you mean {inside[0]}?" if inside else "Name one of a work folder's models/<captioner>."
        raise PipelineError(f"{folder} is not a model: it has no readable {MODEL_FILE}. {advice}")
    path = folder / MODEL_FILE
    if not has_fields(saved, captioner=str, settings=dict, decoder=str, precision=str, imported=list):
        raise PipelineError(f"{path} is damaged: it lacks one of its fields. Copy the whole folder again.")
    for name in (saved["captioner"], *(key.rpartition(".")[0] for key in saved["settings"])):
        if name and not is_captioner(name):
            raise _unknown(folder, "captioner", name)
        if name and issubclass(spec_class(name), ClipSpec):  # A folder must never choose a server to call.
            raise PipelineError(f"{path} names {name}, which has no model folder. Use --captioner {name}.")
    try:
        spec = _checked_spec(saved["captioner"], saved["settings"])
        decoder, precision = (
            parse_value(fields_of("general")[name], saved[name], name) for name in ("decoder", "precision")
        )
    except USER_ERRORS as error:
        raise PipelineError(
            f"{path} cannot be used: {error} Correct it, or copy it again; or upgrade reelcap if a newer one "
            "wrote it."
        ) from error
    card = ModelCard(folder, saved["captioner"], spec, decoder, precision, tuple(map(str, saved["imported"])))
    for name in card.backbones:
        if not known_backbone(name):
            raise _unknown(folder, "backbone", name)
    return card


def _unknown(folder: Path, kind: str, name: str) -> PipelineError:
    return PipelineError(
        f"{folder / MODEL_FILE} needs the {kind} '{name}', which is neither reelcap's nor installed. If it "
        f"is a plug-in, pass --{kind} module:Class, since a model's folder never chooses code to run. "
        "Otherwise upgrade reelcap."
    )


def _checked_spec(captioner: str, settings: Mapping[str, object]) -> Spec:
    """Return a saved model's settings, held to the same rules as those that a user types."""
    values, is_ensemble = {}, spec_class(captioner) is EnsembleSpec
    for key, value in settings.items():
        owner, _, name = key.rpartition(".")
        known = fields_of(owner or captioner)
        if name not in known or (owner and not is_ensemble):
            raise PipelineError(f"{captioner} has no setting '{key}'.")
        values[key] = parse_value(known[name], value, key)
    spec = spec_from(captioner, values)
    check_together(captioner, spec)
    for member in spec.members().values():
        check_together(*member)
    return spec


def check_model(card: ModelCard) -> None:
    """Refuse a model whose files fail their checksums, and warn of edits since it was trained."""
    folder, plugin = card.folder, card.spec.plugin
    required = {name for name in (MODEL_FILE, WEIGHTS_FILE) if (folder / name).exists()}
    damaged = damaged_files(folder, lambda name: not UNCHECKED.fullmatch(name))
    if not lists_all(folder, required):
        damaged = [CHECKSUMS_FILE]
    if others := [name for name in damaged if name != MODEL_FILE]:
        raise PipelineError(
            f"{folder / others[0]} is missing or damaged. Copy the whole folder again, or run "
            f"{stage_command('Train --rerun')}. If it is in a cache, delete that model's folder."
        )
    if damaged:  # Users may edit model.json, for example to change the beam size.
        log.warning("%s differs from the file that training wrote.", folder / MODEL_FILE)
    if plugin and plugin.source != (read_json(folder / MODEL_FILE) or {}).get("plugin_source"):
        log.warning("The model in %s was trained with another version of %s.", folder, plugin.target)


def _digests(folder: Path, names: list[str]) -> list[str]:
    try:
        return [file_digest(folder / name) for name in names]
    except FileNotFoundError as error:
        raise PipelineError(f"{error.filename} is missing. Copy the whole folder again.") from error


def weights_digest(card: ModelCard) -> str:
    """Return a digest of the trained weights, for the fingerprint of training that starts from them."""
    if card.spec.plugin:
        return digest(_digests(card.folder, _network_files(card.folder)))
    return _digests(card.folder, [WEIGHTS_FILE])[0]


def model_digests(card: ModelCard) -> list[str]:
    """Digests of all that decides the model's captions. They are equal for a copy of the folder."""
    names = [MODEL_FILE, METADATA_FILE, *([VOCABULARY_FILE] if card.spec.is_word_level else [])]
    if EMBEDDINGS in card.spec.inputs():  # This small file changes with the text tower.
        names.append(str(text_tower_folder(Path()) / BANK_FILE))
    cards = sorted(card.folder.glob(f"{BACKBONES}/*/{CARD_FILE}"))  # Each has the hash of its weights.
    specs = (card.spec, *(member.spec for member in card.spec.members().values()))
    plugins = (spec.plugin for spec in (*specs, *map(known_backbone, card.backbones)) if spec)
    return [
        *_digests(card.folder, names),
        weights_digest(card),
        *(hash_weights(BackboneCard.load(path.parent)) for path in cards),
        *(plugin.source for plugin in plugins if plugin),
    ]


def settings_layer(card: ModelCard) -> dict[str, object]:
    """Return the settings for training from a model: its saved ones, and its backbones' weights."""
    layer: dict[str, object] = {
        name if "." in name else f"{card.captioner}.{name}": value
        for name, value in card.spec.as_dict().items()
    }
    if card.precision in ("int8", "float32"):  # Half precision suits only some devices.
        layer["precision"] = card.precision
    for name in card.backbones:
        is_random = name in card.random_weights
        layer[f"weights.{name}"] = RANDOM_WEIGHTS if is_random else backbone_folder(card.folder, name)
    return layer
