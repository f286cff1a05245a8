"""The stage that fetches a backbone's weights."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import luigi

from models.backbones.card import CARD_FILE, WEIGHTS_FILE
from models.backbones.registry import RANDOM_WEIGHTS, find_backbone
from models.backbones.sizes import SIZES
from models.captioners.spec import EMBEDDING_BACKBONE, EMBEDDINGS, Spec
from pipeline.corpus.user_files import UserFiles, bytes_of, files_at
from pipeline.features.recipes import folder_name
from pipeline.features.weights import check_obtainable, fetch_weights, is_downloaded
from pipeline.grounding import text_export
from pipeline.grounding.query_bank import QUERY_BANK
from pipeline.planning.config import RunConfig
from pipeline.planning.costs import Workload
from pipeline.planning.flags import Purpose
from pipeline.planning.stage import Part
from pipeline.settings.plugins import short_name
from pipeline.storage.files import digest
from pipeline.storage.outputs import Outcome
from tasks.base import Command
from tasks.stage import ReadsUserFiles


class WeightsStage(ReadsUserFiles):
    command, subdirectory = "FetchWeights", "weights"
    priority = 10  # Weights that cannot be fetched then stop the run before other work is done.

    backbone: Any = luigi.Parameter()

    def label(self) -> str:
        return folder_name(self.backbone)

    def settings(self) -> dict[str, object]:
        return {"backbone": self.backbone}

    def contents(self) -> dict[str, object]:
        # The source is hashed, since a URL may hold a token.
        weights = digest([*self.digests[0].values()] if self.files else self.source)
        plugin = find_backbone(self.backbone).plugin
        return {"the weights": weights, "the plug-in's code": plugin.source if plugin else ""}

    def make(self, folder: Path) -> Outcome:
        return fetch_weights(self.backbone, self.config.weights_source(self.backbone), folder)

    def workload(self) -> Workload:
        is_default = self.source in (find_backbone(self.backbone).weights, RANDOM_WEIGHTS)
        size = 10**6 * SIZES[self.backbone].megabytes if is_default and self.backbone in SIZES else None
        return Workload(
            units=0,
            disk=bytes_of(self.files) or size,
            download=0 if is_downloaded(self.source) else size,
            source=self.source if is_default else f"the weights of {self.backbone}",
        )

    @cached_property
    def identity(self) -> str:
        return digest(self.title, self.source)

    @cached_property
    def source(self) -> str:
        return self.config.weights_source(self.backbone) or find_backbone(self.backbone).weights

    @cached_property
    def files(self) -> list[UserFiles]:
        path = Path(self.source)
        if not (path.is_absolute() and path.exists()):
            return []
        if path.name == WEIGHTS_FILE and path.with_name(CARD_FILE).is_file():  # The two are read together.
            return [UserFiles(path.parent, [WEIGHTS_FILE, CARD_FILE], self.config.work_dir)]
        return [files_at(path, self.config.work_dir)]

    @property
    def values(self) -> Part:
        """The weights themselves as an input, whichever source they came from."""
        return Part(self, "weights")


class TextTowerStage(WeightsStage):
    """The half of SigLIP that embeds queries and captions. It has the same source as the image half."""

    version = text_export.VERSION

    backbone: Any = luigi.Parameter(EMBEDDING_BACKBONE)

    def label(self) -> str:
        return f"{super().label()}-text"

    def contents(self) -> dict[str, object]:
        return {**super().contents(), "the bank of queries": digest(QUERY_BANK)}

    def workload(self) -> Workload:
        return Workload()

    def make(self, folder: Path) -> Outcome:
        return text_export.write_text_encoder(self.source, folder, self.backbone)


def text_tower_for(config: RunConfig, spec: Spec) -> TextTowerStage | None:
    """Return the text tower if this captioner decodes by grounding."""
    return TextTowerStage(config=config) if EMBEDDINGS in spec.inputs() else None


def weights_for(config: RunConfig, backbones: Iterable[str]) -> list[WeightsStage]:
    """Return a stage for each of the backbones whose features are not imported."""
    names = dict.fromkeys(name for name in backbones if name not in config.settings.features)
    return [WeightsStage(config=config, backbone=name) for name in names]


def check_weights(config: RunConfig, backbones: Iterable[str]) -> None:
    missing = [stage.backbone for stage in weights_for(config, backbones) if not stage.is_done()]
    check_obtainable({backbone: config.weights_source(backbone) for backbone in missing})


class FetchWeights(Command):
    """Fetch the weights, so that no other stage needs a network."""

    purpose = Purpose(reads_captions=False)

    backbone: Any = luigi.Parameter("", description="one network; all of the run's if left out")

    def requires(self) -> list[WeightsStage]:
        if self.backbone:
            return weights_for(self.config, [find_backbone(short_name("backbone", self.backbone)).name])
        config = self.config
        backbones = [stream.backbone for stream in config.streams]
        if config.scores_grounding or any(
            text_tower_for(config, spec) for spec in config.captioners.values()
        ):
            return [*weights_for(config, [*backbones, EMBEDDING_BACKBONE]), TextTowerStage(config=config)]
        return weights_for(config, backbones)
