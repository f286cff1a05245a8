"""The options of an export, and which kind of target each of them suits."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.runtime.errors import PipelineError
from pipeline.storage.spreadsheets import SPREADSHEETS

TIMELINES = (".otio", ".edl", ".xml")
MAX_FPS, MAX_FRAMES, MAX_SIDE, MAX_HANDLES = 240, 100_000, 8192, 3600


@dataclass(frozen=True)
class ClipShape:
    """What every clip of a training set has. Where one is left out, a clip has its shot's own."""

    fps: float | None = None
    frames: int | None = None
    size: tuple[int, int] | None = None  # The width and the height.

    def __post_init__(self) -> None:
        if self.fps is not None and not 1 <= self.fps <= MAX_FPS:
            raise PipelineError(f"--fps must be from 1 to {MAX_FPS}, not {self.fps:g}.")
        if self.frames is not None and not 1 <= self.frames <= MAX_FRAMES:
            raise PipelineError(f"--frames must be from 1 to {MAX_FRAMES:,}, not {self.frames}.")
        if self.size and not all(2 <= side <= MAX_SIDE and side % 2 == 0 for side in self.size):
            raise PipelineError(f"The sides of --size must be even, as H.264 needs, and at most {MAX_SIDE}.")


@dataclass(frozen=True)
class ExportOptions:
    handles: float = 0.0  # These seconds are added at both ends of a shot.
    shape: ClipShape = ClipShape()
    prefix: str = ""
    unique: bool = False

    @property
    def is_for_trainer(self) -> bool:
        return bool(self.prefix) or self.shape != ClipShape()

    def check(self, target: Path) -> None:
        is_sheet, is_timeline = (target.suffix.lower() in suffixes for suffixes in (SPREADSHEETS, TIMELINES))
        if not (is_sheet or is_timeline or target.is_dir()) and (target.suffix or target.exists()):
            raise PipelineError(
                f"--to {target} is neither a folder nor a file that ends in one of "
                f"{', '.join(TIMELINES + SPREADSHEETS)}. Name one of those."
            )
        if self.is_for_trainer and (is_sheet or is_timeline):
            raise PipelineError("--fps, --frames, --size and --prefix make clips. Give --to a folder.")
        if not 0 <= self.handles <= MAX_HANDLES:
            raise PipelineError(f"--handles must be from 0 to {MAX_HANDLES} seconds, not {self.handles:g}.")
        if self.handles and (is_sheet or self.is_for_trainer):
            raise PipelineError("--handles is for a timeline or for plain clips. Leave it out.")
