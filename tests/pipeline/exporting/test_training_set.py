import json
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw

from pipeline.corpus.sources import Span
from pipeline.decoding.reading import read_samples
from pipeline.decoding.views import Source
from pipeline.exporting.folder import ExportFolder
from pipeline.exporting.options import ClipShape, ExportOptions
from pipeline.exporting.training_set import write_training_set
from pipeline.retrieval.shots import IndexedShot
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import file_digest
from tests.pipeline.decoding.clips import number_view, numbered, numbers_in, write_video

pytestmark = pytest.mark.slow


def shot_of(path, start, end, size=(80, 48), fps=25, caption="a dog"):
    shot_id = Span.of(file_digest(path), start, end).id
    return IndexedShot(
        shot_id, str(path.parent), path.name, start, end, caption, width=size[0], height=size[1], fps=fps
    )


def export(tmp_path, shots, prefix="ohwx", **shape):
    folder = ExportFolder(tmp_path / "set", tmp_path / "work", [tmp_path])
    return write_training_set(shots, ClipShape(**shape), prefix, folder)


def decoded(path):
    with av.open(path) as container:
        video = container.streams.video[0]
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video)])
        return frames, video.average_rate, video.duration * video.time_base


@pytest.mark.parametrize(
    ("fps", "numbers"), [(10, [41, 43, 46, 48, 51, 53, 56, 58]), (50, [48, 48, 49, 49, 50, 50, 51, 51])]
)
def test_a_clip_has_exactly_its_shape_and_is_from_the_middle_of_the_clean_part(tmp_path, fps, numbers):
    shot = replace(shot_of(write_video(tmp_path / "a.mp4", numbered(100)), 0, 4), clean_start=1, clean_end=3)
    assert export(tmp_path, [shot], fps=fps, frames=8, size=(40, 24)) == (1, {})
    frames, rate, seconds = decoded(clip := tmp_path / f"set/{shot.id}.mp4")
    assert (frames.shape, rate, seconds) == ((8, 24, 40, 3), fps, Fraction(8, fps))
    assert numbers_in(read_samples(Source(str(clip)), [number_view(8)], "pyav")[0]) == numbers


def test_bars_are_removed_and_the_picture_is_cropped_and_not_stretched(tmp_path):
    picture = Image.new("RGB", (200, 120), "white")
    ImageDraw.Draw(picture).circle((100, 60), 30, "red")
    video = write_video(tmp_path / "a.mp4", [np.pad(picture, [(40, 40), (0, 0), (0, 0)])] * 10)
    export(tmp_path, [shot := shot_of(video, 0, 0.4, (200, 200))], size=(64, 64))
    frame = decoded(tmp_path / f"set/{shot.id}.mp4")[0][0]
    is_red = frame[..., 1] < 128
    assert frame[[0, -1]].min() > 240 and is_red.any(0).sum() == pytest.approx(is_red.any(1).sum(), abs=1)
    assert export(tmp_path, [shot], size=(160, 160)) == (0, {shot: "too small: its picture is 200x120"})


def test_the_set_has_captions_and_a_table_lists_what_is_left_out_and_resumes(tmp_path):
    video = write_video(tmp_path / "train test.mp4", numbered(50))
    shots = first, second, short = [shot_of(video, *times) for times in [(0, 0.8), (0.8, 1.6), (1.6, 2)]]
    assert export(tmp_path, shots, frames=20) == (2, {short: "too short: it has 10 frames at 25 a second"})
    folder = tmp_path / "set"
    assert (folder / f"{first.id}.txt").read_text() == "ohwx a dog\n"
    assert f"{short.id}\t{video}\t1.6\ttoo short" in (folder / "left-out.tsv").read_text()

    inode = (folder / f"{first.id}.mp4").stat().st_ino
    (folder / f"{second.id}.mp4").unlink()
    (folder / f"{second.id}.txt").write_text("my own words")
    export(tmp_path, [first, second], prefix="sks", frames=20)
    rows = [json.loads(line) for line in (folder / "metadata.jsonl").read_text().splitlines()]
    assert [(row["file_name"], row["caption"]) for row in rows] == [
        (f"{first.id}.mp4", "sks a dog"),
        (f"{second.id}.mp4", "my own words"),
    ]
    assert (folder / f"{first.id}.mp4").stat().st_ino == inode and not (folder / "left-out.tsv").exists()


@pytest.mark.parametrize(
    ("make", "target", "message"),
    [
        (lambda: ExportOptions(shape=ClipShape(size=(833, 480))), "set", "must be even"),
        (lambda: ExportOptions(shape=ClipShape(fps=float("nan"))), "set", "--fps must be from 1"),
        (lambda: ExportOptions(prefix="ohwx"), "a.edl", "Give --to a folder"),
        (lambda: ExportOptions(handles=-1), "a.edl", "--handles must be from 0"),
        (lambda: ExportOptions(handles=1), "a.csv", "--handles is for a timeline"),
        (ExportOptions, "a.aaf", "neither a folder nor a file that ends in"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, make, target, message):
    with pytest.raises(PipelineError, match=message):
        make().check(tmp_path / target)
