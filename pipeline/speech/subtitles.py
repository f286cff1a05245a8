"""A file's own subtitles, inside it or beside it, as a transcript."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from data.readers.subtitles import (
    described_names,
    is_subtitle_file,
    language_in_name,
    read_cues,
    without_markup,
)
from pipeline.speech.utterances import Utterance

# Drones and dash cameras record their exposure and position as subtitles.
TELEMETRY = re.compile(
    r"(?i:FrameCnt|SrtCnt|\[iso ?:)|\bGPS ?[(:]|\bISO[: ]\d{2,5},? (EV|Shutter)|\$G[NP]RMC"
)

Cues = Sequence[tuple[float, float, str]]


def find_subtitles(root: Path, names: Iterable[str]) -> dict[str, list[str]]:
    """Return the subtitle files beside each media file that has any. All paths are relative to `root`."""
    names = list(names)
    by_described_name = defaultdict(list)
    for folder in dict.fromkeys(map(posixpath.dirname, names)):
        with suppress(OSError):  # The media of a folder that cannot be listed are reported themselves.
            for file in sorted(filter(is_subtitle_file, os.listdir(root / folder))):  # noqa: PTH208
                for name in described_names(file):
                    by_described_name[posixpath.join(folder, name)].append(posixpath.join(folder, file))
    found = {name: by_described_name[posixpath.splitext(name)[0]] + by_described_name[name] for name in names}
    return {name: list(dict.fromkeys(files)) for name, files in found.items() if files}


def read_subtitles(files: Sequence[Path]) -> list[Utterance]:
    """Read subtitle files, each as a track. Raises DataError."""
    tracks = [[(start, end, text) for _, start, end, text in read_cues(file)] for file in files]
    return _utterances(tracks, [language_in_name(file.name) for file in files])


def inner_subtitles(tracks: Sequence[Cues]) -> list[Utterance]:
    plain = [[(start, end, without_markup(text)) for start, end, text in cues] for cues in tracks]
    return _utterances(plain, [""] * len(tracks))


def _utterances(tracks: Sequence[Cues], languages: Sequence[str]) -> list[Utterance]:
    return [
        Utterance.evenly_timed(max(start, 0), end, text, language, track)
        for track, (cues, language) in enumerate(zip(tracks, languages, strict=True))
        if cues and not TELEMETRY.search(cues[0][2])
        for start, end, text in cues
        if text and end > 0
    ]
