"""A few frames of a source as images, with the shape that a player shows."""

from PIL import Image

from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Source, View


def decode_stills(decoder: DecoderProcess, source: Source, count: int, side: int) -> dict[float, Image.Image]:
    """Return evenly spaced frames by their time, each at most `side` pixels long. An image has one."""
    # A view has a fixed size, so the frames are decoded as squares and their aspect ratio is restored here.
    [samples] = decoder.decode(source, [View(count, (side, side), (side, side), "bicubic")])
    scale = min(1, side / max(samples.source_size))
    height, width = (max(1, round(length * scale)) for length in samples.source_size)
    frames = zip(samples.times[samples.mask, 0].tolist(), samples.pixels[samples.mask, 0], strict=True)
    return {time: Image.fromarray(pixels).resize((width, height)) for time, pixels in frames}
