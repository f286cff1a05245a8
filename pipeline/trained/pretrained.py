"""The pretrained captioner as a model's folder, for captioning with no training."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from models.backbones.registry import find_backbone
from models.captioners.vlm_spec import VlmSpec
from pipeline.corpus.user_files import files_at
from pipeline.features.weights import fetch_weights
from pipeline.settings.presets import FINETUNE, PRESET_CAPTIONERS
from pipeline.settings.resolve import Settings, check_together
from pipeline.storage.files import digest
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Draft, read_record
from pipeline.trained.folder import ModelCard, save_card
from pipeline.trained.metadata import Metadata

CAPTIONER = PRESET_CAPTIONERS[FINETUNE]
VERSION = 2  # Raise this when the same source would give another folder.


def pretrained_card(settings: Settings, folder: Path) -> ModelCard:
    untrained: dict[str, Any] = {"epochs": 0, "rank": VlmSpec.rank}  # The rank needs an adapter.
    spec, general = replace(settings.captioners[CAPTIONER], **untrained), settings.general
    check_together(CAPTIONER, spec)
    for stream in spec.inputs().values():
        settings.check_stream(stream, CAPTIONER)
    return ModelCard(folder, CAPTIONER, spec, general.decoder, general.precision, ())


def write_pretrained(card: ModelCard) -> None:
    """Complete a model's folder that holds only its backbone."""
    from pipeline.trained.networks import new_network, save_network

    metadata = Metadata(None, (), {})
    save_network(new_network(card.spec, metadata, (), card.pretrained), metadata, card.folder)
    save_card(card)


def cached_pretrained(settings: Settings) -> ModelCard:
    """Return the model in the user's cache, with these settings. Only its first use needs the network."""
    from huggingface_hub import cached_assets_path

    card = pretrained_card(settings, Path())
    [backbone] = card.spec.pretrained_backbones()
    source = settings.weights.get(backbone) or find_backbone(backbone).weights
    made_from: dict[str, Any] = {"version": VERSION, "backbone": backbone, "source": source}
    if (local := Path(source).expanduser().absolute()).exists():  # A change to any of its files is noticed.
        made_from |= {"source": str(local), "files": files_at(local, local).stats}

    folder = cached_assets_path("reelcap", "default", "models") / f"{CAPTIONER}-{digest(made_from)}"
    if not read_record(folder):
        with locked(folder):
            if not read_record(folder):  # Another process may have made it while this one waited.
                draft = Draft(folder, resumable=False, rerun_token="")
                unfinished = replace(card, folder=draft.path)
                unfinished.pretrained[backbone].mkdir(parents=True)
                outcome = fetch_weights(backbone, source, unfinished.pretrained[backbone])
                write_pretrained(unfinished)
                draft.publish("FetchWeights", made_from, outcome)
    return replace(card, folder=folder)
