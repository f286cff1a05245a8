import numpy as np
import pytest

from models.captioners.spec import Stream
from pipeline.features.array_files import open_arrays
from pipeline.features.imported import report_axes, sample_row
from pipeline.runtime.errors import PipelineError

VALUES = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "shape, axis",
    [
        ((3, 64, 1, 1), 1),
        ((64, 1, 1), 0),
        ((3, 32, 7, 7), 1),
        ((512, 7, 7), 0),
        ((3, 64, 7, 10), 1),
        ((3, 64, 2, 4, 4), 1),
        ((3, 7, 7, 64), 3),
        ((3, 49, 16), 2),
        ((3, 14, 14, 14), 3),
    ],
)
def test_the_feature_axis_is_found(shape, axis):
    values = np.indices(shape)[axis].astype(np.float32)
    row = sample_row(values, Stream("x", count=3), is_grid=False)
    assert (row["features"][row["mask"]] == np.arange(shape[axis])).all()


def test_axes_that_may_be_swapped_are_pointed_out(tmp_path, caplog):
    report_axes((28, 2048), tmp_path)
    assert not caplog.text
    report_axes((2048, 28), tmp_path)
    assert "If their width is 2048" in caplog.text


@pytest.mark.parametrize("layout", ["subfolder", "npz each", "suffix", "folder each", "one npz"])
def test_arrays_are_found_in_each_layout(tmp_path, layout):
    (tmp_path / "a").mkdir()
    path = tmp_path
    if layout == "npz each":
        np.savez(tmp_path / "a.npz", fps=25, features=VALUES)
    elif layout == "one npz":
        np.savez(path := tmp_path / "all.npz", a=VALUES)
    else:
        pattern = {"subfolder": "a/{id}.npy", "suffix": "{id}_rgb.npy", "folder each": "{id}/rgb.npy"}[layout]
        np.save(tmp_path / pattern.format(id="a"), VALUES)
        np.save(tmp_path / "a/a_flow.npy", -VALUES)
        path = tmp_path if layout == "subfolder" else tmp_path / pattern
    with open_arrays(path) as readers:
        assert (readers["a"]() == VALUES).all()


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.pkl", b"\x80\x04", "a.pkl is a pickle"),
        ("a.npy", b"version https://git-lfs.github.com/spec/v1\n", "a.npy is a Git LFS pointer"),
        ("a.tar.gz", b"\x1f\x8b\x08", "[Uu]npack"),
    ],
)
def test_what_is_no_array_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(PipelineError, match=message), open_arrays(path) as readers:
            readers["a"]()
