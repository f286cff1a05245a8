"""A generated data set of encoded videos: coloured shapes that move, grow, fade and push one another."""

import csv
import math
import random
from dataclasses import dataclass
from pathlib import Path

import av
from PIL import Image, ImageDraw

SIDE = 128
FRAMES = 16
RATE = 8

COLOURS = {"red": (220, 40, 40), "green": (40, 180, 60), "blue": (50, 90, 230), "yellow": (235, 215, 40)}
SHAPES = ("circle", "square", "triangle")
ACTIONS = {
    "move": ("moves", "is moving"),
    "grow": ("grows", "is growing"),
    "fade": ("fades", "is fading"),
    "push": ("pushes", "is pushing"),
}
SPLIT_CYCLE = ("train",) * 3 + ("val",) + ("train",) * 4 + ("test",) * 2

Rgb = tuple[int, ...]


@dataclass(frozen=True)
class Sprite:
    colour: str
    shape: str


@dataclass(frozen=True)
class DemoScene:
    subject: Sprite
    action: str
    pushed: Sprite  # It is drawn only when the action is "push".
    background: int  # This is the level of a dark grey.
    height: float  # This is the y of the subject's centre, as a fraction of the frame.
    leftwards: bool

    def captions(self) -> list[str]:
        pushed = f" a {self.pushed.colour} {self.pushed.shape}" if self.action == "push" else ""
        return [
            f"{article} {self.subject.colour} {self.subject.shape} {verb}{pushed}"
            for article in ("a", "the")
            for verb in ACTIONS[self.action]
        ]


def draw_scene(number: int) -> DemoScene:
    """Sample a scene seeded by its number, so a larger demo begins with the clips of a smaller one."""
    rng = random.Random(number)
    colour, pushed_colour = rng.sample(list(COLOURS), 2)
    return DemoScene(
        subject=Sprite(colour, rng.choice(SHAPES)),
        action=rng.choice(list(ACTIONS)),
        pushed=Sprite(pushed_colour, rng.choice(SHAPES)),
        background=rng.randint(10, 50),
        height=rng.uniform(0.42, 0.58),
        leftwards=rng.random() < 0.5,
    )


def paint(canvas: ImageDraw.ImageDraw, shape: str, colour: Rgb, x: float, y: float, radius: float) -> None:
    x, y, radius = x * SIDE, y * SIDE, radius * SIDE
    if shape == "circle":
        canvas.circle((x, y), radius, fill=colour)
    elif shape == "square":
        canvas.regular_polygon((x, y, radius * 0.9 * math.sqrt(2)), 4, fill=colour)
    else:
        canvas.regular_polygon((x, y + radius / 4, radius * 1.2), 3, fill=colour)


def render(scene: DemoScene, time: float) -> Image.Image:
    """Return the frame at `time`, which runs from 0 to 1."""
    image = Image.new("RGB", (SIDE, SIDE), (scene.background,) * 3)
    canvas = ImageDraw.Draw(image)
    colour: Rgb = COLOURS[scene.subject.colour]
    x, radius = 0.5, 0.19
    if scene.action == "move":
        x = 0.2 + 0.6 * time
    elif scene.action == "grow":
        radius = 0.1 + 0.28 * time
    elif scene.action == "fade":
        colour = tuple(round(value + (scene.background - value) * 0.9 * time) for value in colour)
    else:
        x = 0.2 + 0.3 * time
        paint(
            canvas, scene.pushed.shape, COLOURS[scene.pushed.colour], max(0.58, x + 0.3), scene.height, 0.11
        )
    paint(canvas, scene.subject.shape, colour, x, scene.height, radius)
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if scene.leftwards else image


def encode(scene: DemoScene, path: Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=RATE, options={"preset": "veryfast", "threads": "1"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = SIDE, SIDE, "yuv420p"
        for frame in range(FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_image(render(scene, frame / (FRAMES - 1)))))
        container.mux(stream.encode())


def generate_demo(folder: Path, clips: int) -> None:
    """Write `captions.csv` and `clips/`, laid out like a user's own data set."""
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    with (folder / "captions.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "video", "caption", "split"])
        for number in range(clips):
            scene, name = draw_scene(number), f"clip{number:04}"
            encode(scene, folder / "clips" / f"{name}.mp4")
            split = SPLIT_CYCLE[number % len(SPLIT_CYCLE)]
            table.writerows([name, f"clips/{name}.mp4", caption, split] for caption in scene.captions())
