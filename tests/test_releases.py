"""What a release stored opens whole today. The release's own code, taken from the git history, writes it."""

import csv
import io
import json
import os
import shutil
import subprocess
import tarfile
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import zarr
from tokenizers import Tokenizer, models

from benchmarks.footage import encode, pan
from data.demo import generate_demo
from models.captioners.loops import has_loop
from pipeline.captioning import load_model
from pipeline.features.store import open_store
from pipeline.retrieval.search import open_index
from tests.commands import run_script
from tests.conftest import PAPERS, TINY
from tests.pipeline.retrieval.made_up import edit
from tests.tasks.folders import read
from tests.tasks.pictures import write_pictures

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FIRST, LATEST = "e6274a8", "a295087"
RELEASES = [FIRST, "b899683", LATEST]
CLIPS = 15

# Random weights spare the downloads.
SETTINGS = f"{TINY},frame_size=32,weights.resnet18=random,weights.inflated-resnet18=random"
# The first release has neither these settings nor ensembles.
LATER_SETTINGS = "engine=torch,normalise=true,best.of=transformer+picknet,best.samples=6,best.neighbours=2"

# Some releases pass options that av 19 and numpy below 2.2 do not have. Their processes start with this.
SITECUSTOMIZE = """
import av
import numpy

def without(option, function):
    return lambda *arguments, **options: function(
        *arguments, **{name: value for name, value in options.items() if name != option}
    )

if int(av.__version__.partition(".")[0]) >= 19:
    av.open = without("metadata_errors", av.open)
if numpy.lib.NumpyVersion(numpy.__version__) < "2.2.0":
    numpy.savez = without("allow_pickle", numpy.savez)
"""

RUN_ALL = """
import json, sys
from pathlib import Path
import luigi, tasks

assert Path(tasks.__file__).is_relative_to(Path(__file__).parent)
flags = json.loads(sys.argv[1])
assert luigi.build([tasks.RunAll(**flags["run"])], local_scheduler=True, log_level="WARNING")
"""

# SigLIP's image tower is cut to one layer, which saves time and changes no format.
SHALLOW_SIGLIP = """
import functools, timm
timm.create_model = functools.partial(timm.create_model, depth=1)
"""

INDEX_AND_SEARCH = """
from pipeline.retrieval.search import open_index

assert luigi.build([tasks.IndexVideos(**flags["index"])], local_scheduler=True, log_level="WARNING")
Path("hits.json").write_text(json.dumps([vars(hit) for hit in open_index("index").search("dog")]))
"""


def run_release(commit, script, folder, **flags):
    """Run a script in `folder` with the code of a release."""
    code, packages = folder / "code", ["data", "models", "pipeline", "tasks"]
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit, *packages], capture_output=True)
    if archive.returncode:
        pytest.skip(f"{commit} is not in the history of this checkout")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(code, filter="data")
    (code / "sitecustomize.py").write_text(SITECUSTOMIZE)
    (code / "script.py").write_text(script)
    argument = json.dumps(flags, default=str)
    done = run_script(code / "script.py", argument, cwd=folder, env={"PYTHONPATH": str(code)})
    assert done.returncode == 0, done.stderr


def linked_copy(folder, target):
    return shutil.copytree(folder, target, copy_function=os.link)


def assert_captions_as_predicted(run, captioner, media):
    predictions = read(run / f"{captioner}.predictions.json")
    assert predictions
    with closing(load_model(run / "models" / captioner)) as model:
        for entry in predictions:
            caption = model.caption(next(media.rglob(f"{entry['image_id']}.*")))
            assert not has_loop(caption.split())
            # The first releases let a caption loop.
            assert caption == entry["caption"] or has_loop(entry["caption"].split()), captioner


