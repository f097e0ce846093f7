"""Animated PNG, WebP and AVIF files, which are read as video."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from facevouch.media.ambiguity import check_unambiguous
from facevouch.media.encoded import EncodedMedia
from facevouch.media.image import open_image, read_colour_codes
from facevouch.media.limits import MAX_ANIMATION_PIXELS, MAX_FRAMES, MAX_SECONDS, check_deadline, check_limit
from facevouch.media.rendering import render_image

# Browsers display a frame for 100 ms if it declares 10 ms or less.
_MIN_DURATION_MS, _DEFAULT_DURATION_MS = 10, 100


def read_animation_timestamps(encoded: EncodedMedia, deadline: float | None) -> np.ndarray:
    """Return the timestamps (N,) of the frames of `encoded`, in seconds.

    Every frame is decoded, since Pillow reads a WebP or AVIF frame's duration with its pixels. `deadline` is
    a `time.monotonic()` value or None.
    """
    durations = []
    with open_image(encoded) as image:
        check_unambiguous(image, encoded, as_video=True)
        frame_count = getattr(image, "n_frames", 1)
        check_limit(encoded.name, frame_count, MAX_FRAMES, "frames")
        pixel_count = frame_count * image.width * image.height
        check_limit(encoded.name, pixel_count, MAX_ANIMATION_PIXELS, "pixels in all frames")
        for _ in _seek_frames(image, frame_count, encoded, deadline):
            duration = image.info.get("duration", 0)
            durations.append(duration if duration > _MIN_DURATION_MS else _DEFAULT_DURATION_MS)
    timestamps = np.cumsum([0, *durations[:-1]]) / 1000
    check_limit(encoded.name, timestamps[-1], MAX_SECONDS, "seconds")
    return timestamps


def decode_animation(
    encoded: EncodedMedia, deadline: float | None, indices: list[int]
) -> Iterator[np.ndarray]:
    """Yield RGB uint8 (H, W, 3) for the sorted frame `indices` of `encoded`, until `deadline`."""
    requested_indices = set(indices)
    with open_image(encoded) as image:
        codes = read_colour_codes(image, encoded)
        for index in _seek_frames(image, max(indices, default=-1) + 1, encoded, deadline):
            if index in requested_indices:
                yield render_image(image, None, codes)


def _seek_frames(
    image: Image.Image, frame_count: int, encoded: EncodedMedia, deadline: float | None
) -> Iterator[int]:
    """Load each frame in turn, since a frame is composited over its predecessors, and yield its index."""
    for index in range(frame_count):
        check_deadline(encoded.name, deadline)
        image.seek(index)
        image.load()
        yield index
