"""Generated media whose pixels say which frame they are, and which way up."""

from fractions import Fraction

import av
import numpy as np

from pipeline.decoding.views import View
from pipeline.exporting.clip_encoding import AAC_OPTIONS

BITS = 20  # a frame's number is a grid of 4 by 5 black or white blocks
CORNERS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]], np.uint8)
H264 = {"preset": "veryfast", "x264-params": "keyint=12:bframes=2:b-adapt=0:scenecut=0"}
OPEN_GOP = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0:open-gop=1"}


def enlarged(blocks, height=48, width=80):
    return blocks.repeat(height // blocks.shape[0], axis=0).repeat(width // blocks.shape[1], axis=1)


def numbered(count):
    for number in range(count):
        bits = (number >> np.arange(BITS) & 1).astype(np.uint8).reshape(4, 5, 1)
        yield enlarged(255 * bits.repeat(3, axis=2))


def number_view(count, **sampling):
    return View(count, resize=(12, 15), crop=(12, 15), grey=True, **sampling)


def numbers_in(samples):
    """The numbers painted on the real samples of a number_view: a list, of lists if they are clips."""
    bits = samples.pixels[samples.mask][:, :, 1::3, 1::3, 0] > 127
    numbers = bits.reshape(*bits.shape[:2], BITS) @ (1 << np.arange(BITS))
    return (numbers[:, 0] if numbers.shape[1] == 1 else numbers).tolist()


def corners_of(picture):
    """The colours near a picture's corners, with each channel rounded to 0 or 255."""
    return (picture[[1, -2]][:, [1, -2]] > 127) * 255


def write_video(
    path, pictures, codec="libx264", rate=25, milliseconds=None, options=None, muxing=None, **setup
):
    """`milliseconds` gives each frame its own time. `setup` holds a title, a rotation and codec fields."""
    with av.open(str(path), "w", container_options=muxing or {}) as container:
        stream = container.add_stream(codec, rate, options=options or (H264 if codec == "libx264" else {}))
        stream.codec_context.gop_size = 12
        stream.codec_context.thread_count = 1
        stream.codec_context.time_base = Fraction(1, 1000) if milliseconds else 1 / Fraction(rate)
        if "title" in setup:
            container.metadata["title"] = stream.metadata["title"] = setup.pop("title")
        if "rotation" in setup:
            stream.set_display_rotation(setup.pop("rotation"), hflip=setup.pop("mirrored", False))
        for name, value in setup.items():
            setattr(stream.codec_context, name, value)
        for number, picture in enumerate(pictures):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame.pts = milliseconds[number] if milliseconds else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_sound(path, codec):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 8000, layout="mono")
        tone = (8000 * np.sin(np.arange(8000) / 3)).astype(np.int16)
        frame = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode())
    return path


def tone(hertz, seconds, rate=16000):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def write_with_sound(path, wave, codec="aac", rate=16000, layout="mono"):
    """Numbered frames, five a second, for as long as the wave lasts."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 5, options=H264, width=80, height=48)
        audio = container.add_stream(codec, rate, AAC_OPTIONS if codec == "aac" else {}, layout=layout)
        channels = av.AudioLayout(layout).nb_channels
        for number, picture in enumerate(numbered(5 * len(wave) // rate)):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            part = wave[number * rate // 5 : (number + 1) * rate // 5].astype(np.float32)
            sound = av.AudioFrame.from_ndarray(np.tile(part, (channels, 1)), "fltp", layout)
            frame.pts, sound.pts, sound.sample_rate = number, number * rate // 5, rate
            container.mux(video.encode(frame) + audio.encode(sound))
        container.mux(video.encode() + audio.encode())
    return path
