"""The colours that FFmpeg's scaler does not convert as a player does: untagged HD, alpha, HDR and YCgCo."""

import re

import numpy as np
from av import VideoFrame

from pipeline.decoding.errors import Cause, DecodeError

# The numbers are those of ITU-T H.273.
PQ, HLG = 16, 18  # These are transfer functions.
BT_709, BT_601, BT_2020 = 1, 6, 9  # These are both matrices and primaries.
UNSPECIFIED, RESERVED, YCGCO, FROM_PRIMARIES = 2, 3, 8, 12  # These are matrices.
FULL_RANGE = 2
UNSUPPORTED_MATRICES = {
    10: "BT.2020 with constant luminance",
    11: "SMPTE 2085",
    13: "a matrix with constant luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
# In these profiles the picture is green and purple until Dolby's metadata is applied. The others have a
# base layer of ordinary SDR, HDR10 or HLG video.
DOLBY_ONLY = re.compile(r"(?m)^ +DOVI configuration record.* profile: (5|10|20),.* compatibility id: 0")

REFERENCE_WHITE = 203  # Standard video's white has this many cd/m2 in HDR (ITU-R BT.2408).
KNEE = 0.6  # Light below this fraction of white is unchanged. Brighter light is compressed.
LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
TO_BT_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def default_matrix(width: int, height: int) -> int:
    """Return the matrix that players assume for untagged video: BT.709 if it is HD, in any orientation."""
    is_hd = max(width, height) >= 1280 or min(width, height) > 576
    return BT_709 if is_hd else BT_601


def check_colours(matrix: int, description: str) -> None:
    """Raise DecodeError if a stream with this matrix and FFmpeg description would get the wrong colours."""
    if dolby := DOLBY_ONLY.search(description):
        raise DecodeError(
            Cause.UNSUPPORTED,
            f"it is Dolby Vision profile {dolby[1]}, whose colours need Dolby's own converter",
        )
    if matrix in UNSUPPORTED_MATRICES:
        raise DecodeError(Cause.UNSUPPORTED, f"its colours are coded in {UNSUPPORTED_MATRICES[matrix]}")


def scaler_matrix(frame: VideoFrame) -> int:
    """Return the matrix to give the scaler for this frame, if need be in place of the frame's tag."""
    if frame.format.is_rgb or frame.format.has_palette:
        return frame.colorspace
    if frame.colorspace == FROM_PRIMARIES and frame.color_primaries in (BT_709, BT_601, BT_2020):
        return frame.color_primaries
    if frame.colorspace in (RESERVED, YCGCO, FROM_PRIMARIES):  # The scaler only resizes YCgCo's planes.
        return default_matrix(frame.width, frame.height)
    is_untagged_hd = frame.colorspace == UNSPECIFIED and default_matrix(frame.width, frame.height) == BT_709
    return BT_709 if is_untagged_hd else frame.colorspace


def has_alpha(frame: VideoFrame) -> bool:
    return frame.format.has_palette or any(component.is_alpha for component in frame.format.components)


def tone_mapped(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Return standard video's RGB for an HDR signal. Both are from 0 to 1, as (height, width, 3)."""
    light = (_pq_light(signal) if transfer == PQ else _hlg_light(signal)) / REFERENCE_WHITE
    if primaries != BT_709:
        light = (light @ TO_BT_709.T).clip(0)
    peak = light.max(-1, keepdims=True).clip(KNEE)  # All channels are scaled alike, which keeps the hue.
    compressed = KNEE + (1 - KNEE) * (peak - KNEE) / (peak + 1 - 2 * KNEE)
    return (light * compressed / peak) ** (1 / 2.4)


def _pq_light(signal: np.ndarray) -> np.ndarray:
    """Return the light in cd/m2, by ITU-R BT.2100."""
    root = signal ** (1 / 78.84375)
    return 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_light(signal: np.ndarray) -> np.ndarray:
    """Return the light in cd/m2 on a display of 1,000, by ITU-R BT.2100."""
    scene = np.where(
        signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    )
    return 1000 * scene * (scene @ LUMINANCE)[..., None] ** 0.2


def from_ycgco(planes: np.ndarray, colour_range: int) -> np.ndarray:
    """Return RGB from 0 to 1 for uint8 planes, (3, height, width)."""
    black, luma_span, chroma_span = (0, 255, 255) if colour_range == FULL_RANGE else (16, 219, 224)
    luma, (green, orange) = (planes[0] - float(black)) / luma_span, (planes[1:] - 128.0) / chroma_span
    return np.stack([luma - green + orange, luma + green, luma - green - orange], -1)
