"""Cropping of a face track into the liveness model's input, for both training and inference."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from facevouch.card import ClipSpec
from facevouch.faces.face import Points, warp_points
from facevouch.faces.roi import resize_image
from facevouch.faces.track import FaceTrack
from facevouch.liveness.borders import crop_borders

# The change in position or size, in face sizes, that the crop tolerates before it follows the face.
_DRIFT_TOLERANCE = 0.2


@dataclass(frozen=True, slots=True)
class Clip:
    """A liveness model's input: T square crops of S pixels, and their landmarks."""

    frames: NDArray[np.uint8]  # (T, S, S, 3), RGB
    landmarks: Points  # (T, 68, 3); x and y span [-1, 1] across the crop, and z has the same scale


def make_clips(track: FaceTrack, clip_indices: NDArray[np.int64], spec: ClipSpec) -> list[Clip]:
    """Crop one clip from `track` for each row of `clip_indices` (clips, T), as `spec` describes.

    Frames without a face are omitted.
    """
    return [make_views(clip_track, spec) for clip_track in select_clip_tracks(track, clip_indices, spec)]


def select_clip_tracks(track: FaceTrack, clip_indices: NDArray[np.int64], spec: ClipSpec) -> list[FaceTrack]:
    """Return the sub-track of `track` to score for each row of `clip_indices` (clips, T).

    If `spec.judged` is set, the row is split into that many segments, and the most frontal frame of each is
    kept.
    """
    clip_tracks = []
    for frame_indices in clip_indices:
        visible = track.select_frames(frame_indices)
        if frame_count := len(visible.faces):
            segments = np.array_split(np.arange(frame_count), min(frame_count, spec.judged or frame_count))
            angles = np.array([face.rotation_angle for face in visible.faces])
            positions = [int(segment[angles[segment].argmin()]) for segment in segments]
            clip_tracks.append(visible.select_positions(positions))
    return clip_tracks


def make_views(track: FaceTrack, spec: ClipSpec) -> Clip:
    """Crop each view in `spec` from each frame of `track`. The views of one frame are consecutive."""
    track = (crop_borders(track) if spec.crop_borders else track).rotate_upright()
    views = [
        _make_full_frame_clip(track, spec.size) if view == "whole" else make_clip(track, view, spec.size)
        for view in (spec.margin, *spec.more_views)
    ]
    frames = np.stack([view.frames for view in views], axis=1)
    landmarks = np.stack([view.landmarks for view in views], axis=1)
    return Clip(np.concatenate(frames), np.concatenate(landmarks))


def _make_full_frame_clip(track: FaceTrack, size: int) -> Clip:
    """Resize full frames to a square: hands and edges that reveal a mask are often far from the face."""
    frames = [cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA) for image in track.images]
    landmarks = [
        warp_points(face.landmarks, np.array([[2 / image.shape[1], 0, -1], [0, 2 / image.shape[0], -1]]))
        for image, face in zip(track.images, track.faces, strict=True)
    ]
    return Clip(np.stack(frames), np.stack(landmarks))


def make_clip(track: FaceTrack, margin: float, size: int) -> Clip:
    """Crop each frame of `track` to `margin` face sizes, resized to `size` x `size` pixels."""
    frames, landmarks = [], []
    boxes = compute_stabilised_boxes(track, margin)
    for image, face, (left, top, side) in zip(track.images, track.faces, boxes, strict=True):
        frames.append(resize_image(image[top : top + side, left : left + side], size, size))
        to_crop = np.array([[2, 0, -2 * left - side], [0, 2, -2 * top - side]]) / side
        landmarks.append(warp_points(face.landmarks, to_crop))
    return Clip(np.stack(frames), np.stack(landmarks))


def compute_stabilised_boxes(track: FaceTrack, margin: float) -> NDArray[np.int64]:
    """Return the square crops (T, 3) of `track` as (left, top, side) in pixels, `margin` face sizes wide.

    The crop is fixed while the face moves little, so that the model sees the motion. It is shifted and shrunk
    to fit the frame, never padded: a black border resembles a screen's bezel.
    """
    sizes = np.array([face.size for face in track.faces])
    centres = np.stack([face.centre for face in track.faces])
    bounds = np.array([image.shape[1::-1] for image in track.images])
    sizes = np.median(sizes).clip(sizes / (1 + _DRIFT_TOLERANCE), sizes * (1 + _DRIFT_TOLERANCE))
    max_offset = _DRIFT_TOLERANCE * sizes[:, None] * np.clip(margin - 1, 0, 1)
    centres = np.median(centres, axis=0).clip(centres - max_offset, centres + max_offset)
    sides = np.round(margin * sizes).clip(1, bounds.min(axis=1))[:, None]
    corners = np.round(centres - sides / 2).clip(0, bounds - sides)
    return np.column_stack([corners, sides]).astype(np.int64)
