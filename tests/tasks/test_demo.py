"""The demo learns to see: colour, shape and action are right, and only with each clip's own features."""

from benchmarks.demo_control import accuracy
from tests.tasks.folders import newest, read


def test_marn_on_unseen_clips_with_their_own_features_and_with_shuffled_ones(luigi, tmp_path):
    command = ["--captioners", "marn", "--set", "demo_clips=200,java=false"]
    luigi("RunAll", *command, cwd=tmp_path)
    assert min(accuracy(read(tmp_path / "work" / "marn.predictions.json"))) > 70

    [demo] = tmp_path.glob("work/demo/[!.]*")
    header, *rows = (line.split(",") for line in (demo / "captions.csv").read_text().splitlines())
    tests = sorted({row[1] for row in rows if row[3] == "test"})
    swapped = dict(zip(tests, tests[1:] + tests[:1], strict=True))
    rows = [[name, swapped.get(video, video), *rest] for name, video, *rest in rows]
    (tmp_path / "shuffled.csv").write_text("\n".join(map(",".join, [header, *rows])))
    shuffled = ["--dataset", "shuffled.csv", "--media-dir", demo, "--preset", "demo"]
    luigi("Predict", *command, *shuffled, cwd=tmp_path)
    predictions = read(newest(tmp_path / "work", "predictions/[!.]*") / "predictions.json")
    assert max(accuracy(predictions)) < 50  # Chance is 25 to 33.
