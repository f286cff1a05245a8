"""Footage with a work folder, and the commands that tests run on the two."""

from dataclasses import dataclass
from pathlib import Path

import luigi
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

from tasks import IndexVideos
from tasks.commands import main
from tests.tasks.pictures import captured

SHAPES = {
    "a red circle": lambda pen: pen.circle((50, 45), 35, fill="red"),
    "a blue square": lambda pen: pen.rectangle((90, 15, 150, 75), fill="blue"),
    "a green triangle": lambda pen: pen.polygon([(60, 8), (20, 82), (100, 82)], fill="green"),
}


def drawing(name):
    picture = Image.new("RGB", (160, 90), "white")
    SHAPES[name](ImageDraw.Draw(picture))
    return picture


@dataclass(frozen=True)
class Archive:
    footage: Path
    work: Path
    settings: str

    def attempt(self, stage=IndexVideos, settings="", **flags):
        flags = {
            "dataset": self.footage,
            "work_dir": self.work,
            "set": f"{self.settings},{settings}",
            **flags,
        }
        return captured(lambda: luigi.build([stage(**flags)], local_scheduler=True, log_level="WARNING"))

    def run(self, *arguments, **flags):
        done = self.attempt(*arguments, **flags)
        assert done.succeeded, done.log
        return done

    def reelcap(self, *arguments):
        return captured(lambda: main([*map(str, arguments), "--work-dir", str(self.work)]) == 0)

    @property
    def rows(self):
        return pq.read_table(self.work / "index.parquet").to_pylist()

    @property
    def shots(self):
        return [(row["file"], row["start"], row["end"]) for row in self.rows]
