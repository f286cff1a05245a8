"""Validating a run configuration, so that a command that cannot succeed is refused before any work."""

import logging
from collections.abc import Sequence

from pipeline.corpus.catalogue import check_splits
from pipeline.planning.config import RunConfig
from pipeline.runtime.errors import PipelineError
from pipeline.settings.presets import FEW_ITEMS, FINETUNE, PRESET_CAPTIONERS, finetune_rule
from pipeline.trained.folder import check_model

log = logging.getLogger("reelcap")


def check_run(config: RunConfig) -> None:
    """Check what every command needs: its flags, its executor and its settings."""
    if config.flags.subset.folds and not config.flags.fold:
        raise PipelineError(
            f"{config.command} does one fold at a time. Name it with --fold 1, or run RunAll."
        )
    config.executor_config.check()
    config.requested  # noqa: B018


def check_training(config: RunConfig, splits: Sequence[str]) -> None:
    """Check that these splits have captions and media, and warn of settings that have no effect."""
    if not config.is_demo:
        needs_media = any(config.extracted_backbones(spec) for spec in config.captioners.values())
        check_splits(config.corpus, splits, config.media.stats if needs_media else None)
    if config.start_model:
        check_model(config.start_model)
    for warning in config.effective_settings.warnings():
        log.warning("%s", warning)


def explain_choices(config: RunConfig) -> None:
    """Log what reelcap chose for the user's data set: its splits, and how `finetune` trains on it."""
    if config.is_demo or not config.purpose.reads_captions:
        return
    if not config.uses_all_items:
        corpus = config.whole_corpus
        for note in corpus.split_notes:
            log.log(logging.WARNING if corpus.has_own_splits else logging.INFO, "%s", note)
    data_kind = config.data_kind
    is_fine_tuning = config.preset == FINETUNE and PRESET_CAPTIONERS[FINETUNE] in config.requested
    if not (is_fine_tuning and data_kind.clips and config.needed_splits):
        return
    log.info("%s", finetune_rule(data_kind))
    if config.uses_all_items and not config.flags.folds:
        log.info(
            "Only %d items would be held out, and fewer than %d are too few to score. So all %d are "
            "trained on, by a fixed schedule. To have scores anyway, add --folds 5.",
            *(data_kind.held_out, FEW_ITEMS, data_kind.clips + data_kind.held_out),
        )
