"""The probe: the frames and face track that are extracted from one input for scoring."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from facevouch.card import ClipSpec
from facevouch.faces.frame_selection import MOTION_FRAME_COUNT, find_changed_frames, substitute_frames
from facevouch.faces.shot_detection import ThumbnailBuffer
from facevouch.faces.track import FaceTrack, FrameDetections, build_face_track
from facevouch.media.sampling import pick_frames, select_evenly_spaced_frames
from facevouch.media.source import Source

DetectionFunction = Callable[[Source, Iterable[int]], list[FrameDetections]]  # takes frame indices

_CHANGE_SEARCH_SECONDS = 8  # a blink is searched for in this much of a video, which limits the decoding


@dataclass(frozen=True, slots=True)
class Probe:
    """One track serves both liveness scoring and matching."""

    name: str | None  # the input's path, if it has one
    timestamps: np.ndarray  # (N,), in seconds, of every frame of the input
    clip_indices: np.ndarray  # (clips, T) frame indices
    motion_indices: np.ndarray  # (T,) frame indices that span the input, for the motion model
    track: FaceTrack  # covers both sets of indices
    is_edited: bool | None = None  # None if shot detection, which decodes many more frames, was not run
    # a challenge verified head rotations in these frames, so the motion model is skipped
    has_verified_rotation: bool = False


def extract_probe(
    name: str | None,
    source: Source,
    spec: ClipSpec,
    detect_faces: DetectionFunction,
    *,
    detect_shots: bool = False,
) -> Probe:
    """Decode the frames of `source` that `spec` selects, and track the face in them.

    Args:
        name: The input's path, if it has one.
        detect_faces: Returns the detections in the frames at given indices.
        detect_shots: Whether to run shot boundary detection too.
    """
    clip_indices = pick_frames(source.seconds, spec)
    motion_indices = select_evenly_spaced_frames(source.seconds, MOTION_FRAME_COUNT)
    scored_indices = np.union1d(clip_indices, motion_indices)
    thumbnails = ThumbnailBuffer()
    observed_source = source
    if detect_shots or not source.is_photo:
        max_seconds = np.inf if detect_shots else _CHANGE_SEARCH_SECONDS
        observed_source = thumbnails.attach_to(source, scored_indices, max_seconds)
    detections = detect_faces(observed_source, scored_indices)
    track = build_face_track(detections)
    if changed_indices := _find_changed_indices(source, thumbnails, track.select_frames(motion_indices)):
        changed_frames = [frame for frame in detect_faces(source, changed_indices) if frame.faces]
        by_index = {frame.index: frame for frame in changed_frames + detections}
        track = build_face_track([by_index[index] for index in sorted(by_index)])
        motion_indices = substitute_frames(motion_indices, [frame.index for frame in changed_frames])
    is_edited = thumbnails.is_edited(track) if detect_shots and not track.reasons else None
    return Probe(name, source.seconds, clip_indices, motion_indices, track, is_edited)


def _find_changed_indices(source: Source, thumbnails: ThumbnailBuffer, track: FaceTrack) -> list[int]:
    """Return the indices in `source` of the frames that the motion model needs and `track` lacks."""
    if track.reasons or len(track.faces) < 2:
        return []
    is_searched = np.less_equal(thumbnails.timestamps, _CHANGE_SEARCH_SECONDS)
    is_searched |= np.isin(thumbnails.timestamps, track.timestamps)
    timestamps = list(compress(thumbnails.timestamps, is_searched))
    positions = find_changed_frames(timestamps, list(compress(thumbnails.images, is_searched)), track)
    return np.searchsorted(source.seconds, [timestamps[position] for position in positions]).tolist()
