"""The commands that find shots, and the stages that run on them."""

import json
import shutil
from pathlib import Path

import pytest

from data.readers import read_corpus
from pipeline.features.store import open_store
from pipeline.runtime.errors import PipelineError
from pipeline.shots import detection
from tasks import DetectShots, ExtractFeatures
from tests.tasks.pictures import damage


def test_reelcap_shots_prints_every_shot_and_goes_on_after_a_bad_file(bare, reelcap):
    done = reelcap("shots", "absent.mp4", "a.mp4", "--json", cwd=bare.footage, check=False)
    assert done.returncode == 1 and "absent.mp4: missing file" in done.stderr
    times = [(0, 1.5), (1.5, 1.834), (1.834, 3)]
    assert list(map(json.loads, done.stdout.splitlines())) == [
        {"file": "a.mp4", "start": a, "end": b} for a, b in times
    ]


def test_caption_with_shots_gives_a_cue_for_each(bare, reelcap, tiny_run):
    done = reelcap("caption", bare.footage / "a.mp4", "--shots", "--model", tiny_run.work / "models/sat-soft")
    assert done.stdout.startswith("WEBVTT") and done.stdout.count("-->") == 3
    assert "00:00:01.500 --> 00:00:01.834" in done.stdout


def shots_in(work):
    table = max(work.glob("shots/*/shots.csv"), key=lambda path: path.stat().st_mtime_ns)
    return table, [(Path(item.media).name, item.start, item.end) for item in read_corpus(table).items]


@pytest.mark.parametrize("executor", ["local", "dask"])
def test_other_stages_run_on_shots(bare, executor):
    bare.run(DetectShots, "shard_size=1", executor=executor)
    table, shots = shots_in(bare.work)
    assert shots == [("a.mp4", 0, 1.5), ("a.mp4", 1.5, 3), ("b.mp4", 0, 1)]  # the short one is merged
    assert "DetectShots" not in bare.run(ExtractFeatures, "shots=true", backbone="grey").log
    assert open_store(next(bare.work.glob("features/*/"))).ids == ["a@0-1.5", "a@1.5-3", "b"]
    assert "3 items" in bare.run(ExtractFeatures, dataset=table, backbone="grey").log


def test_a_stopped_detection_goes_on_from_its_last_shard_and_mends_a_damaged_one(bare, monkeypatch):
    scanned, find_shots = [], detection.find_shots

    def watched(decoder, source, cutting):
        scanned.append(Path(source.path).name)
        if len(scanned) == 2:
            raise PipelineError("stopped")
        return find_shots(decoder, source, cutting)

    monkeypatch.setattr(detection, "find_shots", watched)
    assert not bare.attempt(DetectShots, "shard_size=1").succeeded
    bare.run(DetectShots, "shard_size=1")
    assert scanned == ["a.mp4", "b.mp4", "b.mp4"]
    damage(next(bare.work.glob("shards/shots-*/*/thumbnails.bin")))
    shutil.copy(bare.footage / "b.mp4", bare.footage / "twin.mp4")
    assert "4 shots in 3 files; decoded 1" in bare.run(DetectShots).log
