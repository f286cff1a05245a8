"""Publishing and `clean` replace or remove only what reelcap can prove that it wrote."""

import hashlib
import json
import os
import shutil

import pytest

from pipeline.runtime.errors import PipelineError
from tasks import DecodeVideos, ExtractFeatures, ReadCorpus, RunAll, Train
from tests.tasks.folders import read


def write(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def edit_json(path, **changes):
    path.write_text(json.dumps(read(path) | changes))


@pytest.mark.parametrize(
    "name",
    [
        *(
            "results.json",
            "results.csv",
            "results.md",
            "results.tex",
            "report.html",
            "run.json",
            "summary.json",
        ),
        *(
            "marn.predictions.json",
            "models",
            "models/marn",
            "models/marn/my_net.py",
            "runs/a,seed=1/results.csv",
        ),
    ],
)
def test_a_file_in_the_way_of_publishing_stops_the_run_before_any_work(pictures, name):
    mine = write(pictures.work / name)
    with pytest.raises(PipelineError, match="Move them away, or give another --work-dir") as refusal:
        pictures.task(RunAll, run_name="a", seeds="1")
    assert name.removesuffix("/my_net.py") in str(refusal.value)
    assert [path for path in pictures.work.rglob("*") if path.is_file()] == [mine]


def test_files_beside_the_published_ones_stay(finished):
    names = ("models/marn/notes.txt", "models/mine/net.py", "models/.net.0a1b2c3d.tmp", "summary.json")
    mine = [write(finished.work / name) for name in names]
    finished.run(RunAll, "beam_size=2")
    assert read(finished.work / "models/marn/model.json")["settings"]["beam_size"] == 2
    finished.run(RunAll, "picknet.frames=2,picker_epochs=1,adaptation_epochs=1", captioners="picknet")
    assert [path.read_text() for path in mine] == ["mine"] * 4
    assert [path.name for path in (finished.work / "models/marn").iterdir()] == ["notes.txt"]
    assert not (finished.work / "marn.predictions.json").exists()


def test_a_published_file_that_was_edited_is_kept_under_another_name(finished):
    table = finished.work / "results.md"
    edited = table.read_text().replace("marn", "MARN")
    table.write_text(edited)
    assert "results.kept-1.md" in finished.run(RunAll, "beam_size=2").log
    assert (finished.work / "results.kept-1.md").read_text() == edited
    assert (
        table.read_text()
        == (finished.work / "runs" / read(finished.work / "run.json")["name"] / "results.md").read_text()
    )


def test_published_files_are_known_by_their_bytes_when_the_runs_file_is_gone(finished):
    (finished.work / "run.json").unlink()
    assert "kept" not in finished.run(RunAll, "beam_size=2").log
    assert read(finished.work / "models/marn/model.json")["settings"]["beam_size"] == 2


def test_a_model_that_is_a_link_is_refused_and_models_may_be_one(finished, tmp_path):
    big = (finished.work / "models").rename(tmp_path / "big")
    (finished.work / "models").symlink_to(big)
    finished.run(RunAll, "beam_size=2")
    assert read(big / "marn/model.json")["settings"]["beam_size"] == 2

    archive = (big / "marn").rename(tmp_path / "archive")
    (big / "marn").symlink_to(archive)
    with pytest.raises(PipelineError, match="models/marn. Move them away"):
        finished.task(RunAll, "beam_size=3")
    assert read(archive / "model.json")["settings"]["beam_size"] == 2


def test_paths_in_the_work_folders_files_lead_nowhere(finished, tmp_path):
    victim = write(tmp_path / "thesis" / "model.json")
    (finished.work / "models/link").symlink_to(victim.parent)
    names = [
        "../thesis/model.json",
        "../../../thesis/model.json",
        str(victim),
        "models/../../thesis/model.json",
    ]
    names += ["models/link/model.json"]
    for path in [finished.work / "run.json", finished.only("runs/*/run.json")]:
        sizes, checksums = read(path)["sizes"] | dict.fromkeys(names, 4), read(path)["checksums"]
        checksums |= dict.fromkeys(names, hashlib.sha256(b"mine").hexdigest())
        edit_json(path, captioners=["../../thesis"], sizes=sizes, checksums=checksums)
    scores = finished.only("scores/*/record.json")
    (scores.parent / "SHA256SUMS").unlink()  # The list would reveal the edit of the record.
    edit_json(scores, sizes=read(scores)["sizes"] | dict.fromkeys(names[1:3], 4))

    finished.run(RunAll, "beam_size=2")
    assert str(scores.parent) in finished.clean()
    assert not scores.exists()
    assert victim.read_text() == "mine"


def test_clean_goes_by_proof_and_not_by_names(finished):
    work = finished.work
    old = finished.only("trained/marn-*")
    finished.run(DecodeVideos)
    names = [
        *(
            "jobs/20240131/train.log",
            "jobs/0a1b2c3d/train-1.log",
            "frames/000000397133/0.npz",
            "frames/a/b.tmp",
        ),
        *("shards/part-000000000001/a", "downloads/talk-202401311200.partial", "journals/notes.jsonl"),
        *("training/mine-202401311200.partial/a", "training/.mine.0a1b2c3d.tmp", "runs/exp1/run.json"),
        *("features/mine-202401311200/record.json", f"trained/{old.name}/notes.txt"),
    ]
    mine = [write(work / name) for name in names]
    for path in mine:
        os.utime(path, (1e9, 1e9))
    copies = [shutil.copytree(old, work / name) for name in (f"backup/{old.name}", f"trained/my-{old.name}")]
    finished.run(RunAll, "width=4,frames=2")

    finished.clean()
    assert [path for path in mine if not path.exists()] == []
    assert all((copy / "weights.safetensors").exists() for copy in copies)
    assert [path.name for path in old.iterdir()] == ["notes.txt"]
    assert len(list(work.glob("frames/*/*.npz"))) == len(list(work.glob("shards/grey-*"))) == 1
    assert "nothing to free" in finished.clean()


def test_a_rerun_keeps_what_was_put_into_an_output(finished):
    corpus = finished.only("corpus/[!.]*")
    write(corpus / "notes.txt")
    assert f"{corpus.name}.kept-1" in finished.run(ReadCorpus, rerun=True).log
    assert finished.only("corpus/*.kept-1/*").read_text() == "mine"


def test_clean_keeps_the_last_good_model_until_another_is_trained(pictures):
    pictures.run(Train)
    good = pictures.only("trained/marn-*")
    for rate in ("1e30", "1e29"):
        assert not pictures.attempt(Train, f"learning_rate={rate}").succeeded
    pictures.clean()
    assert pictures.run(Train).stages == []
    pictures.run(Train, "width=4")
    pictures.clean()
    assert not good.exists()
    assert not list(pictures.work.glob("training/*.partial"))


def test_clean_keeps_the_shards_of_parts_until_their_store_is_made(pictures):
    for part in ("1/2", "2/2"):
        pictures.run(ExtractFeatures, part=part)
    pictures.clean()
    assert "15 items (" in pictures.run(ExtractFeatures).log  # and none decoded
    pictures.run(ExtractFeatures, "frames=2")
    pictures.clean()
    assert len(list(pictures.work.glob("shards/[!.]*"))) == 1


def test_a_different_run_of_the_same_name_is_kept(pictures):
    pictures.run(RunAll, run_name="a")
    assert "kept" not in pictures.run(RunAll, "cache_gb=1", run_name="a").log
    assert "It is kept as 'a.kept-1'" in pictures.run(RunAll, "width=4", run_name="a").log
    pictures.clean()
    compared = json.loads(pictures.reelcap("compare", "--json").log)
    assert compared["settings"]["marn.width"] == {"a": 4, "a.kept-1": 8}
    assert compared["notes"] == []


@pytest.mark.parametrize(("model", "name"), [("models/marn", ""), ("runs/a/models/marn", "a")])
def test_starting_from_the_model_that_the_run_replaces_is_done_once(pictures, model, name):
    pictures.run(RunAll, run_name=name)
    first = pictures.only("trained/marn-*")
    flags = {"init_from": pictures.work / model, "run_name": name}
    assert "Train marn-base" in pictures.run(RunAll, **flags).stages
    pictures.clean()
    again = pictures.run(RunAll, **flags)
    assert again.stages == []
    assert f"starts from {first}" in again.log
    pictures.run(RunAll, "epochs=1", **flags)  # another command starts from what is there now
    assert read(pictures.work / "run.json")["start"]["model"] != first.name
