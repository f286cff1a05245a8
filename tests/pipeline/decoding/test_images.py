import numpy as np
import pytest
from PIL import ExifTags, Image

from pipeline.decoding.views import SoundView, Source, View
from tests.pipeline.decoding.clips import CORNERS, corners_of, enlarged, number_view, numbered, numbers_in

SMALL = View(1, (8, 8), (8, 8))


def pixels_of(decoder, path, view=SMALL):
    return decoder.decode(Source(str(path)), [view])[0].pixels[0, 0]


def test_an_image_is_one_real_sample(decoder, tmp_path):
    Image.fromarray(enlarged(CORNERS)).save(tmp_path / "still.png")
    source = Source(str(tmp_path / "still.png"))
    frames, clip = decoder.decode(
        source, [View(3, 16, (16, 16), rate=2), View(2, 16, (16, 16), clip_frames=4)]
    )
    assert (frames.mask.tolist(), clip.mask.tolist()) == ([True, False, False], [True, False])
    np.testing.assert_array_equal(corners_of(frames.pixels[0, 0]), CORNERS)
    assert (clip.pixels[0] == frames.pixels[0, 0]).all()
    assert decoder.duration(source) == 0


@pytest.mark.parametrize(
    ("name", "mode", "stored", "seen"),
    [
        ("grey.jpg", "L", 90, (90, 90, 90)),
        ("print.jpg", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("clear.png", "RGBA", (0, 0, 0, 0), (255, 255, 255)),
        ("veiled.png", "LA", (0, 128), (127, 127, 127)),
        ("deep.png", "I;16", 0x4000, (64, 64, 64)),
        ("palette.png", "P", (10, 200, 30), (10, 200, 30)),
        ("still.gif", "P", (10, 200, 30), (10, 200, 30)),
        ("web.webp", "RGB", (10, 200, 30), (10, 200, 30)),
        ("scan.tiff", "1", 1, (255, 255, 255)),
        ("old.bmp", "RGB", (10, 200, 30), (10, 200, 30)),
    ],
)
def test_every_colour_mode_becomes_rgb(pyav, tmp_path, name, mode, stored, seen):
    Image.new(mode, (20, 16), stored).save(tmp_path / name)
    assert pixels_of(pyav, tmp_path / name)[4, 4].tolist() == pytest.approx(seen, abs=3)


@pytest.mark.parametrize(
    ("name", "saving", "first"),
    [("a.png", {}, 0), ("poster.png", {"default_image": True}, 1), ("a.webp", {"lossless": True}, 0)],
)
def test_an_animation_is_a_silent_video(pyav, tmp_path, name, saving, first):
    frames = [Image.fromarray(pixels) for pixels in numbered(first + 4)]
    path = str(tmp_path / name)
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=[200, 0, 500, 40], **saving)
    samples, sound = pyav.decode(Source(path), [number_view(8), SoundView(1, 0, (80, 500))])
    assert numbers_in(samples) == list(range(first, first + 4)) and not sound.mask.any()
    assert samples.times[:4, 0] == pytest.approx([0, 0.2, 0.3, 0.8])
    assert pyav.duration(Source(path)) == pytest.approx(0.84)
    assert numbers_in(pyav.decode(Source(path, 0.3, 0.8), [number_view(8)])[0]) == [first + 2]


def test_exif_rotation_is_applied(pyav, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be turned clockwise
    Image.fromarray(enlarged(CORNERS)).save(tmp_path / "phone.jpg", exif=exif)
    (samples,) = pyav.decode(Source(str(tmp_path / "phone.jpg")), [SMALL])
    np.testing.assert_array_equal(corners_of(samples.pixels[0, 0]), np.rot90(CORNERS, -1))
    assert samples.source_size == (80, 48)


def test_grey_is_luma(pyav, tmp_path):
    Image.new("RGB", (8, 8), (0, 255, 0)).save(tmp_path / "green.png")
    assert (pixels_of(pyav, tmp_path / "green.png", View(1, 8, (8, 8), grey=True)) == 150).all()


def test_a_crop_wider_than_the_picture_is_centred_on_black(pyav, tmp_path):
    Image.new("RGB", (8, 8), "white").save(tmp_path / "white.png")
    row = pixels_of(pyav, tmp_path / "white.png", View(1, 4, (4, 8)))[0, :, 0]
    assert row.tolist() == [0, 0, 255, 255, 255, 255, 0, 0]
