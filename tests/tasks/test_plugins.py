"""Captioners, backbones and formats from the user's own folder, through the real commands."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from tests.conftest import TINY
from tests.tasks.folders import copy_small

EXAMPLE = Path(__file__).parents[2] / "examples/my_module.py"
PLUGINS = Path(__file__).parent / "plugins"
MINE = "my_module:MyCaptioner"


def scores(work):
    return json.loads((work / "results.json").read_text())["captioners"]


def predictions(work, captioner):
    return json.loads((work / f"{captioner}.predictions.json").read_text())


def first_prediction(work, captioner, tiny_run):
    entry = predictions(work, captioner)[0]
    return tiny_run.dataset / f"clips/{entry['image_id']}.mp4", entry["caption"]


def start_folder(folder, tiny_run, *modules):
    """A user's folder with these modules, and the flags for a work folder whose features are done."""
    for module in modules:
        shutil.copy(module, folder)
    shutil.copytree(tiny_run.work, folder / "work", copy_function=copy_small)
    return tiny_run.flags_for(folder / "work")


@pytest.fixture(scope="module")
def example(luigi, tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    flags = start_folder(folder, tiny_run, EXAMPLE)
    luigi("RunAll", *flags, "--captioners", f"{MINE},marn", cwd=folder)
    return folder


@pytest.fixture
def own_copy(example, tiny_run, tmp_path):
    shutil.copytree(example, tmp_path, dirs_exist_ok=True, copy_function=copy_small)
    shutil.copy(EXAMPLE, tmp_path / "fresh.py")  # not a hard link, since tests edit it
    (tmp_path / "fresh.py").replace(tmp_path / EXAMPLE.name)
    return tiny_run.flags_for(tmp_path / "work")


def test_the_example_is_trained_and_reported_beside_ours(example):
    assert list(scores(example / "work")) == ["my-captioner", "marn"]
    [history] = example.glob("work/training/my-captioner-*/history.jsonl")
    first, last = (json.loads(line)["loss"] for line in history.read_text().splitlines())
    assert last < first
    assert "my-captioner" in (example / "work/report.html").read_text()


def test_its_model_captions_a_file_as_predict_did_and_explains_it(example, reelcap, tiny_run, tmp_path):
    clip, caption = first_prediction(example / "work", "my-captioner", tiny_run)
    flags = ["--model", "work/models/my-captioner", "--captioner", MINE, "--explain", tmp_path / "why.png"]
    assert reelcap("caption", clip, *flags, cwd=example).stdout == f"{clip}\t{caption}\n"
    assert (tmp_path / "why.png").stat().st_size > 10_000


@pytest.mark.parametrize("named", ["my-captioner", "trap:Trap"])
@pytest.mark.parametrize("key", ["captioner", "backbone"])
def test_a_models_folder_never_has_a_module_imported(example, reelcap, tiny_run, tmp_path, named, key):
    shutil.copytree(example / "work/models/my-captioner", tmp_path / "model")
    for name in ("trap.py", "my_module.py"):
        (tmp_path / name).write_text("open('imported', 'w')")
    saved = json.loads((tmp_path / "model/model.json").read_text())
    saved["captioner"] = named if key == "captioner" else "marn"
    saved["settings"] = {"backbone": named} if key == "backbone" else saved["settings"]
    (tmp_path / "model/model.json").write_text(json.dumps(saved))
    done = reelcap("caption", tiny_run.dataset / "clips", "--model", "model", cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert f"--{key} module:Class" in done.stderr
    assert not (tmp_path / "imported").exists()


def test_an_installed_one_goes_by_its_entry_point(example, luigi, reelcap, tiny_run, tmp_path):
    (info := tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    shutil.copy(EXAMPLE, tmp_path / "site")
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[reelcap.captioners]\nmy-captioner = {MINE}\nbroken = absent:Name\n"
    )
    site = {"PYTHONPATH": str(tmp_path / "site")}
    assert f"my-captioner (plug-in {MINE})" in reelcap("list", "captioners", env=site).stdout

    flags = [*tiny_run.flags_for(example / "work"), "--captioners", "my-captioner,marn", "--dry-run"]
    assert "to do" not in luigi("RunAll", *flags, env=site).stdout
    clip, caption = first_prediction(example / "work", "my-captioner", tiny_run)
    assert (
        caption in reelcap("caption", clip, "--model", example / "work/models/my-captioner", env=site).stdout
    )


def test_an_edit_or_its_own_setting_trains_it_again_and_nothing_else(
    luigi, reelcap, own_copy, tiny_run, tmp_path
):
    def to_train(*more):
        lines = luigi(
            "Train", *own_copy, "--captioners", f"{MINE},marn", *more, "--dry-run", cwd=tmp_path
        ).stdout
        return [line.split()[-1] for line in lines.splitlines() if line.startswith("to do")]

    again = ["my-captioner-cross-entropy", "my-captioner"]
    assert to_train() == []
    assert to_train("--set", "my-captioner.temperature=2") == again
    (tmp_path / "luigi.cfg").write_text("[my-captioner]\ntemperature = 2\n")
    assert to_train() == again
    (tmp_path / "luigi.cfg").unlink()
    (tmp_path / EXAMPLE.name).write_text(EXAMPLE.read_text().replace("**0.5", "**0.25"))
    assert to_train() == again
    flags = ["--model", "work/models/my-captioner", "--captioner", MINE]
    done = reelcap("caption", tiny_run.dataset / "clips/clip0000.mp4", *flags, cwd=tmp_path)
    assert f"trained with another version of {MINE}" in done.stderr


def test_it_can_be_fine_tuned_and_be_a_member_of_an_ensemble(luigi, own_copy, tmp_path):
    start = ["--init-from", "work/models/my-captioner"]
    assert "module:Class" in luigi("Train", *own_copy, *start, cwd=tmp_path, check=False).stderr
    assert (
        "Train my-captioner-cross"
        in luigi("Train", *own_copy, *start, "--captioner", MINE, cwd=tmp_path).stderr
    )
    log = luigi("Score", *own_copy, "--captioners", "best", "--set", f"of={MINE}+marn", cwd=tmp_path).stderr
    assert [line.split(":")[0] for line in log.splitlines() if line.startswith("Train")] == [
        "Train best-ensemble",
        "Train best",
    ]


@pytest.mark.parametrize("executor", ["dask", "slurm"])
def test_workers_train_it_to_the_same_captions(example, luigi, tiny_run, tmp_path, executor, request):
    if executor == "slurm":
        request.getfixturevalue("slurm")
    flags = start_folder(tmp_path, tiny_run, EXAMPLE)
    jobs = "slurm.cpus=1,slurm.memory=1GB"
    luigi("Predict", *flags, "--captioners", MINE, "--executor", executor, "--set", jobs, cwd=tmp_path)
    [made] = tmp_path.glob("work/predictions/my-captioner-*/predictions.json")
    assert json.loads(made.read_text()) == predictions(example / "work", "my-captioner")


def test_captioners_need_no_vocabulary_of_ours_and_no_training(luigi, reelcap, tiny_run, tmp_path):
    flags, work = start_folder(tmp_path, tiny_run, PLUGINS / "characters.py"), tmp_path / "work"
    named = ["--captioners", "characters:Speller,characters:Parrot"]
    named += ["--set", "speller.samples=4,speller.neighbours=3,speller.min_steps=60"]
    assert "Vocabulary" not in luigi("RunAll", *flags, *named, "--dry-run", cwd=tmp_path).stdout
    luigi("RunAll", *flags, *named, cwd=tmp_path)

    assert {(entry["caption"], entry["frames"]) for entry in predictions(work, "parrot")} == {
        ("A Shape Moves!", 4)
    }
    assert all(entry["caption"].isupper() for entry in predictions(work, "speller"))
    assert min(row["BLEU-1"] for row in scores(work).values()) > 0
    page = (work / "report.html").read_text()
    assert "A Shape Moves!" in page
    assert predictions(work, "speller")[0]["caption"] in page
    assert not list(work.glob("models/*/vocabulary.json"))

    clip, caption = first_prediction(work, "speller", tiny_run)
    model = ["--model", work / "models/speller", "--captioner", "characters:Speller"]
    assert reelcap("caption", clip, *model, cwd=tmp_path).stdout == f"{clip}\t{caption}\n"
    refused = reelcap("caption", clip, *model, "--explain", "why.png", cwd=tmp_path, check=False)
    assert "speller has no `trace`" in refused.stderr
    log = luigi("CaptionFiles", *flags, *model, "--executor", "dask", cwd=tmp_path).stderr
    assert "30 captions" in log
    again = ["--captioner", "characters:Speller", "--init-from", work / "models/speller"]
    assert "Train speller-cross-entropy" in luigi("Train", *flags, *again, cwd=tmp_path).stderr


def test_a_backbone_a_format_and_a_captioner_named_by_its_spec(luigi, reelcap, tiny_run, tmp_path):
    shutil.copy(PLUGINS / "extras.py", tmp_path)
    shutil.copytree(tiny_run.dataset / "clips", tmp_path / "clips")
    with (tiny_run.dataset / "captions.csv").open() as file:
        lines = [f"{row['id']}.mp4 -> {row['caption']}\n" for row in csv.DictReader(file)]
    (tmp_path / "clips/said.txt").write_text("".join(lines))
    data = ["--dataset", "clips", "--format", "extras:ARROWS"]
    summary = json.loads(reelcap("inspect", *data[1:], "--json", cwd=tmp_path).stdout)
    assert summary["format"] == "arrows"

    settings = f"{TINY},backbone=extras:Patches,self_critical_epochs=1"
    flags = [*data, "--captioners", "extras:PlainSpec", "--set", settings]
    log = luigi("ExtractFeatures", *flags, "--executor", "dask", cwd=tmp_path).stderr
    luigi("RunAll", *flags, cwd=tmp_path)
    assert "ExtractFeatures patches-pooled" in log
    entry = predictions(tmp_path / "work", "plain-spec")[0]
    command = ["caption", f"clips/{entry['image_id']}", "--model", "work/models/plain-spec"]
    command += ["--captioner", "extras:PlainSpec"]
    assert "--backbone module:Class" in reelcap(*command, cwd=tmp_path, check=False).stderr
    assert entry["caption"] in reelcap(*command, "--backbone", "extras:Patches", cwd=tmp_path).stdout

    (tmp_path / "extras.py").write_text((PLUGINS / "extras.py").read_text().replace("ReLU", "Tanh"))
    states = luigi("RunAll", *flags, "--dry-run", cwd=tmp_path).stdout
    assert "to do  FetchWeights patches" in states
    assert "to do  ReadCorpus" in states
