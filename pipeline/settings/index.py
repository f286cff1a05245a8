"""The settings of shots and of the index."""

from dataclasses import dataclass

from models.captioners.spec import (
    EMBEDDING_BACKBONE,
    MAX_RATE,
    MAX_SAMPLES,
    Stream,
    setting,
)

SEARCH_BACKBONE = "siglip2-base"
SEARCH_STREAM = Stream(SEARCH_BACKBONE, "pooled", count=8, rate=0.5)
# What the index and DetectShots start from. Footage is cut, and no number of bad files stops them.
INDEXING = {"shots": True, "max_failures": 1}


@dataclass(frozen=True, kw_only=True)
class IndexSettings:
    shots: bool = setting(False, "Cut videos into shots; the index and DetectShots turn it on")
    min_shot: float = setting(1.0, "Seconds below which a shot is merged with the next")
    max_shot: float = setting(30.0, "Seconds above which a shot is split into equal parts; 0 splits none")
    index_captions: bool = setting(True, "Caption each shot of the index")
    index_speech: bool = setting(True, "Transcribe the speech of the indexed files")
    index_text: bool = setting(True, "Read the text on screen in each shot of the index")
    speech_model: str = setting(
        "openai/whisper-base", "The Whisper model: a Hugging Face name, or a copy of its repository"
    )
    speech_language: str = setting(
        "",
        "The spoken language, such as de; it is detected if left empty",
        form=("([a-z]{2,3})?", "Write its code in lower case, such as en or de."),
    )
    speech_terms: str = setting(
        "",
        "Names and terms to expect in speech, parted by commas",
        form=("(?s).{0,600}", "Whisper reads at most about 600 characters of terms."),
    )
    index_backbone: str = setting(
        "auto",
        "What embeds the pictures; auto is siglip2-base, or siglip-base if only its weights are set",
        choices=("auto", SEARCH_BACKBONE, EMBEDDING_BACKBONE),
    )
    index_rate: float = setting(
        SEARCH_STREAM.rate,
        "Frames a second that a shot's embedding is made of; 0 always takes index_frames",
        most=MAX_RATE,
    )
    index_frames: int = setting(
        SEARCH_STREAM.count, "Most frames that a shot's embedding is made of", least=1, most=MAX_SAMPLES
    )
