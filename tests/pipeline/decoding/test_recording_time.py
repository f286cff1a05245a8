import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from pipeline.decoding.recording_time import recording_time


def tagged(path, tags, **options):
    with av.open(path, "w", options=options) as container:
        container.metadata.update(tags)
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))
    return path


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, None),
        ({"creation_time": "2021-06-05T22:30:00Z"}, "2021-06-05T22:30:00"),
        ({"creation_time": "1970-01-01T00:00:07Z"}, None),
        ({"date": "1999", "creation_time": "2021-06-05T22:30:00Z"}, "2021-06-05T22:30:00"),
        (
            {
                "creation_time": "2024-01-01T00:00:00Z",
                "com.apple.quicktime.creationdate": "2021-06-06T00:30:00+0200",
            },
            "2021-06-06T00:30:00",
        ),
    ],
)
def test_a_containers_date_is_local_time_where_it_has_that(tmp_path, tags, expected):
    assert recording_time(tagged(tmp_path / "a.mov", tags, movflags="use_metadata_tags")) == expected


def test_a_recorders_wav_has_its_day_and_time(tmp_path):
    tags = {"origination_date": "2021-06-05", "origination_time": "09:15:00"}
    assert recording_time(tagged(tmp_path / "a.wav", tags, write_bext="1")) == "2021-06-05T09:15:00"


@pytest.mark.parametrize(
    ("taken", "expected"), [("2021:06:05 09:15:00", "2021-06-05T09:15:00"), ("0000:00:00 00:00:00", None)]
)
def test_a_photographs_date_is_its_exifs(tmp_path, taken, expected):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", exif=exif)
    assert recording_time(tmp_path / "a.jpg") == expected


def test_damaged_exif_is_no_date(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    assert recording_time(tmp_path / "a.png") is None
