"""Tells whether browsers play a file as it is."""

from pathlib import Path

from pipeline.decoding.containers import format_name, open_container, picture_streams, time_origin
from pipeline.decoding.files import IMAGE_KINDS, identify

CONTAINER_TYPES = {
    "mov": "video/mp4",
    "matroska": "video/webm",
    "wav": "audio/wav",
    "mp3": "audio/mpeg",
    "flac": "audio/flac",
    "ogg": "audio/ogg",
}
VIDEO_CODECS, PIXEL_FORMATS = ("h264", "vp8", "vp9", "av1"), ("yuv420p", "yuvj420p")
SOUND_CODECS = ("aac", "mp3", "opus", "vorbis", "flac")
PROGRESSIVE = (0, 1)  # FFmpeg's field orders for unknown and for progressive.


def browser_type(path: Path) -> str:
    """Return the file's media type, or "" if a browser would miss any of its picture, sound or times."""
    if identify(path) in IMAGE_KINDS:
        return ""
    with open_container(path) as container:
        pictures, sounds = picture_streams(container), container.streams.audio
        codecs = [stream.codec_context for stream in (*pictures, *sounds)]
        if len(pictures) > 1 or len(sounds) > 1 or not all(codecs) or abs(time_origin(container)) > 0.03:
            return ""
        sound_codecs = (
            (*SOUND_CODECS, "pcm_s16le", "pcm_s24le") if format_name(container) == "wav" else SOUND_CODECS
        )
        is_heard = all(
            s.codec_context.codec.canonical_name in sound_codecs and s.channels <= 2 for s in sounds
        )
        is_seen = all(
            codec.codec.canonical_name in VIDEO_CODECS
            and codec.pix_fmt in PIXEL_FORMATS
            and codec.field_order in PROGRESSIVE
            for codec in (stream.codec_context for stream in pictures)
        )
        return CONTAINER_TYPES.get(format_name(container), "") if is_heard and is_seen else ""
