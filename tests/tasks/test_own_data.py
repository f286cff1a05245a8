"""What users bring: one caption a clip, images, features with no videos, and other people's predictions."""

import json
import shutil

import numpy as np
import pytest

from data.demo import draw_scene, render
from pipeline.features.store import open_dask, open_store
from tasks import Score
from tests.tasks.folders import build, copy_of, newest, read, to_do


def test_one_caption_a_clip_trains_every_captioner(tiny_run, tmp_path):
    run = copy_of(tiny_run, tmp_path)
    header, *rows = (run.dataset / "captions.csv").read_text().splitlines()
    (run.dataset / "captions.csv").write_text("\n".join([header, *rows[::4]]))
    build(Score, run, "consensus=true,self_critical_epochs=1,min_steps=3")
    assert len(list(run.work.glob("features/[!.]*"))) == 8  # nothing was extracted
    assert len(list(run.work.glob("training/[!.]*-self-critical-*"))) == 6
    scores = read(newest(run.work, "scores/[!.]*") / "results.json")["captioners"]
    assert [row["items"] for row in scores.values()] == [6] * 6


def test_images_are_for_the_image_captioners_and_random_weights_are_owned_up_to(tiny_run, tmp_path, luigi):
    rows = ["file_name,text"]
    for number in range(20):
        render(draw_scene(number), 0.5).save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png,{draw_scene(number).captions()[0]}")
    (tmp_path / "metadata.csv").write_text("\n".join(rows))
    done = luigi(
        "RunAll", *tiny_run.flags_for(tmp_path / "work", tmp_path), "--set", "weights.resnet18=random"
    )
    scores = read(tmp_path / "work" / "results.json")["captioners"]
    assert {name: row["random_weights"] for name, row in scores.items()} == {
        "sat-soft": ["resnet18"],
        "sat-hard": ["resnet18"],
    }
    assert "resnet18 had RANDOM weights" in done.stdout


def test_exported_features_stand_in_for_backbones_with_no_videos(tiny_run, tmp_path, luigi, reelcap):
    vectors = newest(tiny_run.work, "features/resnet18-pooled-x4-*")
    reelcap("export", "--store", vectors, "--to", tmp_path / "2d")
    reelcap(
        "export", "--work-dir", tiny_run.work, "--backbone", "inflated-resnet18", "--to", tmp_path / "3d.h5"
    )
    reelcap("export", "--work-dir", tiny_run.work, "--backbone", "cells", "--to", tmp_path / "regions.h5")
    ids, lazy = open_dask(vectors)
    exported = np.load(tmp_path / "2d" / "clip0007.npy")
    assert exported.shape == (4, 512)
    assert np.array_equal(exported, open_store(vectors)["clip0007"])
    assert np.array_equal(exported, lazy[ids.index("clip0007")].compute())

    shutil.copy(tiny_run.dataset / "captions.csv", tmp_path)
    flags = tiny_run.flags_for(tmp_path / "work", tmp_path / "captions.csv")
    flags += ["--set", "backbone=mine,features.mine=2d,features.inflated-resnet18=3d.h5"]
    flags += ["--set", "features.cells=regions.h5,features.cells.boxes=regions.boxes.h5"]
    listed = luigi("RunAll", *flags, "--dry-run", cwd=tmp_path)
    assert "picknet needs grey" in listed.stderr
    assert not [title for title in to_do(listed.stdout) if "picknet" in title or "FetchWeights" in title]

    luigi("RunAll", *flags, "--captioners", "marn,saat", cwd=tmp_path)
    for name in ("marn", "saat"):
        assert read(tmp_path / "work" / f"{name}.predictions.json") == read(
            tiny_run.work / f"{name}.predictions.json"
        )


def test_score_gives_the_runs_own_figures(tiny_run, reelcap):
    predictions = tiny_run.work / "sat-soft.predictions.json"
    done = reelcap(
        "score", predictions, "--dataset", tiny_run.dataset, "--json", env={"PATH": "", "JAVA_HOME": ""}
    )
    published = read(tiny_run.work / "results.json")["captioners"]["sat-soft"]
    assert json.loads(done.stdout) == {key: published[key] for key in json.loads(done.stdout)}
    assert "CIDEr" in json.loads(done.stdout)


@pytest.mark.parametrize(
    ("folder", "counts"),
    [
        ("msrvtt-800", [(600, 12000), (50, 1000), (150, 3000)]),
        ("msvd", [(1200, 48774), (100, 4290), (670, 27763)]),
        ("flickr8k", [(6000, 30000), (1000, 5000), (1000, 5000)]),
    ],
)
def test_inspect_counts_public_data(real_data, reelcap, folder, counts):
    splits = json.loads(reelcap("inspect", real_data / folder, "--json").stdout)["splits"]
    assert [(splits[name]["items"], splits[name]["captions"]) for name in ("train", "val", "test")] == counts
