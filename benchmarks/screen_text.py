"""How well titles and lower thirds are found, and how many words of signs are read.

    python -m benchmarks.screen_text CLIPS PHOTOGRAPHS WORK

Each clip is given a generated title or lower third for a part of its time, in a random font and size, and
is then sought by that text. PHOTOGRAPHS holds images and words.tsv, with the columns `file` and `words`.
"""

import argparse
import random
import re
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.footage import encode
from benchmarks.search import indexed, read_tsv

SYLLABLES = [
    onset + vowel for onset in "bdfghklmnprstvz" for vowel in ("a", "e", "i", "o", "u", "an", "el", "or")
]
TOPICS = ("Harbour", "Winter", "Budget", "Orchard", "Railway", "Election", "Summer", "Museum", "Bridge")
ROLES = ("Head of Research", "Local resident", "Producer", "Team captain", "Spokesperson")
FONTS = sorted(Path("/usr/share/fonts").rglob("*S[ae][nr]*.ttf"))
SHOWN_SECONDS = 3


def made_up_word(rng: random.Random) -> str:
    return "".join(rng.sample(SYLLABLES, rng.randint(2, 3))).capitalize()


def overlay(size: tuple[int, int], is_title: bool, rng: random.Random) -> tuple[str, Image.Image]:
    """Return a text, and a transparent picture that shows it."""
    picture, (width, height), font_file = Image.new("RGBA", size), size, rng.choice(FONTS)
    pen, colour = ImageDraw.Draw(picture), rng.choice(["white", "white", "yellow"])
    if is_title:
        text = f"The {made_up_word(rng)} {rng.choice(TOPICS)}"
        font = ImageFont.truetype(font_file, height * rng.uniform(0.07, 0.11))
        shown = rng.choice([text, text.upper()])
        pen.text(
            (width / 2, height / 2),
            shown,
            colour,
            font,
            "mm",
            stroke_width=rng.randint(0, 2),
            stroke_fill="black",
        )
    else:
        text, line = f"{made_up_word(rng)} {made_up_word(rng)}", height * rng.uniform(0.04, 0.06)
        pen.rectangle(
            (0.04 * width, 0.78 * height, 0.6 * width, 0.94 * height), (10, 30, 90, rng.choice([120, 230]))
        )
        pen.text((0.06 * width, 0.79 * height), text, colour, ImageFont.truetype(font_file, line))
        pen.text(
            (0.06 * width, 0.87 * height),
            rng.choice(ROLES),
            "white",
            ImageFont.truetype(font_file, 0.7 * line),
        )
    return text, picture


def write_titled(clip: Path, target: Path, is_title: bool) -> str:
    rng = random.Random(clip.name)
    with av.open(clip) as container:
        video = container.streams.video[0]
        text, picture = overlay((video.width, video.height), is_title, rng)
        start = rng.uniform(0, max(container.duration / av.time_base - SHOWN_SECONDS, 0))

        def frames() -> Iterator[np.ndarray]:
            for frame in container.decode(video):
                image = frame.to_image()
                if start <= frame.time < start + SHOWN_SECONDS:
                    image.paste(picture, mask=picture)
                yield np.asarray(image)[: image.height // 2 * 2, : image.width // 2 * 2]

        if not target.exists():
            encode(target, frames(), round(video.average_rate))
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("clips", "photographs", "work"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    (footage := options.work / "titled").mkdir(parents=True, exist_ok=True)
    texts = {}
    for clip in sorted(options.clips.glob("*.mp4")):
        for is_title in (False, True):
            name = f"{len(texts)}.mp4"
            texts[name] = write_titled(clip, footage / name, is_title)
    index = indexed(footage, options.work, "index_speech=false")
    firsts = {name: index.search(text, top=1)[0] for name, text in texts.items()}
    missed = [texts[name] for name, hit in firsts.items() if hit.file != name or "text" not in hit.matched]
    print(f"Found first, by its text: {len(texts) - len(missed)} of {len(texts)}. Missed: {missed}")

    index = indexed(options.photographs, options.work, "index_speech=false")
    read = {
        shot.file: re.findall(r"\w+", (shot.screen_text or "").lower()) for shot in index.database.shots()
    }
    rows = read_tsv(options.photographs / "words.tsv")
    found = [word in read[row["file"]] for row in rows for word in re.findall(r"\w+", row["words"].lower())]
    print(f"Word recall on the photographs: {np.mean(found):.1%} of {len(found)}")


if __name__ == "__main__":
    main()