@dataclass(frozen=True)
class Release:
    """A release's finished run of every captioner that it trains from scratch."""

    dataset: Path
    work: Path
    captioners: list[str]
    settings: str


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    if request.param == FIRST:
        release = Release(folder / "dataset", folder / "work", PAPERS, SETTINGS)
    else:
        release = Release(
            folder / "dataset", folder / "work", [*PAPERS, "best"], f"{SETTINGS},{LATER_SETTINGS}"
        )
    generate_demo(release.dataset, CLIPS)
    run = {"dataset": release.dataset, "work_dir": release.work, "preset": "demo", "set": release.settings}
    run_release(request.param, RUN_ALL, folder, run=run | {"captioners": ",".join(release.captioners)})
    return release


def test_its_models_caption_as_they_did(release):
    for captioner in release.captioners:
        assert_captions_as_predicted(release.work, captioner, release.dataset)


def test_its_stores_hold_what_zarr_reads(release):
    paths = list(release.work.glob("features/*/features.zarr"))
    assert len(paths) > 4
    for path in paths:
        store, stored = open_store(path), zarr.open_group(path, mode="r")
        ids = stored["ids"][:].tolist()
        assert len(ids) == CLIPS
        for item_id, features, mask in zip(ids, stored["features"][:], stored["mask"][:], strict=True):
            assert np.array_equal(store[item_id], features[mask])


def test_a_new_run_replaces_its_run_and_clean_spares_the_users_files(release, tmp_path, luigi, reelcap):
    work = linked_copy(release.work, tmp_path / "work")
    [old_run] = work.glob("runs/[!.]*")
    assert old_run.name in reelcap("status", "--work-dir", work).stdout
    shutil.rmtree(work / "journals", ignore_errors=True)  # A journal keeps its command's outputs in use.
    old_outputs = [path for name in ("shards", "features", "trained") for path in work.glob(f"{name}/[!.]*")]
    # The same file is in the published model and in the output that it is a copy of.
    [old_model] = work.glob("trained/marn-*")
    old_outputs.remove(old_model)
    notes = [folder / "notes.txt" for folder in (work, work / "models/marn", old_model)]
    for path in notes:
        path.write_text("mine")

    flags = ["--dataset", release.dataset, "--work-dir", work, "--preset", "demo", "--captioners", "marn"]
    log = luigi("RunAll", *flags, "--set", f"{release.settings},engine=torch,width=4").stderr
    assert "kept" not in log and "damaged" not in log
    assert read(work / "models/marn/model.json")["settings"]["width"] == 4
    comparison = reelcap("compare", "--work-dir", work, "--captioner", "marn").stdout
    assert old_run.name in comparison and "width" in comparison
    assert "keep_last" not in comparison and "calibrate" not in comparison
    assert_captions_as_predicted(old_run, "marn", release.dataset)

    shutil.rmtree(old_run)
    reelcap("clean", "--work-dir", work, "--yes")
    assert [path for path in old_outputs if path.exists()] == []
    assert [path.read_text() for path in notes] == ["mine"] * 3


def write_siglip(folder):
    """Write a SigLIP checkpoint with random weights, one layer in each tower and a vocabulary of one word."""
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(0)
    tower = {"num_hidden_layers": 1}
    SiglipModel(SiglipConfig(text_config=tower | {"vocab_size": 3}, vision_config=tower)).save_pretrained(
        folder
    )
    tokenizer = Tokenizer(models.WordLevel({"<unk>": 0, "</s>": 1, "dog": 2}, "<unk>"))
    tokenizer.save(str(folder / "tokenizer.json"))


def index_settings(folder):
    return f"engine=torch,index_frames=1,weights.siglip-base={folder / 'siglip'}"


