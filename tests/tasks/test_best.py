"""The best preset, ensembles and sound, through the real command."""

import csv
import json
import shutil

import numpy as np
import pytest

from models.captioners.loops import has_loop
from pipeline.captioning import load_model
from pipeline.decoding.views import Source
from pipeline.explain import PANELS, trace_caption
from pipeline.features.store import open_store
from pipeline.trained.datastore import load_datastore
from pipeline.trained.folder import read_model
from tasks import Predict, RunAll, Train
from tests.conftest import TINY
from tests.pipeline.decoding.clips import numbered, tone, write_video, write_with_sound
from tests.tasks.folders import build, copy_of, newest, read, stages_in

SMALL = f"{TINY},backbone=dinov2-small,frame_size=56,best.samples=12,grounding=false"


def best(dataset, work, *more):
    return ["RunAll", "--dataset", dataset, "--work-dir", work, "--preset", "best", "--set", SMALL, *more]


def assert_captions_as_predicted(folder, work, dataset):
    categories = {row["id"]: row["category"] for row in csv.DictReader((dataset / "captions.csv").open())}
    predicted = {entry["image_id"]: entry["caption"] for entry in read(work / "best.predictions.json")}
    with load_model(folder) as model:
        captions = {
            name: model.caption(dataset / "clips" / f"{name}.mp4", category=categories[name])
            for name in predicted
        }
    assert len(captions) == 6
    for name, caption in predicted.items():  # a release may have predicted a loop
        assert not has_loop(captions[name].split())
        assert captions[name] == caption or has_loop(caption.split())


@pytest.fixture(scope="module")
def work(tiny_run, luigi, tmp_path_factory):
    folder = tmp_path_factory.mktemp("best")
    luigi(*best(tiny_run.dataset, folder))
    return folder


def test_the_preset_publishes_one_model_which_captions_as_it_predicted(
    work, tiny_run, luigi, reelcap, tmp_path
):
    assert list(read(work / "results.json")["captioners"]) == ["best"]
    assert "transformer-2-cross-entropy" in (work / "report.html").read_text()
    assert stages_in(luigi(*best(tiny_run.dataset, work)).stderr) == []

    copy = shutil.copytree(work / "models/best", tmp_path / "model")
    assert_captions_as_predicted(copy, work, tiny_run.dataset)
    clip = min((tiny_run.dataset / "clips").iterdir())
    with load_model(copy) as model:
        trace = trace_caption(model, Source(str(clip)))
    assert [panel.__name__ for panel in PANELS if panel(trace)] == ["heat_map_panel", "word_table_panel"]
    assert json.loads(reelcap("caption", "--model", copy, "--json", clip).stdout)["caption"] == trace.caption


def test_its_members_start_from_a_published_ensemble(work, tiny_run, luigi, tmp_path):
    flags = ["--dataset", tiny_run.dataset, "--work-dir", tmp_path, "--init-from", work / "models/best"]
    luigi("Predict", *flags, "--set", "epochs=1,learning_rate=1e-12")
    assert read(newest(tmp_path, "trained/best-*") / "model.json")["precision"] == "float32"
    assert read(newest(tmp_path, "predictions/best-*") / "predictions.json") == read(
        work / "best.predictions.json"
    )


def test_an_ensemble_of_trained_captioners_trains_nothing_again(tiny_run, tmp_path, luigi):
    run = copy_of(tiny_run, tmp_path)
    flags = [*run.flags, "--captioners", "best", "--set", "best.of=sat-soft+saat+cam-rnn+marn+picknet"]
    assert stages_in(luigi("RunAll", *flags).stderr) == [
        "Train best-ensemble",
        "Train best",
        "Predict best",
        "Score",
        "Report",
    ]
    assert read(run.work / "results.json")["captioners"]["best"]["items"] == 6


