"""The pretrained captioner as a model's folder, for captioning with no training."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from models.backbones.registry import find_backbone
from models.captioners.spec import EMBEDDING_BACKBONE, EMBEDDINGS, WEIGHTS_FILE
from models.captioners.vlm_spec import VlmSpec
from pipeline.corpus.user_files import files_at
from pipeline.features.weights import fetch_weights
from pipeline.grounding.text_export import write_text_encoder
from pipeline.settings.presets import FINETUNE, PRESET_CAPTIONERS
from pipeline.settings.resolve import Settings, check_together
from pipeline.storage.files import digest
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Draft, Outcome, read_record
from pipeline.trained.folder import ModelCard, backbone_folder, save_card, text_tower_folder
from pipeline.trained.metadata import Metadata

CAPTIONER = PRESET_CAPTIONERS[FINETUNE]
VERSION = 3  # Raise this when the same source would give another folder.


def pretrained_card(settings: Settings, folder: Path) -> ModelCard:
    spec, general = cast(VlmSpec, settings.captioners[CAPTIONER]).untrained(), settings.general
    check_together(CAPTIONER, spec)
    for stream in spec.inputs().values():
        settings.check_stream(stream, CAPTIONER)
    return ModelCard(folder, CAPTIONER, spec, general.decoder, general.precision, ())


def write_pretrained(card: ModelCard) -> None:
    """Complete a model's folder that holds only its backbones."""
    from models.tensors import serialise  # It imports torch.

    (card.folder / WEIGHTS_FILE).write_bytes(serialise({}))  # There is no adapter.
    Metadata(None, (), {}).save(card.folder)
    save_card(card)


def _fetch_pretrained(card: ModelCard, sources: Mapping[str, str]) -> None:
    for name, source in sources.items():
        backbone_folder(card.folder, name).mkdir(parents=True)
        fetch_weights(name, source, backbone_folder(card.folder, name))
    if EMBEDDINGS in card.spec.inputs():
        text_tower_folder(card.folder).mkdir()
        write_text_encoder(sources[EMBEDDING_BACKBONE], text_tower_folder(card.folder))
    write_pretrained(card)


def cached_pretrained(settings: Settings) -> ModelCard:
    """Return the model in the user's cache, with these settings. Only its first use needs the network."""
    from huggingface_hub import cached_assets_path

    card = pretrained_card(settings, Path())
    sources = {name: settings.weights.get(name) or find_backbone(name).weights for name in card.backbones}
    made_from: dict[str, Any] = {"version": VERSION, **sources}
    for name, source in sources.items():
        if (local := Path(source).expanduser().absolute()).exists():  # A change to any file is noticed.
            made_from[name] = {"source": str(local), "files": files_at(local, local).stats}

    folder = cached_assets_path("reelcap", "default", "models") / f"{CAPTIONER}-{digest(made_from)}"
    if not read_record(folder):
        with locked(folder):
            if not read_record(folder):  # Another process may have made it while this one waited.
                draft = Draft(folder, resumable=False, rerun_token="")
                _fetch_pretrained(replace(card, folder=draft.path), sources)
                draft.publish("FetchWeights", made_from, Outcome("as it was pretrained"))
    return replace(card, folder=folder)
