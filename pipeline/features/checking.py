"""The DecodeVideos stage: try every video, and keep the frames that the scratch space has room for."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.catalogue import Catalogue
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.views import Source, View
from pipeline.executors.base import Call
from pipeline.executors.batches import Work, work_through
from pipeline.executors.choice import Site
from pipeline.features.failures import report_failures
from pipeline.features.frames import KeptFrames, keep_frames
from pipeline.outputs import Outcome


class Checking(Work):
    title, kind = "Decoding", "decode"

    def __init__(self, sources: Mapping[str, Source], views: Sequence[View], site: Site) -> None:
        self.sources, self.views = sources, views
        self.settings, self.shard_size = site.general, site.general.shard_size
        self.kept = KeptFrames(site.work_dir / "frames", site.general.decoder)
        self.to_keep = set(list(sources)[: self.kept.room(views, site.general.scratch_gb, sources)])
        self.failures: dict[str, str] = {}

    def lacking(self, keys: Sequence[str]) -> list[str]:
        return list(keys)

    def call(self, keys: Sequence[str], prepared: None) -> Call:
        jobs = [(key, self.sources[key], self.views) for key in keys]
        return Call(self.kind, keep_frames, (jobs, self.kept, self.settings, set(keys) - self.to_keep))

    def blame(self, key: str, cause: str) -> None:
        self.failures[key] = str(DecodeError(Cause.FATAL, cause))


def decode_videos(catalogue: Catalogue, views: Sequence[View], site: Site, folder: Path) -> Outcome:
    work = Checking(catalogue.sources(), views, site)
    with site.open(work.kind, many=len(work.sources) > work.shard_size) as executor:
        for failures in work_through(work, list(work.sources), executor):
            work.failures |= failures
    failed = report_failures(catalogue, work.failures, site.general.max_failures, folder)
    sound, count = len(work.sources) - len(work.failures), len(work.to_keep - work.failures.keys())
    summary = f"{sound:,} decode, {failed:,} do not; the frames of {count:,} are kept"
    return Outcome(summary, {"failed": failed, "kept": count})
