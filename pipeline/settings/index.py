"""The settings of shots and of the index."""

from dataclasses import dataclass

from models.captioners.spec import (
    EMBEDDING_BACKBONE,
    EMBEDDING_STREAM,
    MAX_RATE,
    MAX_SAMPLES,
    Stream,
    setting,
)

# What the index and DetectShots start from. Footage is cut, and no number of bad files stops them.
INDEXING = {"shots": True, "max_failures": 1}


@dataclass(frozen=True, kw_only=True)
class IndexSettings:
    shots: bool = setting(False, "Cut videos into shots; the index and DetectShots turn it on")
    min_shot: float = setting(1.0, "Seconds below which a shot is merged with the next")
    max_shot: float = setting(30.0, "Seconds above which a shot is split into equal parts; 0 splits none")
    index_captions: bool = setting(True, "Caption each shot of the index")
    index_rate: float = setting(
        EMBEDDING_STREAM.rate,
        "Frames a second that a shot's embedding is made of; 0 always takes index_frames",
        most=MAX_RATE,
    )
    index_frames: int = setting(
        EMBEDDING_STREAM.count, "Most frames that a shot's embedding is made of", least=1, most=MAX_SAMPLES
    )

    @property
    def stream(self) -> Stream:
        return Stream(EMBEDDING_BACKBONE, "pooled", self.index_frames, self.index_rate)
