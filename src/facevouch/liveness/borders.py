"""Removal of the bars with which a letterboxed or pillarboxed video is padded."""

from dataclasses import replace

import numpy as np

from facevouch.faces.track import FaceTrack

_LEVEL_TOLERANCE = 6  # grey levels; compression makes a bar slightly uneven
_MAX_ASYMMETRY = 0.02  # the difference between the widths of opposite bars, over the frame's side
_MIN_WIDTH = 0.01  # of a bar, over the frame's side
_RINGING_PIXELS = 2  # the lines beside a bar, which compression mixes with it
_SAMPLE_COUNT = 48  # pixels that are compared in each line


def crop_borders(track: FaceTrack) -> FaceTrack:
    """Return `track` without the bars that all its frames have on opposite sides.

    Padding is of one colour, centred, and exactly parallel to the frame. A filmed bezel is rarely all three,
    so it stays in view.
    """
    if len({image.shape for image in track.images}) != 1:
        return track
    top, bottom = np.min([_measure_bars(image) for image in track.images], axis=0).tolist()
    left, right = np.min([_measure_bars(image.swapaxes(0, 1)) for image in track.images], axis=0).tolist()
    height, width = track.images[0].shape[:2]
    if not (top or left) or min(height - top - bottom, width - left - right) < track.faces[0].size / 2:
        return track
    images = tuple(image[top : height - bottom, left : width - right] for image in track.images)
    translation = np.array([[1, 0, -left], [0, 1, -top]])
    return replace(track, images=images, faces=tuple(face.warp(translation) for face in track.faces))


def _measure_bars(image: np.ndarray) -> tuple[int, int]:
    """Return the number of rows to remove at the top and the bottom of `image` (H, W, 3)."""
    rows = image[:, :: max(1, image.shape[1] // _SAMPLE_COUNT)].astype(np.int16)
    is_bar = np.abs(rows - rows[0, 0]).max(axis=(1, 2)) <= _LEVEL_TOLERANCE
    top, bottom = int(is_bar.argmin()), int(is_bar[::-1].argmin())
    # A bar's last block of pixels has compression artefacts, which end it early on one side.
    if min(top, bottom) < _MIN_WIDTH * len(image) or abs(top - bottom) > max(8, _MAX_ASYMMETRY * len(image)):
        return 0, 0
    return (max(top, bottom) + _RINGING_PIXELS,) * 2
