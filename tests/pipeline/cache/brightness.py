"""A new kind of per-item result, the mean brightness of a picture, with its stage and its command."""

import json
import os
from pathlib import Path

from PIL import Image, ImageStat, UnidentifiedImageError

from pipeline.cache.jobs import Job, fill
from pipeline.cache.shards import ItemCache, JsonEncoding
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.storage.outputs import Outcome
from tasks.base import Command
from tasks.corpus import ReadsCorpus


def measure(sources):
    for source in sources:
        try:
            with Image.open(source.path) as image:
                yield {"brightness": ImageStat.Stat(image).mean[0], "pid": os.getpid()}
        except UnidentifiedImageError:
            yield DecodeError(Cause.DAMAGED, "it is no picture")


class BrightnessStage(ReadsCorpus):
    command, subdirectory = "MeasureBrightness", "brightness"

    def inputs(self):
        return self.corpus_parts("media")

    def make(self, folder: Path):
        config, catalogue = self.config, self.corpus_stage.catalogue
        cache = ItemCache(
            config.work_dir / "shards/brightness", JsonEncoding(), config.settings.general.shard_size
        )
        job = Job.for_each("Measuring", cache, measure, kind="decode")
        with fill(job, catalogue.sources(), config.executor_config, self.attempt) as filled:
            results = filled.results()
        by_id = {item_id: results.get(key) for item_id, key in catalogue.keys.items()}
        (folder / "brightness.json").write_text(json.dumps(by_id))
        return Outcome(f"measured {filled.computed}", {"failed": len(filled.failures())})


class MeasureBrightness(Command):
    def requires(self):
        return BrightnessStage(config=self.config)
