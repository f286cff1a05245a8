"""The causes of decoding failures, and the advice for each."""

from enum import StrEnum

from pipeline.runtime.errors import PipelineError


class Cause(StrEnum):
    MISSING = "missing file"
    EMPTY = "empty file"
    TRUNCATED = "truncated"
    AUDIO_ONLY = "audio only"
    NOT_MEDIA = "not media"
    TOO_LARGE = "too large"
    BAD_TIMES = "bad start or end time"
    DAMAGED = "damaged"
    UNSUPPORTED = "unsupported"
    TIMED_OUT = "timed out"
    CRASHED = "decoder crashed"
    IO_ERROR = "I/O error"
    FATAL = "kills its worker"


NEXT_STEPS = {
    Cause.MISSING: "check the path",
    Cause.EMPTY: "copy or download it again",
    Cause.TRUNCATED: "copy or download it again",
    Cause.AUDIO_ONLY: "supply the video, or leave the item out",
    Cause.NOT_MEDIA: "supply a video or image file in its place",
    Cause.TOO_LARGE: "scale it down or crop it",
    Cause.BAD_TIMES: "correct the item's times",
    Cause.DAMAGED: "copy it again or re-encode it",
    Cause.UNSUPPORTED: "convert it to H.264 in MP4, or an image to JPEG or PNG",
    Cause.TIMED_OUT: "try again with a longer time-out, or re-encode it",
    Cause.CRASHED: "try again with more free memory, or re-encode it",
    Cause.IO_ERROR: "check the disk and the file's permissions, then try again",
    Cause.FATAL: "try again with more memory, or re-encode it",
}
TRANSIENT = (Cause.TIMED_OUT, Cause.CRASHED, Cause.IO_ERROR, Cause.FATAL)


def may_pass(message: str) -> bool:
    """Return whether a saved failure message names a cause that a retry might fix."""
    return message.startswith((*TRANSIENT, Cause.MISSING))


class DecodeError(PipelineError):
    """One file's failure. The message is the cause and the next step; the caller knows the item's name."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(cause, detail)
        self.cause = cause
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}; {NEXT_STEPS[self.cause]}"

    @property
    def transient(self) -> bool:
        """Whether the machine may be at fault, so that the same attempt could succeed later."""
        return self.cause in TRANSIENT

    @property
    def is_conclusive(self) -> bool:
        """Whether every decoder would fail in the same way."""
        return not self.transient and self.cause not in (Cause.DAMAGED, Cause.UNSUPPORTED)
