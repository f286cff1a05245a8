"""Bad input gives one clear message, a non-zero exit and no traceback (which the fixtures check)."""

import socket

import pytest


def only_error(done):
    assert done.returncode != 0
    assert done.stderr.count("Error: ") == 1, done.stderr
    return done.stderr[done.stderr.index("Error: ") :]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("RunAll --dataset nowhere.csv", "nowhere.csv"),
        ("RunAl", "Did you mean 'RunAll'?"),
        ("RunAll --captioners marm", "Did you mean 'marn'?"),
        ("RunAll --preset papr", "Did you mean 'paper'?"),
        ("RunAll --set marn.topk=5", "Did you mean 'top_k'?"),
        ("RunAll --set marn.backbone=resnet5", "Did you mean 'resnet50'?"),
        ("RunAll --run ../up", "--run cannot be"),
        ("RunAll --executor pigeon", "no executor 'pigeon'"),
        ("RunAll --preset best --set width=50", "transformer do not fit together: width"),
        ("RunAll --set best.of=marn+best", "'best' cannot be a member"),
        ("RunAll --init-from nowhere", "is not a model"),
        ("RunAll --seeds 1,two", "seed cannot be 'two'"),
        ("RunAll --rerun", "Give it to that stage"),
        ("RunAll --sweep top_k", "--sweep"),
        ("ExtractFeatures --backbone resnet18 --frames many", "--frames cannot be 'many'"),
        ("ExtractFeatures --backbone resnet18 --layer fc6", "has only pooled, grid"),
        ("BuildMemory --captioner saat", "saat has no memory"),
    ],
)
def test_refused_before_any_work(luigi, tmp_path, arguments, said):
    assert said in only_error(luigi(*arguments.split(), cwd=tmp_path, check=False))
    assert not list(tmp_path.iterdir())


def test_the_paper_preset_lists_all_the_weights_that_it_lacks(luigi, tmp_path):
    message = only_error(luigi("RunAll", "--preset", "paper", cwd=tmp_path, check=False))
    for backbone in ("googlenet", "c3d", "resnet101", "resnext101-3d", "faster-rcnn", "resnet152", "vgg19"):
        assert f"\n  {backbone}: The weights are" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("splits", "files", "said"),
    [
        ("train train test", "abc", "The val split of the data set is empty"),
        ("train val test", "ab", "The test split is empty, since none of its 1 items has a media file"),
    ],
)
def test_an_empty_split(luigi, tmp_path, splits, files, said):
    rows = [f"{name}.mp4,a cat,{split}" for name, split in zip("abc", splits.split(), strict=True)]
    (tmp_path / "t.csv").write_text("\n".join(["video,caption,split", *rows]))
    for name in files:
        (tmp_path / f"{name}.mp4").touch()
    assert said in only_error(luigi("RunAll", "--dataset", "t.csv", cwd=tmp_path, check=False))


def test_unreachable_weights(luigi, reelcap, tmp_path):
    with socket.socket() as deaf:  # bound, so that the port is ours, but not listening
        deaf.bind(("127.0.0.1", 0))
        source = f"weights.resnet18=http://127.0.0.1:{deaf.getsockname()[1]}/resnet18.pth"
        done = luigi("FetchWeights", "--backbone", "resnet18", "--set", source, cwd=tmp_path, check=False)
    assert "--set weights.resnet18=PATH_OR_URL" in only_error(done)
    assert "failed      FetchWeights resnet18" in reelcap("status", cwd=tmp_path).stdout


def test_luigi_cfg_is_read_and_checked(luigi, tmp_path):
    (tmp_path / "luigi.cfg").write_text("[marn]\ncell = gur\n")
    assert "luigi.cfg: marn.cell cannot be 'gur'" in only_error(luigi("RunAll", cwd=tmp_path, check=False))


def test_a_work_folder_that_is_a_file(luigi, tmp_path):
    (tmp_path / "work").touch()
    assert "Cannot use" in only_error(luigi("ReadCorpus", cwd=tmp_path, check=False))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("inspect nowhere", "nowhere"),
        ("score p.json --dataset nowhere", "nowhere"),
        ("export --backbone resnet18 --to out", "has no features"),
        ("status", "is not a work folder"),
        ("clean", "is not a work folder"),
    ],
)
def test_the_reelcap_command(reelcap, tmp_path, arguments, said):
    assert said in only_error(reelcap(*arguments.split(), cwd=tmp_path, check=False))