def test_nothing_of_the_test_split_reaches_a_model(tiny_run, tmp_path):
    """With other test captions every stage is done again, and writes the same bytes."""
    settings = "best.of=marn+saat+transformer,self_critical_epochs=1,consensus=true,min_steps=2,epochs=1"
    settings += ",best.samples=8,best.neighbours=5,min_count=1"
    made = []
    for name in ("true", "false"):
        (tmp_path / name).mkdir()
        run = copy_of(tiny_run, tmp_path / name)
        for subdirectory in ("vocabulary", "triples", "training", "trained", "predictions"):
            shutil.rmtree(run.work / subdirectory)
        rows = list(csv.DictReader((run.dataset / "captions.csv").open()))
        for row in rows:
            if name == "false" and row["split"] == "test":
                row["caption"] = "a zebra juggles a red circle"
        with (run.dataset / "captions.csv").open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        build(Predict, run, settings, captioners="best")
        model = newest(run.work, "trained/best-*")
        files = [
            *model.glob("*.safetensors"),
            model / "vocabulary.json",
            *run.work.glob("predictions/*/pred*"),
        ]
        made.append({path.name: path.read_bytes() for path in files})
    assert len(made[0]) == 4
    assert made[0] == made[1]
    datastore = load_datastore(read_model(model).spec, model)
    assert len(datastore.captions) == len({row["id"] for row in rows if row["split"] == "train"})


def test_any_captioner_can_use_mbr_decoding_and_is_not_trained_again(tiny_run, tmp_path):
    run = copy_of(tiny_run, tmp_path)
    before = set(run.work.glob("training/[!.]*"))
    build(Train, run, "samples=6,neighbours=3")
    new = {folder.name.rpartition("-")[0] for folder in set(run.work.glob("training/[!.]*")) - before}
    assert new == {f"{name}-choice" for name in read(run.work / "results.json")["captioners"]}


def sound_of(kind, rng):
    wave = {
        "a low hum is heard": lambda: tone(rng.uniform(100, 250), 2),
        "a high whistle is heard": lambda: tone(rng.uniform(1500, 4000), 2),
        "static is hissing": lambda: rng.normal(0, 0.1, 32000),
        "something beeps again and again": lambda: (
            tone(rng.uniform(600, 1200), 2) * (tone(rng.uniform(2, 4), 2) > 0)
        ),
        "it is silent": lambda: tone(0, 2),
    }[kind]()
    return rng.uniform(0.2, 1) * wave


def test_captions_that_depend_on_sound_alone_need_the_sound(tiny_run, tmp_path):
    kinds = [
        "a low hum is heard",
        "a high whistle is heard",
        "static is hissing",
        "something beeps again and again",
        "it is silent",
    ]
    rng, rows = np.random.default_rng(0), ["video,caption,split"]
    for number in range(60):
        kind, path = kinds[number % 5], tmp_path / f"{number}.mp4"
        if kind == "it is silent" and number % 2:
            write_video(path, numbered(10), rate=5)  # with no sound track at all
        else:
            write_with_sound(path, sound_of(kind, rng))
        rows.append(f"{path.name},{kind},{'train' if number < 35 else 'val' if number < 40 else 'test'}")
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    run = type(tiny_run)(tmp_path, tmp_path / "work")

    def right(streams):
        build(RunAll, run, f"frames=1,epochs=3,min_steps=30,streams={streams}", captioners="transformer")
        predicted = read(run.work / "transformer.predictions.json")
        return sum(entry["caption"] == kinds[int(entry["image_id"]) % 5] for entry in predicted)

    assert right("") <= 6
    assert right("whisper-tiny") == 20
    store = open_store(newest(run.work, "features/whisper-tiny-*"))
    assert [len(store[str(number)]) for number in (3, 4, 9)] == [1, 0, 0]
    with load_model(run.work / "models/transformer") as model:
        assert [model.caption(tmp_path / f"{number}.mp4") for number in range(55, 60)] == kinds
