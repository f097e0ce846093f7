"""Conversion of a finished attempt to a `Probe`, which is scored like a video."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from facevouch.card import ClipSpec
from facevouch.faces.probe import Probe
from facevouch.faces.track import FaceTrack, FrameDetections, build_face_track
from facevouch.reasons import Reason


def build_probe(
    frames: Sequence[FrameDetections], *, is_edited: bool, has_verified_rotation: bool = False
) -> Probe:
    """Return the probe of `frames`, with the flags `is_edited` and `has_verified_rotation`."""
    start_time, indices = frames[0].timestamp, np.arange(len(frames))
    frames = [
        replace(frame, index=i, timestamp=frame.timestamp - start_time) for i, frame in enumerate(frames)
    ]
    track = build_face_track(frames)
    timestamps = np.array(track.timestamps)
    return Probe(None, timestamps, indices[None], indices, track, is_edited, has_verified_rotation)


def build_failed_probe(*reasons: Reason) -> Probe:
    """Return a probe without faces that fails for `reasons`.

    It counts as a video, so that no other reason is added.
    """
    indices = np.arange(ClipSpec().frames)
    return Probe(None, indices.astype(float), indices[None], indices, FaceTrack((), (), (), (), reasons))
