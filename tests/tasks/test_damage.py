"""A file with changed bytes and the same size is refused or made again, and never used."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from pipeline.captioning import load_model
from pipeline.features.store import open_dask, open_store
from pipeline.runtime.errors import USER_ERRORS, PipelineError
from pipeline.storage.checksums import DamagedFile
from pipeline.trained.folder import read_model
from tasks import CaptionFiles, ExtractFeatures, Predict, ReadCorpus, RunAll, Train
from tests.tasks.folders import newest, read
from tests.tasks.pictures import damage


@pytest.mark.parametrize(
    "pattern",
    [
        "corpus/*/corpus.json",
        "vocabulary/*/vocabulary.json",
        "features/*/features.zarr/features/c.0.*",
        "features/*/features.zarr/mask/c.*",
        "features/*/features.zarr/features/zarr.json",
        "training/marn-base-*/weights.safetensors",
        "training/marn-mix-*/weights.safetensors",
    ],
)
def test_a_damaged_input_stops_one_run_and_the_next_gives_what_an_unbroken_one_does(finished, pattern):
    file, weights = finished.only(pattern), (finished.work / "models/marn/weights.safetensors").read_bytes()
    whole = file.read_bytes()
    damage(file)
    command = {"stage": RunAll, "settings": "self_critical_epochs=1"}  # whose new phase reads everything
    stopped = finished.attempt(**command)
    assert not stopped.succeeded
    assert "was damaged: it failed its checksum. Run the same command again" in stopped.log
    finished.run(**command)
    finished.attempt(RunAll)  # it stops once too if its model is another name for the damaged file
    finished.run(RunAll)
    assert file.read_bytes() == whole
    assert (finished.work / "models/marn/weights.safetensors").read_bytes() == weights


@pytest.mark.parametrize("name", ["features/c.0.0.0", "small.npz", "receipt.json", "SHA256SUMS"])
def test_a_damaged_shard_is_extracted_again_and_no_other(pictures, name):
    pictures.run(ExtractFeatures)
    store = pictures.only("features/[!.]*")
    before = {item: row.tobytes() for item in open_store(store).ids for row in [open_store(store)[item]]}
    shutil.rmtree(store)
    shard = next(
        path.parent for path in pictures.work.glob("shards/*/*/receipt.json") if len(read(path)["keys"]) == 4
    )
    damage(shard / name)
    assert "15 items; decoded 4" in pictures.run(ExtractFeatures).log
    assert {item: open_store(store)[item].tobytes() for item in before} == before


def test_readers_of_a_store_check_each_file_that_they_read(pictures, tmp_path):
    pictures.run(ExtractFeatures)
    folder = pictures.only("features/[!.]*")
    ids, lazy = open_dask(folder)
    assert np.array_equal(lazy[5].compute(), open_store(folder)[ids[5]])
    damage(folder / "features.zarr/features/c.1.0.0")
    assert np.array_equal(open_dask(folder)[1][0].compute(), open_store(folder)[ids[0]])
    for reader in (lambda: open_store(folder)[ids[5]], open_dask(folder)[1].sum().compute):
        with pytest.raises(DamagedFile, match="c.1.0.0 is damaged"):
            reader()
    assert "is damaged" in pictures.reelcap("export", "--store", folder, "--to", tmp_path / "out.h5").log
    assert not list(tmp_path.glob("*out.h5*"))


def test_sha256sum_reads_the_checksums(finished):
    for folder in (finished.only("features/[!.]*"), finished.work / "models/marn"):
        check = ["sha256sum", "--check", "--strict", "--ignore-missing", "SHA256SUMS"]
        assert subprocess.run(check, cwd=folder, capture_output=True).stdout.count(b": OK") > 4


def test_each_file_of_a_model_is_checked_wherever_the_model_is_used(pictures, tmp_path):
    settings = "samples=2,backbone=timm/test_resnet,weights.timm/test_resnet=random,frame_size=32"
    pictures.run(RunAll, settings)
    names = ["weights.safetensors", "library.safetensors", "vocabulary.json", "shape.json", "SHA256SUMS"]
    for name in [*names, "backbones/timm-test_resnet/backbone.json"]:
        model = shutil.copytree(pictures.work / "models/marn", tmp_path / "copies" / name.replace("/", "-"))
        damage(model / name)
        with pytest.raises(USER_ERRORS, match="damaged"):
            load_model(model)
        with pytest.raises(USER_ERRORS, match="damaged"):
            pictures.task(CaptionFiles, settings, model=model)
        with pytest.raises(USER_ERRORS, match="damaged"):
            pictures.task(Train, settings, init_from=model)


def test_damaged_captions_are_written_again(finished):
    command = {"stage": CaptionFiles, "model": finished.work / "models/marn"}
    finished.run(**command)
    output = finished.only("captions/*/captions.jsonl")
    before = output.read_text()
    output.unlink()
    manifest = next(finished.work.glob("shards/captions-*/*/receipt.json"))
    manifest.write_text(manifest.read_text().replace('"captions": ["', '"captions": ["x'))
    finished.run(**command)
    assert output.read_text() == before


@pytest.mark.parametrize(
    ("old", "new"),
    [('"sizes"', '"sizer"'), ('"train"', '"trair"'), ('"token": ""', '"token": 17'), ("{", "[")],
)
@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_damaged_record_is_named_and_a_rerun_fixes_it(pictures, old, new, has_checksums):
    pictures.run(ReadCorpus)
    record = pictures.only("corpus/*/record.json")
    record.write_text(record.read_text().replace(old, new))
    if not has_checksums:
        (record.parent / "SHA256SUMS").unlink()
    # With no checksums, a record that still parses is refused for the missing list.
    is_parsed = not has_checksums and new == '"trair"'
    named = f"{record.with_name('SHA256SUMS')} is missing" if is_parsed else f"{record} is damaged"
    assert named in pictures.attempt(Train).log
    pictures.run(ReadCorpus, rerun=True)
    assert "is damaged" not in pictures.run(Train).log


def test_a_damaged_output_keeps_its_place_after_a_rerun(pictures):
    pictures.run(ExtractFeatures, rerun=True)
    pictures.run(Predict)
    (newest(pictures.work, "features/[!.]*") / "left-out.tsv").unlink()
    assert pictures.run(Predict).stages == ["ExtractFeatures grey-pixels-x1"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"beam_size": 0}, "beam_size cannot be '0'"),
        ({"frames": 10**9}, "frames cannot be '1000000000'"),
        ({"width": [8]}, "width cannot be"),
        ({"cell": "rnn"}, "cell cannot be 'rnn'"),
        ({"layer": "grid"}, "do not fit together"),
        ({"beam_sise": 2}, "no setting 'beam_sise'"),
        ({"saat.width": 2}, "no setting 'saat.width'"),
        ({"captioner": "marm"}, "needs the captioner 'marm'"),
        ({"precision": "int3"}, "precision cannot be 'int3'"),
        ({"settings": None}, "lacks one of its fields"),
        ({"format_version": "one"}, "is damaged"),
    ],
)
def test_a_models_settings_are_checked_as_typed_ones_are(tmp_path, change, said):
    saved = {"format_version": 1, "captioner": "marn", "settings": {}, "imported": []}
    saved |= {"decoder": "pyav", "precision": "float32"}
    (saved if change.keys() <= saved.keys() else saved["settings"]).update(change)
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(PipelineError, match=said) as refusal:
        read_model(tmp_path)
    assert str(tmp_path / "model.json") in str(refusal.value)


def test_a_models_search_may_be_edited(finished):
    card = finished.work / "models/marn/model.json"
    card.write_text(card.read_text().replace('"beam_size": 1', '"beam_size": 3'))
    with load_model(card.parent) as model:
        assert model.card.spec.beam_size == 3
    assert read(finished.only("trained/*/model.json"))["settings"]["beam_size"] == 1
