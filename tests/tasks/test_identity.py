"""A user's media, features and weights are known by their bytes."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from pipeline.corpus import user_files
from pipeline.features.store import open_store
from tasks import ExtractFeatures, FetchWeights, ReadCorpus, RunAll, Train
from tasks.commands import main
from tests.tasks.folders import newest, read
from tests.tasks.pictures import write_features, write_pictures, write_weights


@pytest.fixture
def hashed(monkeypatch):
    """The names of the files that are hashed."""
    names, digest_files = [], user_files.digest_files

    def watched(root, batch, *options):
        names.extend(batch)
        return digest_files(root, batch, *options)

    monkeypatch.setattr(user_files, "digest_files", watched)
    return names


def first_row(run):
    return open_store(newest(run.work, "features/[!.]*"))["p00"]


def test_a_file_that_is_replaced_with_its_size_and_time_kept_is_extracted_again(pictures, tmp_path, hashed):
    pictures.run(ExtractFeatures)
    before = first_row(pictures)
    hashed.clear()
    shutil.copy2(write_pictures(tmp_path / "other", shift=1) / "p00.bmp", pictures.dataset)
    assert "decoded 1 " in pictures.run(ExtractFeatures).log
    assert hashed == ["p00.bmp"]
    assert first_row(pictures).mean() > before.mean()


def test_data_sets_whose_names_sizes_and_times_agree_share_nothing(pictures, tmp_path):
    other = replace(pictures, dataset=write_pictures(tmp_path / "other", shift=1))
    shutil.copy(pictures.dataset / "captions.csv", other.dataset)
    pictures.run(ExtractFeatures)
    assert "decoded 15 " in other.run(ExtractFeatures).log
    assert pictures.run(ExtractFeatures).stages == []


def test_a_copy_costs_one_hash_of_each_file_and_no_stage(pictures, tmp_path, hashed):
    def settings(folder):
        network = f"backbone=timm/test_resnet,frame_size=32,weights.timm/test_resnet={folder}/net.safetensors"
        return f"{network},motion_backbone=z,features.z={folder}/z"

    write_weights(tmp_path / "net.safetensors", 0), write_features(tmp_path / "z")
    pictures.run(RunAll, settings(tmp_path))
    copy = pictures.copy_to(tmp_path / "copy")
    shutil.copyfile(tmp_path / "net.safetensors", tmp_path / "copy/net.safetensors")
    shutil.copytree(tmp_path / "z", tmp_path / "copy/z", copy_function=shutil.copyfile)
    hashed.clear()
    for _ in range(2):
        assert copy.task(RunAll, settings(tmp_path / "copy")).complete()
        assert len(hashed) == len(set(hashed)) == 31


def test_planning_hashes_nothing_that_cannot_be_done_and_nothing_large(
    pictures, tmp_path, hashed, monkeypatch
):
    assert not any(stage.complete() for stage in pictures.task(RunAll).stages())
    assert hashed == []
    pictures.run(Train)
    copy = pictures.copy_to(tmp_path / "copy")
    hashed.clear()
    monkeypatch.setattr(user_files, "BYTES_FOR_WORKERS", 0)
    assert not copy.task(Train).complete()
    assert hashed == []
    assert copy.run(Train).stages == []
    assert len(hashed) == 15


def test_a_rerun_hashes_every_file_again(pictures, hashed):
    pictures.run(ReadCorpus)
    pictures.run(ReadCorpus, rerun=True)
    assert len(hashed) == 30


def test_features_that_are_replaced_with_their_sizes_and_times_kept_are_imported_again(pictures, tmp_path):
    for shift in (0, 1):
        pictures.run(ExtractFeatures, f"backbone=z,features.z={write_features(tmp_path / 'z', shift)}")
        assert first_row(pictures).argmax() == shift


def test_weights_that_are_replaced_with_their_size_and_time_kept_are_read_again(pictures, tmp_path):
    for seed in (0, 1):
        source = f"weights.timm/test_resnet={write_weights(tmp_path / 'net.safetensors', seed)}"
        pictures.run(FetchWeights, source, backbone="timm/test_resnet")
    assert len({read(path)["weights_sha256"] for path in pictures.work.glob("weights/*/backbone.json")}) == 2


def test_a_corrected_mapping_imports_again_and_needs_no_media_or_captioner(pictures, tmp_path):
    clips, features = ["AAAAAAAAAAA_1_2", "BBBBBBBBBBB_1_2"], tmp_path / "z"
    msvd = replace(pictures, dataset=tmp_path / "msvd")
    msvd.dataset.mkdir(), features.mkdir()
    (msvd.dataset / "AllVideoDescriptions.txt").write_text("".join(f"{clip} a cat runs\n" for clip in clips))
    for number in (1, 2):
        np.save(features / f"vid{number}.npy", np.full((1, 2), number))
    for first, second in ((1, 2), (2, 1)):
        (msvd.dataset / "youtube_mapping.txt").write_text(f"{clips[0]} vid{first}\n{clips[1]} vid{second}\n")
        msvd.run(ExtractFeatures, f"features.z={features},backbone=resnet18", backbone="z", captioners="")
        assert open_store(newest(msvd.work, "features/z-*"))[clips[0]].tolist() == [[first, first]]


def test_one_array_never_serves_two_videos(pictures, tmp_path):
    table = "id,video,caption,split\nmon,monday/1.mp4,a cat,train\ntue,tuesday/1.mp4,a dog,test\n"
    (pictures.dataset / "captions.csv").write_text(table)
    (tmp_path / "z").mkdir()
    np.save(tmp_path / "z/1.npy", np.ones(2))
    settings = f"backbone=z,features.z={tmp_path / 'z'}"
    refused = pictures.attempt(ExtractFeatures, settings)
    assert not refused.succeeded
    assert "'1' may be the features of monday/1.mp4 or of tuesday/1.mp4" in refused.log
    np.save(tmp_path / "z/mon.npy", np.zeros(2))
    assert "2 items imported" in pictures.run(ExtractFeatures, settings).log


def test_a_copy_of_a_training_item_among_the_test_items_is_reported_everywhere(pictures, capsys):
    shutil.copy(pictures.dataset / "p00.bmp", pictures.dataset / "p12.bmp")
    log = pictures.run(RunAll).log
    assert "p12 is p00 of train" in log
    for text in (log, (pictures.work / "results.md").read_text(), pictures.reelcap("compare").log):
        assert "1 of the test items are COPIES" in text
    main(["inspect", str(pictures.dataset), "--json"])
    assert json.loads(capsys.readouterr().out)["items_in_two_splits"] == ["p00"]
