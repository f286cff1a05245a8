import json
import shutil
import subprocess
import sys
from itertools import count

import pytest

from pipeline.captioning.files import CAPTIONS_FILE
from pipeline.corpus.left_out import read_left_out
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.process import DecoderProcess
from pipeline.features.backbone_export import ENGINE_FILE
from pipeline.runtime.errors import PipelineError
from pipeline.trained import generation
from tasks import CaptionFiles


@pytest.fixture
def folder(tiny_run, tmp_path):
    """Five clips with no annotations."""
    (tmp_path / "clips").mkdir()
    for number in (8, 9, 18, 19, 28):
        shutil.copy(tiny_run.dataset / f"clips/clip{number:04}.mp4", tmp_path / "clips")
    return tmp_path / "clips"


@pytest.fixture
def run(tiny_run, folder, tmp_path):
    def run(captioner="sat-soft", settings="", **flags):
        flags = {"dataset": folder, "model": tiny_run.work / "models" / captioner, **flags}
        task = CaptionFiles(work_dir=tmp_path / "work", set=f"shard_size=2{settings}", **flags)
        for stage in task.stages():
            if not stage.complete():
                stage.run()
        return task.requires()

    return run


def on_each_caption(monkeypatch, action):
    """Call `action` for each caption of each batch that a model generates."""
    generate = generation.generate_captions

    def watched(*arguments):
        captions = generate(*arguments)
        for caption in captions:
            action(caption)
        return captions

    monkeypatch.setattr(generation, "generate_captions", watched)


@pytest.fixture
def captioned(monkeypatch):
    """Every caption that is generated."""
    captions = []
    on_each_caption(monkeypatch, captions.append)
    return captions


def captions_of(task):
    entries = map(json.loads, (task.folder / CAPTIONS_FILE).read_text().splitlines())
    return {entry["file"]: entry["caption"] for entry in entries}


def predicted(tiny_run, captioner):
    entries = json.loads((tiny_run.work / f"{captioner}.predictions.json").read_text())
    return {f"{entry['image_id']}.mp4": entry["caption"] for entry in entries}


def test_added_files_cost_only_themselves(run, folder, tiny_run, captioned):
    expected = predicted(tiny_run, "sat-soft")
    assert len(captions_of(run())) == len(captioned) == 5

    shutil.copy(tiny_run.dataset / "clips/clip0029.mp4", folder)
    assert captions_of(run()) == expected and len(captioned) == 6

    (folder / "clip0008.mp4").rename(folder / "clip0008.mov")
    assert captions_of(run())["clip0008.mov"] == expected["clip0008.mp4"] and len(captioned) == 6


def test_another_model_or_a_rerun_captions_again(run, tiny_run, captioned):
    run()
    assert captions_of(run("sat-hard")).items() < predicted(tiny_run, "sat-hard").items()
    run(rerun=True)
    assert len(captioned) == 15


def test_an_interrupted_run_loses_less_than_a_batch(run, monkeypatch):
    monkeypatch.setattr("pipeline.captioning.files.SMALL_BATCH", 3)
    captioned, calls = [], count(1)

    def interrupt_the_fourth(caption):
        if next(calls) == 4:
            raise KeyboardInterrupt
        captioned.append(caption)

    on_each_caption(monkeypatch, interrupt_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert len(captions_of(run())) == 5
    assert len(captioned) == 3 + 2


def test_engine_auto_runs_the_backbone_in_onnx_runtime(run, tiny_run, tmp_path, onnx_samples):
    captions = captions_of(run(settings=",engine=auto,device=cpu"))
    assert captions.items() < predicted(tiny_run, "sat-soft").items()
    assert len(onnx_samples) == len(captions) == 5
    assert not list(tmp_path.rglob(ENGINE_FILE))  # it is in the user's cache


def test_bad_files_are_listed_and_only_passing_faults_are_tried_again(run, folder, monkeypatch):
    (folder / "empty.mp4").touch()
    decode = DecoderProcess.decode

    def time_out_on_one(process, source, views):
        if source.path.endswith("clip0009.mp4"):
            raise DecodeError(Cause.TIMED_OUT, "no answer")
        return decode(process, source, views)

    with monkeypatch.context() as patch, pytest.raises(PipelineError, match="2 of 6 media files"):
        patch.setattr(DecoderProcess, "decode", time_out_on_one)
        run()
    task = run(settings=",max_failures=0.5")
    assert task.record.details["decoded"] == 1 and len(captions_of(task)) == 5
    assert read_left_out(task.folder)["empty"].startswith("empty file")


def test_a_finished_command_says_where_the_captions_are_and_imports_no_torch(run, folder, tmp_path):
    task = run()
    flags = ["--model", task.config.model_folder, "--dataset", folder, "--work-dir", tmp_path / "work"]
    program = "import sys, luigi, tasks; assert luigi.run(); assert 'torch' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", program, "CaptionFiles", *flags], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert f"The captions are in {task.folder / CAPTIONS_FILE}" in done.stderr


def test_a_wrong_model_is_refused_before_any_work(run, tiny_run, tmp_path):
    with pytest.raises(PipelineError, match="is not a model.*Did you mean"):
        run(model=tiny_run.work)
    assert not (tmp_path / "work").exists()
