"""The DecodeVideos stage: try to decode every video, and keep as many frames as the scratch space holds."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pipeline.cache.jobs import Job, fill
from pipeline.cache.shards import Attempt, ItemCache, JsonEncoding
from pipeline.corpus.catalogue import Catalogue
from pipeline.corpus.failures import report_failures
from pipeline.decoding.views import View
from pipeline.executors.config import ExecutorConfig
from pipeline.features.frames import KeptFrames, keep_frames
from pipeline.storage.files import remove_folder
from pipeline.storage.outputs import Outcome


def decode_videos(
    catalogue: Catalogue, views: Sequence[View], executor_config: ExecutorConfig, folder: Path
) -> Outcome:
    settings, sources = executor_config.general, catalogue.sources()
    kept = KeptFrames(executor_config.work_dir / "frames", settings.decoder)
    capacity = kept.capacity(views, settings.scratch_gb, sources)
    to_keep = list(sources)[:capacity]
    items = {
        key: ((key, source, views), index < capacity) for index, (key, source) in enumerate(sources.items())
    }

    # Extraction uses up the kept frames, so the record of what was decoded lasts only for this stage.
    cache = ItemCache(folder / "shards" / "decoded", JsonEncoding(), settings.shard_size)
    job = Job.for_each("Decoding", cache, partial(keep_frames, kept, settings), kind="decode")
    with fill(job, items, executor_config, Attempt("")) as filled:
        failures = filled.failures()
    remove_folder(cache.folder.parent)

    failed = report_failures(catalogue, failures, settings.max_failures, folder)
    kept_count = sum(key not in failures for key in to_keep)
    summary = (
        f"{len(sources) - len(failures):,} decode, {failed:,} do not; the frames of {kept_count:,} are kept"
    )
    return Outcome(summary, {"failed": failed, "kept": kept_count})
