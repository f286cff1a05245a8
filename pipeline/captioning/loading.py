"""Finds, checks and opens a model for captioning files. Only opening it imports torch."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from models.captioners.vlm_spec import VlmSpec
from pipeline.captioning.files import check_reads_files
from pipeline.features.backbone_export import backbone_export, read_backbone
from pipeline.features.export_cache import drop_loaded_ahead
from pipeline.runtime.errors import PipelineError
from pipeline.settings.plugins import load_typed
from pipeline.settings.presets import INT8
from pipeline.settings.resolve import resolve
from pipeline.settings.values import parse_assignments
from pipeline.trained.folder import ModelCard, check_model, read_model, with_prompt
from pipeline.trained.language_export import language_export, read_language
from pipeline.trained.pretrained import cached_pretrained

if TYPE_CHECKING:
    from pipeline.captioning.model import TrainedModel


def find_model(folder: Path | str | None, prompt: str = "", settings: str = "") -> ModelCard:
    """Return the model in a folder, or else the pretrained captioner. `settings` are as for --set."""
    if folder is None:
        return with_prompt(cached_pretrained(resolve({"--set": parse_assignments(settings)}, INT8)), prompt)
    if parse_assignments(settings).keys() - {"engine"}:  # The engine is the machine's choice, and no model's.
        raise PipelineError(
            f"The model in {folder} has its own settings. Give a model or settings, not both."
        )
    return with_prompt(read_model(Path(folder).expanduser()), prompt)


def load_model(
    folder: Path | str | None = None,
    device: str = "auto",
    captioner: str = "",
    backbone: str = "",
    *,
    prompt: str = "",
    settings: str = "",
) -> "TrainedModel":
    """Open a model's folder, such as work/models/vlm, or else the pretrained captioner, to caption files.

    `captioner` and `backbone` give, as module:Class, any plug-ins that it needs and that are not installed.
    `prompt` asks a vision-language model for something other than one short sentence. `settings` are those
    of the pretrained captioner, as in "vlm.frames=4,vlm.model=FOLDER".
    """
    load_typed(captioner=captioner, backbone=backbone)
    card = find_model(folder, prompt, settings)
    check_reads_files(card)
    engine = resolve({"--set": parse_assignments(settings)}).general.engine
    try:
        with ThreadPoolExecutor(1) as thread:  # Another core reads the files while torch is imported.
            reading = thread.submit(_read_ahead, card, device, engine)
            from pipeline.captioning.model import TrainedModel
        reading.result()
        return TrainedModel(card, device, engine)
    finally:
        drop_loaded_ahead()  # A GPU has no use for them.


def _read_ahead(card: ModelCard, device: str, engine: str) -> None:
    """Check the model's files, and load the int8 exports that a CPU would run."""
    check_model(card)
    if card.precision != "int8" or engine == "torch" or device not in ("auto", "cpu"):
        return
    if isinstance(card.spec, VlmSpec):
        language_export(card.pretrained[card.spec.family], card.folder).load_ahead(read_language)
    for stream in card.spec.inputs().values():
        backbone_export(card.recipe(stream, "int8"), "int8", engine).load_ahead(read_backbone)
