"""A captioner of clips that has no network and no folder, as a server has none."""

from dataclasses import dataclass
from pathlib import Path

from models.captioners.clip_spec import ClipSpec
from pipeline.runtime.errors import PipelineError


class Namer:
    def __init__(self, spec):
        self.prompt = spec.prompt

    def caption_clips(self, clips):
        for clip in clips:
            name = Path(clip.source.path).stem
            yield PipelineError("It refused.") if name == "refused" else f"{self.prompt} {name}".strip()

    def fingerprint(self):
        return "1"

    def close(self):
        pass


@dataclass(frozen=True, kw_only=True)
class ByName(ClipSpec):
    network = "by_name:Namer"
