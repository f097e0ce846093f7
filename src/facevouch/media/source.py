"""The entry point for all input: `open_media` wraps any supported media in a `Source`."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Protocol

import cv2
import numpy as np
from PIL import Image

from facevouch.errors import LimitError, MediaError
from facevouch.media.animation import decode_animation, read_animation_timestamps
from facevouch.media.encoded import EncodedMedia
from facevouch.media.image import (
    IMAGE_SUFFIXES,
    convert_array,
    convert_pil_image,
    decode_image,
    is_animated_image,
    is_image,
    is_jpeg_stream,
)
from facevouch.media.limits import MAX_FRAMES, MAX_SECONDS, check_deadline, check_limit

ImageInput = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray
Media = ImageInput | Sequence[ImageInput]


class Frame(Protocol):
    """One frame, converted on demand."""

    def to_rgb(self, max_side: int | None) -> np.ndarray:
        """Return upright RGB uint8 (H, W, 3), with H and W at most `max_side` pixels."""

    def to_grey(self, max_side: int) -> np.ndarray:
        """Return an upright thumbnail, uint8 (H, W), with H and W at most `max_side` pixels."""


@dataclass(frozen=True, slots=True)
class Source:
    """A sequence of lazily decoded frames."""

    seconds: np.ndarray  # timestamps (N,), float64, sorted, starting at 0
    _decode_frames: Callable[[list[int]], Iterator[Frame]]

    @property
    def is_photo(self) -> bool:
        return len(self.seconds) == 1

    def read(self, indices: Iterable[int], max_side: int | None = None) -> Iterator[np.ndarray]:
        """Yield upright RGB uint8 (H, W, 3) for each distinct one of `indices`, in increasing order.

        H and W are at most `max_side` pixels.
        """
        requested_indices = sorted({range(len(self.seconds))[index] for index in indices})
        return (frame.to_rgb(max_side) for frame in self._decode_frames(requested_indices))

    def with_observer(self, indices: Iterable[int], callback: Callable[[int, Frame], None]) -> "Source":
        """Return a source whose `read` also calls `callback(index, frame)` for each of `indices`.

        One decoding pass serves both the reader and the callback.
        """
        observed_indices = set(indices)

        def decode_frames(requested_indices: list[int]) -> Iterator[Frame]:
            all_indices = sorted(observed_indices.union(requested_indices))
            for index, frame in zip(all_indices, self._decode_frames(all_indices), strict=True):
                if index in observed_indices:
                    callback(index, frame)
                if index in requested_indices:
                    yield frame

        return Source(self.seconds, decode_frames)


@dataclass(frozen=True, slots=True)
class StillFrame:
    """A still image as a `Frame`."""

    image: ImageInput | EncodedMedia

    def to_rgb(self, max_side: int | None) -> np.ndarray:
        image = self.image
        if isinstance(image, np.ndarray):
            return convert_array(image, max_side)
        if isinstance(image, Image.Image):
            return convert_pil_image(image, max_side)
        return decode_image(image if isinstance(image, EncodedMedia) else EncodedMedia(image), max_side)

    def to_grey(self, max_side: int) -> np.ndarray:
        return cv2.cvtColor(self.to_rgb(max_side), cv2.COLOR_RGB2GRAY)


@contextmanager
def open_media(
    media: Media,
    deadline: float | None = None,
    seconds_per_frame: float = 1 / 30,
    seconds: Sequence[float] | np.ndarray | None = None,
) -> Iterator[Source]:
    """Open a video, an image, a directory of frames, an RGB array, a PIL image, or a sequence of images.

    Args:
        media: The input. A file's format is detected from its content, never from its name.
        deadline: The `time.monotonic()` value after which reading raises `LimitError`.
        seconds_per_frame: The interval between frames that have no timestamps.
        seconds: The timestamps (N,) of a sequence of images, which override `seconds_per_frame`.
    """
    images: Sequence[ImageInput | EncodedMedia] | np.ndarray
    if isinstance(media, np.ndarray):
        images = media if media.ndim == 4 else [media]
    elif isinstance(media, Image.Image):
        images = [media]
    elif isinstance(media, Sequence) and not isinstance(media, str | bytes | bytearray | memoryview):
        images = media
    elif isinstance(media, str | os.PathLike) and os.path.isdir(media):  # noqa: PTH112 (never raises)
        images = list_frame_files(Path(media))
    elif _is_still_image(encoded := EncodedMedia(media)):
        images = [encoded]
    else:
        if seconds is not None:
            raise MediaError("A video has timestamps of its own.", "Give `seconds` only with images.")
        yield _open_video(encoded, deadline)
        return
    if not len(images):
        raise MediaError("The sequence contains no frames.")
    check_limit("the frames", len(images), MAX_FRAMES, "frames")
    if seconds is None:
        timestamps = np.arange(len(images)) * float(seconds_per_frame)
    else:
        timestamps = _validate_timestamps(seconds, len(images))
    yield Source(timestamps, partial(_iterate_still_frames, images, deadline))


def _is_still_image(encoded: EncodedMedia) -> bool:
    return is_image(encoded) and not is_jpeg_stream(encoded) and not is_animated_image(encoded)


def _open_video(encoded: EncodedMedia, deadline: float | None) -> Source:
    if is_image(encoded) and is_animated_image(encoded):
        timestamps = read_animation_timestamps(encoded, deadline)
        return Source(
            timestamps, lambda indices: map(StillFrame, decode_animation(encoded, deadline, indices))
        )
    from facevouch.media.video import Video  # PyAV is slow to import, and images do not need it

    video = Video(encoded, deadline)
    return Source(video.timestamps, video.decode_frames)


def _validate_timestamps(seconds: Sequence[float] | np.ndarray, frame_count: int) -> np.ndarray:
    timestamps = np.asarray(seconds)
    requirement = f"`seconds` must be a strictly increasing array of shape ({frame_count},)"
    if timestamps.shape != (frame_count,) or timestamps.dtype.kind not in "iuf":
        raise MediaError(f"{requirement}; got shape {timestamps.shape} and dtype {timestamps.dtype}.")
    if not (np.diff(timestamps.astype(float)) > 0).all():
        raise MediaError(f"{requirement}; got a value that is not greater than its predecessor.")
    if not timestamps[-1] - timestamps[0] <= MAX_SECONDS:
        raise LimitError(f"The frames span over {MAX_SECONDS} seconds.", "Give `seconds` in seconds.")
    return (timestamps - timestamps[0]).astype(float)


def list_frame_files(directory: Path) -> list[Path]:
    """Return the image files in `directory` in natural order, so that 2.jpg precedes 10.jpg."""
    try:
        visible_paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
    except OSError as cause:
        raise MediaError(f"Cannot read {directory}: {cause.strerror}.") from cause
    files = [path for path in visible_paths if path.suffix.lower() in IMAGE_SUFFIXES]
    if not files:
        raise MediaError(f"Cannot read {directory}: the directory contains no images.")
    return sorted(files, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def _iterate_still_frames(
    images: Sequence[ImageInput | EncodedMedia] | np.ndarray, deadline: float | None, indices: list[int]
) -> Iterator[Frame]:
    for index in indices:
        check_deadline("the frames", deadline)
        yield StillFrame(images[index])