@pytest.fixture(scope="module")
def latest(tiny_vlm, tmp_path_factory):
    """A folder in which the latest release fine-tuned `vlm` in work/, and indexed footage/ in index/."""
    folder = tmp_path_factory.mktemp("latest")
    tuning = "vlm.max_tokens=8,vlm.learning_rate=0.01,vlm.min_steps=100,vlm.batch_size=5"
    run = {"dataset": write_pictures(folder / "pictures"), "work_dir": folder / "work", "preset": "finetune"}
    run["set"] = f"java=false,engine=torch,precision=float32,vlm.model={tiny_vlm},{tuning}"

    (folder / "footage").mkdir()
    encode(folder / "footage/a.mp4", chain(pan(0, 45), pan(2, 45)))
    encode(folder / "footage/b.mp4", pan(3, 30))
    write_siglip(folder / "siglip")
    index = {"dataset": folder / "footage", "work_dir": folder / "index", "model": folder / "work/models/vlm"}
    index["set"] = index_settings(folder)
    run_release(LATEST, RUN_ALL + SHALLOW_SIGLIP + INDEX_AND_SEARCH, folder, run=run, index=index)
    return folder


def test_its_fine_tuned_vlm_captions_as_it_did(latest):
    assert len({entry["caption"] for entry in read(latest / "work/vlm.predictions.json")}) == 3
    assert_captions_as_predicted(latest / "work", "vlm", latest / "pictures")


def test_its_model_is_refused_once_its_checksums_are_deleted(latest, tmp_path, reelcap):
    model = linked_copy(latest / "work/models/vlm", tmp_path / "vlm")
    (model / "SHA256SUMS").unlink()
    done = reelcap("caption", "--model", model, latest / "pictures/p00.bmp", check=False)
    assert done.returncode and "SHA256SUMS is missing" in done.stderr


def test_its_index_is_searched_as_it_was(latest):
    hits, expected = open_index(latest / "index").search("dog"), read(latest / "hits.json")
    assert len({hit["score"] for hit in expected}) == 3
    assert [{name: getattr(hit, name) for name in expected[0]} for hit in hits] == expected
    assert open_index(latest / "index").search("b.mp4")[0].matched[0] == "name"


def test_its_index_takes_corrections_and_keeps_its_ids_and_embeddings(latest, tmp_path, reelcap):
    work = linked_copy(latest / "index", tmp_path / "index")
    before, ids = pq.read_table(work / "index.parquet"), {hit.id for hit in open_index(work).search("dog")}
    reelcap("export", "--index", "--work-dir", work, "--to", sheet := tmp_path / "a.csv")
    reelcap("correct", edit(sheet, 0, caption="mine"), "--work-dir", work)
    reelcap("clean", "--work-dir", work, "--yes")
    after, unchanged = pq.read_table(work / "index.parquet"), set(before.column_names) - {"caption"}
    assert all(after[name].to_pylist() == before[name].to_pylist() for name in unchanged)
    assert set(after["id"].to_pylist()) == ids and open_index(work).search("mine")[0].caption == "mine"


def test_its_index_is_exported_as_a_table_and_as_clips(latest, tmp_path, reelcap):
    for name in ("shots.csv", "clips"):
        reelcap("export", "--index", "--work-dir", latest / "index", "--to", tmp_path / name)
    with (tmp_path / "shots.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    exported = [(Path(row["file"]).name, float(row["start"]), row["caption"]) for row in rows]
    stored = pq.read_table(latest / "index/index.parquet").to_pylist()
    assert exported == [(row["file"], row["start"], row["caption"]) for row in stored]
    frames = []
    for clip in sorted((tmp_path / "clips").rglob("*.mp4")):
        with av.open(clip) as container:
            frames.append(len(list(container.decode(video=0))))
    assert frames == [45, 45, 30]


def test_a_new_index_replaces_its_index(latest, tmp_path, reelcap):
    work = linked_copy(latest / "index", tmp_path / "index")
    (tmp_path / "sitecustomize.py").write_text(SHALLOW_SIGLIP)
    path = os.pathsep.join([str(tmp_path), str(ROOT)])
    flags = ["--work-dir", work, "--set", f"{index_settings(latest)},index_captions=false"]
    log = reelcap("index", latest / "footage", *flags, env={"PYTHONPATH": path}).stderr
    assert "kept" not in log and "damaged" not in log
    old_ids = {hit.id for hit in open_index(latest / "index").search("dog")}
    assert {hit.id: hit.caption for hit in open_index(work).search("dog")} == dict.fromkeys(old_ids)
