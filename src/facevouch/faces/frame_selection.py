"""Selection of the frames in which the eyes or the mouth change. Evenly spaced frames can miss a blink."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from facevouch.faces.roi import RegionOfInterest
from facevouch.faces.shot_detection import THUMBNAIL_SIDE
from facevouch.faces.track import FaceTrack
from facevouch.media.sampling import select_evenly_spaced_frames
from facevouch.media.source import StillFrame

MOTION_FRAME_COUNT = 8

_MAX_CHANGED_FRAMES = 2
_MIN_CHANGE = 0.04  # 1 minus the correlation; sensor noise and compression stay below it
_PATCH_SIDE, _MARGIN = 64, 1.5  # in pixels, and in face sizes
_PARTS = ((12, 24, 16, 48), (35, 50, 21, 43))  # the eyes and the mouth: top, bottom, left, right in the patch
_MAX_SHIFT = 8  # pixels of the patch, between a part's interpolated and actual position


def select_motion_frames(track: FaceTrack, count: int = MOTION_FRAME_COUNT) -> np.ndarray:
    """Return at most `count` increasing positions in `track`: evenly spaced, but for a blink or speech."""
    timestamps = np.array(track.timestamps) - track.timestamps[0]
    positions = select_evenly_spaced_frames(timestamps, count)
    thumbnails = [StillFrame(image).to_grey(THUMBNAIL_SIDE) for image in track.images]
    changed = find_changed_frames(track.timestamps, thumbnails, track.select_positions(positions))
    return substitute_frames(positions, changed)


def find_changed_frames(
    timestamps: Sequence[float], thumbnails: Sequence[np.ndarray], track: FaceTrack
) -> list[int]:
    """Return the positions of at most two thumbnails that show what the frames of `track` miss.

    Such a thumbnail differs from both adjacent frames of `track` by more than they differ from each other.

    Args:
        timestamps: Increasing, in seconds, one for each thumbnail. They include those of `track`.
        thumbnails: Grey frames (H, W), at any scale.
        track: Some of those frames, with their faces.
    """
    poses = np.array([[*face.centre, face.size, face.roll] for face in track.faces])
    poses[:, 3] = np.unwrap(poses[:, 3])

    def crop_face(position: int) -> np.ndarray:
        x, y, size, roll = (np.interp(timestamps[position], track.timestamps, axis) for axis in poses.T)
        scale = max(thumbnails[position].shape) / max(track.images[0].shape[:2])
        region = RegionOfInterest(scale * x, scale * y, scale * _MARGIN * size, roll)
        return cv2.GaussianBlur(region.crop(thumbnails[position], _PATCH_SIDE), (0, 0), 0.7)

    anchors = np.searchsorted(timestamps, track.timestamps).tolist()
    peaks = []
    for start, end in pairwise(anchors):
        if end - start < 2:
            continue
        first, *between, last = map(crop_face, range(start, end + 1))
        changes = np.array(
            [np.minimum(_measure_changes(first, patch), _measure_changes(last, patch)) for patch in between]
        )
        excess = (changes - np.maximum(_measure_changes(first, last), _MIN_CHANGE)).max(axis=1)
        if excess.max() > 0:
            peaks.append((excess.max(), start + 1 + int(excess.argmax())))
    return [position for _, position in sorted(peaks, reverse=True)[:_MAX_CHANGED_FRAMES]]


def substitute_frames(indices: np.ndarray, substitutes: Sequence[int]) -> np.ndarray:
    """Return the increasing `indices`, with each of `substitutes` in place of the nearest inner one."""
    inner, added = indices[1:-1].tolist(), list(substitutes[: max(0, len(indices) - 2)])
    for index in added:
        del inner[np.abs(np.subtract(inner, index)).argmin()]
    return np.unique([indices[0], *inner, *added, indices[-1]])


def _measure_changes(reference: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """Return 1 minus the best correlation over shifts, (2,), of each part of `reference` with `patch`."""
    changes = []
    for top, bottom, left, right in _PARTS:
        window = patch[top - _MAX_SHIFT : bottom + _MAX_SHIFT, left - _MAX_SHIFT : right + _MAX_SHIFT]
        changes.append(
            1 - cv2.matchTemplate(window, reference[top:bottom, left:right], cv2.TM_CCOEFF_NORMED).max()
        )
    return np.array(changes)
