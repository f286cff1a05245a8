"""The shot detector on generated joins of real clips and of pans over photographs, on which it was tuned.

    python -m benchmarks.joins CLIPS PHOTOGRAPHS [--films 10] [--seed 2]

CLIPS holds videos. Those in which PySceneDetect finds a cut are left out. Each kind is scored apart.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image, ImageDraw

from benchmarks.footage import dissolved, encode
from benchmarks.shots import TOLERANCE, matched
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Source
from pipeline.evaluation.tables import format_table
from pipeline.grounding.query_bank import QUERY_BANK
from pipeline.shots.scanning import Cutting, find_shots

WIDTH, HEIGHT, RATE = 192, 108, 30

Frames = list[np.ndarray]


@dataclass
class Film:
    frames: Frames
    transitions: list[tuple[int, int]]  # Each has its first frame, and the first clean one after it.
    rate: float = RATE


def resized(frame: np.ndarray, width: int = WIDTH, height: int = HEIGHT) -> np.ndarray:
    return cv2.resize(np.ascontiguousarray(frame), (width, height), interpolation=cv2.INTER_AREA)


def as_bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).astype(np.uint8)


class Studio:
    """Makes films of random shots."""

    def __init__(self, clips: Sequence[Frames], photographs: Sequence[Path], seed: int) -> None:
        self.clips, self.photographs, self.rng = clips, photographs, np.random.default_rng(seed)

    def photograph(self) -> np.ndarray:
        return np.asarray(
            Image.open(self.photographs[self.rng.integers(len(self.photographs))]).convert("RGB")
        )

    def shot(self, length: int) -> Frames:
        """A part of a clip at up to three times its speed, or a shaky pan and zoom over a photograph."""
        rng, clip = self.rng, self.clips[self.rng.integers(len(self.clips))]
        step = rng.choice([1, 1, 2, 3])
        if len(clip) > length * step and rng.random() < 0.8:
            return clip[rng.integers(len(clip) - length * step) :: step][:length]
        picture, speed = resized(self.photograph(), 2 * WIDTH, 2 * WIDTH), rng.choice([0, 0.3, 1, 2])
        path = rng.normal(0, speed, 2) + rng.normal(0, speed / 2, (length, 2))
        corners = WIDTH / 2 + path.cumsum(0)
        zooms = np.exp(np.arange(length) * rng.normal(0, 0.003))
        moves = (
            np.array([[zoom, 0, -x], [0, zoom, -y]]) for (x, y), zoom in zip(corners, zooms, strict=True)
        )
        return [
            cv2.warpAffine(picture, move, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT) for move in moves
        ]

    def film(
        self, lengths: tuple[int, int] = (25, 70), blends: tuple[int, int] = (0, 0), fades: float = 0
    ) -> Film:
        film, rng = Film(self.shot(60 + blends[1]), []), self.rng
        for _ in range(7):
            overlap, start = int(rng.integers(blends[0], blends[1] + 1)), len(film.frames)
            overlap = min(overlap, start - (film.transitions[-1][1] if film.transitions else 0))
            shot = self.shot(overlap + int(rng.integers(*lengths)) + blends[1] // 2)
            if rng.random() < fades:
                black = [0 * shot[0]] * (2 * overlap + int(rng.integers(8)))
                film.frames = dissolved(dissolved(film.frames, black, overlap), shot, overlap)
                film.transitions.append((start - overlap, start - overlap + len(black)))
            else:
                film.frames = dissolved(film.frames, shot, overlap)
                film.transitions.append((start - overlap, start))
        return film

    def treated(self, treat: Callable[[int, np.ndarray], np.ndarray]) -> Film:
        film = self.film()
        return Film([treat(number, frame) for number, frame in enumerate(film.frames)], film.transitions)

    def reframed(self) -> Film:
        """Cuts within one scene, to a closer view at another time."""
        film = Film([], [])
        for _ in range(4):
            shot, zoom = self.shot(90), self.rng.uniform(1.5, 2.5)
            height, width = round(HEIGHT / zoom), round(WIDTH / zoom)
            top, left = self.rng.integers(HEIGHT - height), self.rng.integers(WIDTH - width)
            film.transitions += [(len(film.frames) + start,) * 2 for start in (0, 30) if film.frames or start]
            film.frames += shot[:30] + [resized(frame[top:, left:][:height, :width]) for frame in shot[60:]]
        return film

    def between_bars(self) -> Film:
        width, level = int(self.rng.choice([60, 60, 108])), int(self.rng.choice([0, 0, 12]))
        padding = [(0, 0), ((WIDTH - width) // 2,) * 2, (0, 0)]
        return self.treated(lambda _, frame: np.pad(resized(frame, width), padding, constant_values=level))

    def old_film(self) -> Film:
        rng, contrast, grain = self.rng, self.rng.uniform(0.15, 0.5), self.rng.uniform(0, 4)

        def age(_: int, frame: np.ndarray) -> np.ndarray:
            grey = (rng.normal(90, 3) + contrast * (frame.mean(-1) - 110)) + rng.normal(
                0, grain, frame.shape[:2]
            )
            return as_bytes(np.roll(grey, rng.integers(2), 0))[..., None].repeat(3, -1)

        return self.treated(age)

    def on_stage(self) -> Film:
        """Coloured light, which is uneven across the picture, and flashes."""
        rng, period = self.rng, int(self.rng.integers(8, 40))
        lights = [resized(rng.uniform(0.1, 1.1, 3) * rng.uniform(0.7, 1.2, (2, 2, 3))) for _ in range(9)]
        flashes = set(rng.integers(400, size=5).tolist())

        def light(number: int, frame: np.ndarray) -> np.ndarray:
            return as_bytes(frame * lights[number // period % 9] + rng.uniform(80, 220) * (number in flashes))

        return self.treated(light)

    def unsteady(self) -> Film:
        """Whip pans with their blur, a lens that hunts for focus, and people who pass close to it."""
        film, rng = self.film((50, 70)), self.rng
        for _, start in film.transitions:
            kind, length = rng.integers(3), int(rng.integers(10, 35))
            end = next((first for first, _ in film.transitions if first > start), len(film.frames))
            strengths = np.sin(np.pi * ((np.arange(end - start) - 8) / length).clip(0, 1))
            passer = cv2.GaussianBlur(resized(self.photograph()), (0, 0), 6) // 2
            for number, strength, travelled in zip(
                range(start, end), strengths, strengths.cumsum(), strict=True
            ):
                frame = film.frames[number]
                if kind == 0:
                    frame = cv2.blur(np.roll(frame, round(6 * travelled), 1), (1 + round(12 * strength), 1))
                elif kind == 1:
                    frame = cv2.GaussianBlur(frame, (0, 0), 0.1 + 6 * strength)
                else:
                    middle = WIDTH * (2 * travelled / strengths.sum() - 0.5)
                    cover = (6 - np.abs(np.arange(WIDTH) - middle) / 10).clip(0, 1)[:, None]
                    frame = as_bytes(frame * (1 - cover) + passer * cover)
                film.frames[number] = frame
        return film

    def slowed(self, is_stored_at_30: bool) -> Film:
        film, step = self.film((45, 70)), int(self.rng.choice([3, 6, 10]))
        cuts = [-(-start // step) for start, _ in film.transitions]
        if not is_stored_at_30:
            return Film(film.frames[::step], [(cut, cut) for cut in cuts], RATE / step)
        return Film(
            [frame for frame in film.frames[::step] for _ in range(step)], [(cut * step,) * 2 for cut in cuts]
        )

    def slide_show(self) -> Film:
        frames = [resized(self.photograph()) for _ in range(8)]
        return Film(frames, [(number, number) for number in range(1, 8)], 1 / self.rng.uniform(1, 5))

    def slides(self) -> Film:
        """Slides of one design. A line that is added to a slide, and a pointer that moves, are no cuts."""
        rng, film = self.rng, Film([], [], 10)
        paper, ink = [("white", "black"), ("navy", "white"), ("ivory", "grey")][rng.integers(3)]
        size, has_band = int(rng.integers(16, 30)), rng.random() < 0.5
        for number in range(6):
            pen = ImageDraw.Draw(slide := Image.new("RGB", (640, 360), paper))
            if has_band:
                pen.rectangle((0, 0, 640, 70), "teal")
                pen.circle((590, 320), 22, "orange")
            title, *lines = rng.choice(QUERY_BANK, rng.integers(4, 8))
            pen.text((40, 20), title.title(), ink, font_size=34)
            film.transitions += [(len(film.frames),) * 2] if number else []
            for row, line in enumerate(lines):
                pen.text((60, 100 + 1.5 * size * row), f"- {line}", ink, font_size=size)
                if row >= len(lines) - 2:
                    for _ in range(4):
                        ImageDraw.Draw(shown := slide.copy()).circle(tuple(rng.uniform(50, 300, 2)), 4, "red")
                        film.frames += [resized(np.asarray(shown))] * 4
        return film

    def kinds(self) -> dict[str, Callable[[], Film]]:
        return {
            "cuts": self.film,
            "quick cuts": lambda: self.film((3, 14)),
            "cuts within a scene": self.reframed,
            "short dissolves": lambda: self.film(blends=(1, 15)),
            "long dissolves": lambda: self.film((5, 40), blends=(15, 60)),
            "fades": lambda: self.film(blends=(5, 25), fades=0.7),
            "black bars": self.between_bars,
            "old film": self.old_film,
            "stage light": self.on_stage,
            "unsteady": self.unsteady,
            "repeated frames": lambda: self.slowed(is_stored_at_30=True),
            "few frames a second": lambda: self.slowed(is_stored_at_30=False),
            "a slide show": self.slide_show,
            "slides of text": self.slides,
        }


def uncut_clips(folder: Path) -> Iterator[Frames]:
    import scenedetect

    with DecoderProcess() as decoder:
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".mp4", ".avi") and not scenedetect.detect(
                str(path), scenedetect.ContentDetector(20)
            ):
                yield decoder.scan(
                    Source(str(path)), 2 * WIDTH, lambda scan: [resized(f) for b in scan.blocks for f in b]
                )


def count_errors(film: Film, decoder: DecoderProcess, path: Path) -> Counter[str]:
    encode(path, film.frames, Fraction(film.rate).limit_denominator(100))
    shots = find_shots(decoder, Source(str(path)), Cutting())
    found = [round(shot.start * film.rate) for shot in shots[1:]]
    right = len(matched(found, film.transitions, TOLERANCE if film.rate >= 10 else 0))
    is_mixed = np.zeros(len(film.frames), bool)
    for first, stop in film.transitions:
        is_mixed[first:stop] = True
    parts = [
        is_mixed[round(shot.clean_start * film.rate) : round(shot.clean_end * film.rate)] for shot in shots
    ]
    counts = {"transitions": len(film.transitions), "missed": len(film.transitions) - right}
    return Counter(counts | {"false": len(found) - right, "clips with mixed frames": sum(map(np.any, parts))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", type=Path)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--films", type=int, default=10)
    parser.add_argument("--seed", type=int, default=2, help="0 and 1 were tuned on")
    options = parser.parse_args()
    studio = Studio([*uncut_clips(options.clips)], sorted(options.photographs.rglob("*.jpg")), options.seed)
    rows = [["", "transitions", "missed", "false", "clips with mixed frames"]]
    with DecoderProcess() as decoder, TemporaryDirectory() as folder:
        for kind, make in studio.kinds().items():
            films = (count_errors(make(), decoder, Path(folder, "film.mp4")) for _ in range(options.films))
            counts = sum(films, Counter())
            rows.append([kind, *(str(counts[column]) for column in rows[0][1:])])
    print(format_table(rows))


if __name__ == "__main__":
    main()
