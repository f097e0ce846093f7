"""A decoded video frame, which is scaled, oriented and colour-converted on demand."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from facevouch.media.colour import ColourCodes, convert_to_srgb
from facevouch.media.rendering import compute_scaled_size

_LUMA_PLANE_FORMATS = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p"}  # the first plane is 8-bit luma


class CropMargins(NamedTuple):
    """The borders that a player does not display, as fractions of the stored height and width."""

    top: float = 0
    bottom: float = 0
    left: float = 0
    right: float = 0


def read_crop_margins(decoder: av.VideoCodecContext) -> CropMargins:
    """Return the crop that the container declares for `decoder`, which does not apply it itself."""
    top, bottom, left, right = struct.unpack("<4I", decoder.coded_side_data.get("frame_cropping", bytes(16)))
    height, width = decoder.height, decoder.width
    if top + bottom >= height or left + right >= width:
        return CropMargins()
    return CropMargins(top / height, bottom / height, left / width, right / width)


@dataclass(frozen=True, slots=True)
class Reformatters:
    """One reformatter per output format: each is slow to reconfigure and fast to reuse."""

    colour: VideoReformatter = field(default_factory=VideoReformatter)
    grey: VideoReformatter = field(default_factory=VideoReformatter)


@dataclass(frozen=True, slots=True)
class VideoFrame:
    """A decoded video frame as a `Frame`."""

    _frame: av.VideoFrame
    _display_size: tuple[float, float]
    _crop_margins: CropMargins
    _reformatters: Reformatters

    def to_rgb(self, max_side: int | None) -> np.ndarray:
        codes = ColourCodes(self._frame.color_primaries, self._frame.color_trc)
        converted = self._reformatters.colour.reformat(
            self._frame,
            *compute_scaled_size(self._display_size, max_side),
            format="rgb48le" if codes.is_hdr else "rgb24",
            interpolation=Interpolation.AREA,
            threads=1,
        )
        return self._crop_and_orient(convert_to_srgb(converted.to_ndarray(), codes))

    def to_grey(self, max_side: int) -> np.ndarray:
        width, height = compute_scaled_size(self._display_size, max_side)
        frame = self._frame
        if frame.format.name not in _LUMA_PLANE_FORMATS or frame.planes[0].line_size < 0:
            frame = self._reformatters.grey.reformat(
                frame, 2 * width, 2 * height, format="gray", interpolation=Interpolation.POINT, threads=1
            )
        plane = frame.planes[0]
        grey = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
        # Bilinear interpolation is several times as fast as area averaging.
        return self._crop_and_orient(cv2.resize(grey, (width, height), interpolation=cv2.INTER_LINEAR))

    def _crop_and_orient(self, pixels: np.ndarray) -> np.ndarray:
        """Apply the container's crop and the display matrix to `pixels`, as a player does."""
        height, width = pixels.shape[:2]
        top, bottom, left, right = np.multiply(self._crop_margins, [height, height, width, width]).astype(int)
        pixels = pixels[top : height - bottom, left : width - right]
        if (matrix := self._frame.side_data.get("DISPLAYMATRIX")) is not None:
            # A stored point (x, y) is displayed at (a x + c y, b x + d y).
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            if abs(b) > abs(a):
                pixels, a, d = cv2.transpose(pixels), c, b
            if a < 0:
                pixels = cv2.flip(pixels, 1)
            if d < 0:
                pixels = cv2.flip(pixels, 0)
        return np.ascontiguousarray(pixels)
