"""What brightness.py gets from the item cache without any code of its own."""

import os

import pytest

from pipeline.cache import writer
from pipeline.cache.shards import MANIFEST_FILE, ItemCache, JsonEncoding
from pipeline.runtime.errors import PipelineError
from tests.pipeline.cache import brightness
from tests.pipeline.cache.brightness import MeasureBrightness, measure
from tests.processes import wait_for
from tests.tasks.folders import newest, read
from tests.tasks.pictures import SHADES, Pictures, damage, write_pictures

EXPECTED = {f"p{number:02}": [*SHADES.values()][number % 3] + number for number in range(15)}


@pytest.fixture
def pictures(tmp_path):
    return Pictures(write_pictures(tmp_path / "pictures"), tmp_path / "work")


def measured(pictures, field="brightness"):
    results = read(newest(pictures.work, "brightness/[!.]*") / "brightness.json")
    return {item_id: result and result[field] for item_id, result in results.items()}


def shard_sizes(pictures):
    cache = ItemCache(pictures.work / "shards/brightness", JsonEncoding(), 4)
    return sorted(len(shard.keys) for shard in cache.shards())


def test_results_are_sharded_and_a_damaged_shard_is_made_again(pictures):
    assert "measured 15" in pictures.run(MeasureBrightness).log
    assert measured(pictures) == EXPECTED and shard_sizes(pictures) == [3, 4, 4, 4]

    manifests = pictures.work.glob(f"shards/brightness/*/{MANIFEST_FILE}")
    damage(next(path for path in manifests if len(read(path)["keys"]) == 4))
    (newest(pictures.work, "brightness/[!.]*") / "brightness.json").unlink()
    assert "measured 4" in pictures.run(MeasureBrightness).log
    assert measured(pictures) == EXPECTED


def test_a_stopped_job_resumes_after_its_last_item(pictures, monkeypatch):
    def stop_after_six(sources):
        yield from measure(sources[:6])
        raise PipelineError("The power is cut.")

    with monkeypatch.context() as patch:
        patch.setattr(brightness, "measure", stop_after_six)
        assert not pictures.attempt(MeasureBrightness).succeeded
    assert "measured 9" in pictures.run(MeasureBrightness).log
    assert measured(pictures) == EXPECTED


def test_an_unfinished_shard_is_saved_while_the_job_is_still_at_work(pictures, monkeypatch):
    def stall_after_one(sources):
        yield from measure(sources[:1])
        wait_for(lambda: shard_sizes(pictures) == [1])
        yield from measure(sources[1:])

    monkeypatch.setattr(writer, "SAVE_SECONDS", 0.01)
    monkeypatch.setattr(brightness, "measure", stall_after_one)
    pictures.run(MeasureBrightness)
    assert shard_sizes(pictures) == [3, 4, 4, 4]


def test_a_bad_file_fails_alone_and_is_tried_again_only_on_request(pictures):
    (pictures.dataset / "p03.bmp").write_text("no picture")
    pictures.run(MeasureBrightness)
    assert measured(pictures) == {**EXPECTED, "p03": None}
    assert pictures.run(MeasureBrightness).stages == []
    assert "measured 1" in pictures.run(MeasureBrightness, retry_failed=True).log


def test_no_results_are_given_if_another_command_removed_some(pictures, monkeypatch):
    def lose_the_first_shard(sources):
        yield from measure(sources[:9])
        wait_for(lambda: shard_sizes(pictures) == [4, 4])
        next(pictures.work.glob(f"shards/brightness/*/{MANIFEST_FILE}")).unlink()
        yield from measure(sources[9:])

    monkeypatch.setattr(brightness, "measure", lose_the_first_shard)
    assert "4 items were removed" in pictures.attempt(MeasureBrightness).log


@pytest.mark.slow
def test_it_runs_on_dask(pictures):
    pictures.run(MeasureBrightness, executor="dask")
    assert measured(pictures) == EXPECTED
    assert os.getpid() not in measured(pictures, "pid").values()
