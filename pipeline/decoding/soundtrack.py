"""Lists a file's sound tracks, and reads the subtitles that are inside it."""

from collections import defaultdict
from pathlib import Path

from av.stream import Disposition
from av.subtitles.subtitle import AssSubtitle

from pipeline.decoding.containers import open_container, picture_streams, time_origin
from pipeline.decoding.files import IMAGE_KINDS, identify
from pipeline.decoding.recording_time import recording_time
from pipeline.decoding.sound import sound_tracks
from pipeline.decoding.views import Soundtrack


def read_soundtrack(path: Path) -> Soundtrack:
    """Read the file's packets, since a header may have no duration or a wrong one."""
    if identify(path) in IMAGE_KINDS:
        return Soundtrack([], 0.0, [], has_picture=True, recorded=None)
    last_end = 0.0
    played: dict[int, float] = defaultdict(float)  # In a joined file, this exceeds the last timestamp.
    subtitles: dict[int, list[tuple[float, float, str]]] = defaultdict(list)
    with open_container(path) as container:
        origin, has_picture = time_origin(container), bool(picture_streams(container))
        # Forced subtitles translate only a few lines.
        whole = [
            stream for stream in container.streams.subtitles if not stream.disposition & Disposition.forced
        ]
        streams = [stream for stream in (*container.streams.audio, *whole) if stream.codec_context]
        for packet in container.demux(streams) if streams else ():
            if packet.pts is None or not packet.time_base:
                continue
            start = float(packet.pts * packet.time_base) - origin
            length = float((packet.duration or 0) * packet.time_base)
            if packet.stream.type == "audio":
                last_end = max(last_end, start + length)
                played[packet.stream.index] += length
            elif lines := [line.dialogue for line in packet.decode() if isinstance(line, AssSubtitle)]:
                text = b" ".join(lines).decode(errors="replace")
                subtitles[packet.stream.index].append((start, start + length, text))
    seconds = round(max([last_end, *played.values()]), 3)
    return Soundtrack(sound_tracks(path), seconds, [*subtitles.values()], has_picture, recording_time(path))
