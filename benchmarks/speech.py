"""How well speech is transcribed and found, and whether any is invented.

    python -m benchmarks.speech SPEECH WORK [--beside FOLDER]

SPEECH holds utterances of LibriSpeech and transcripts.tsv, with the columns `file` and `transcript`. For the
search, each speaker's utterances are joined into one video, and each is sought by five of its words at three
places. `--beside` indexes other footage too, whose pictures and words compete with them.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.footage import encode, pan
from benchmarks.search import indexed, read_tsv
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import SAMPLE_RATE
from pipeline.settings.index import IndexSettings
from pipeline.speech.files import Transcriber

QUERY_WORDS, RATE = 5, 5


def plain_words(text: str) -> list[str]:
    return re.sub(r"[^\w\s']", "", text.lower().replace("-", " ")).split()


def edit_distance(reference: Sequence[str], heard: Sequence[str]) -> int:
    row = list(range(len(heard) + 1))
    for word in reference:
        above, row = row, [row[0] + 1]
        for place, other in enumerate(heard):
            row.append(min(above[place] + (word != other), above[place + 1] + 1, row[place] + 1))
    return row[-1]


def sounds_without_speech(seconds: int = 20) -> Iterator[tuple[str, np.ndarray]]:
    rng, times = np.random.default_rng(0), np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    white = rng.normal(0, 0.1, len(times))
    yield from {"silence": 0 * white, "faint hiss": white / 300, "white noise": white}.items()
    pink = np.fft.irfft(np.fft.rfft(white) / np.sqrt(1 + np.arange(len(white) // 2 + 1)))
    yield "pink noise", 0.5 * pink / np.abs(pink).max()
    yield "mains hum", 0.2 * np.sign(np.sin(2 * np.pi * 50 * times))
    for name, beat, vibrato in (
        ("a quick tune", 0.2, 0),
        ("a slow tune", 0.6, 0),
        ("a tune with vibrato", 0.5, 0.02),
    ):
        notes = 196 * 2 ** (rng.choice([0, 2, 4, 7, 9, 12], int(seconds / beat) + 1) / 12)
        pitch = notes[(times / beat).astype(int)] * (1 + vibrato * np.sin(2 * np.pi * 5.5 * times))
        phase = 2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE
        tune = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 9)) * np.exp(
            -3 * (times % beat)
        )
        yield name, 0.2 * tune + white * np.exp(-40 * (times % (2 * beat)))


def write_video(path: Path, wave: np.ndarray, seed: int = 0) -> Path:
    return encode(path, pan(seed, round(RATE * len(wave) / SAMPLE_RATE)), RATE, wave)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("speech", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--beside", type=Path)
    options = parser.parse_args()
    rows = read_tsv(options.speech / "transcripts.tsv")
    (footage := options.work / "speakers").mkdir(parents=True, exist_ok=True)

    queries = []
    with DecoderProcess() as decoder:
        transcriber, errors = Transcriber(IndexSettings(), decoder), 0
        for row in rows:
            heard = " ".join(part.text for part in transcriber.transcribe(options.speech / row["file"]))
            errors += edit_distance(plain_words(row["transcript"]), plain_words(heard))
        print(
            f"Word error rate: {100 * errors / sum(len(plain_words(row['transcript'])) for row in rows):.1f}"
        )
        for name, wave in sounds_without_speech():
            invented = [
                part.text for part in transcriber.transcribe(write_video(options.work / "sound.mp4", wave))
            ]
            print(f"{name}: {invented or 'no transcript'}")

        for seed, (speaker, utterances) in enumerate(
            groupby(rows, lambda row: row["file"].partition("-")[0])
        ):
            waves, start = [], 0.0
            for row in utterances:
                path, words = str(options.speech / row["file"]), row["transcript"].split()
                waves.append(decoder.sound(path, 0, 0, seconds := decoder.soundtrack(path).seconds))
                places = np.unique(np.linspace(0, len(words) - QUERY_WORDS, 3).astype(int))
                for place in places if len(words) >= QUERY_WORDS else ():
                    queries.append(
                        (" ".join(words[place : place + QUERY_WORDS]), speaker, start, start + seconds)
                    )
                start += seconds
            if not (video := footage / f"{speaker}.mp4").exists():
                write_video(video, np.concatenate(waves), seed)

    for folder in filter(None, (options.beside, footage)):
        index = indexed(folder, options.work, "")
    missed = []
    for query, speaker, start, end in queries:
        [hit] = index.search(query, top=1)
        if not (hit.file == f"{speaker}.mp4" and start <= hit.start < end):
            missed.append(
                f"  {query} ({speaker}, {start:.1f} to {end:.1f} s): {hit.file} at {hit.start} {hit.words}"
            )
    print(
        f"First hit inside the utterance: {1 - len(missed) / len(queries):.1%} of {len(queries)}",
        *missed,
        sep="\n",
    )


if __name__ == "__main__":
    main()
