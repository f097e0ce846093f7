"""Training clips for the motion model: live clips, and planar attacks synthesised from their frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facevouch.card import ClipSpec
from facevouch.data.liveness.attack_synthesis.local_edits import apply_local_edits
from facevouch.data.liveness.attack_synthesis.planar_motion import (
    SYNTHESIS_METHODS,
    add_camera_shake,
    animate_image,
    simulate_camera,
)
from facevouch.data.liveness.augment import add_mask_to_clip
from facevouch.data.liveness.clip_sampler import compute_sampling_weights, compute_subject_weights
from facevouch.data.liveness.crops import CachedSample
from facevouch.data.liveness.manifest import Sample
from facevouch.data.scenes.scene import Rng
from facevouch.faces.face import Face
from facevouch.faces.finder import FaceFinder
from facevouch.faces.frame_selection import select_motion_frames
from facevouch.faces.roi import RegionOfInterest
from facevouch.faces.track import FaceTrack
from facevouch.liveness.alignment import make_aligned_clip
from facevouch.liveness.clips import Clip, make_clip

STATIC_ATTACK_TYPES = ("print", "screen_photo")  # the attack types that have no facial motion
MOTION_CACHE_SPEC = ClipSpec(frames=8, size=128, margin=2, step_seconds=0.25)  # what the crop cache stores

_REAL_ATTACK_FRACTION = 0.15  # of attack clips, if the data has real attacks
_MASK_PROBABILITY = 0.12
_LOCAL_EDIT_PROBABILITY = 0.04  # in real clips, so that an occlusion alone does not predict the label
_DURATION_RANGE = (1.5, 8)  # seconds


class MotionClip(NamedTuple):
    """One training clip for the motion model."""

    clip: Clip  # aligned
    sample: Sample  # the source of its frames
    class_name: str  # "live", a synthesis method, or a real attack's type


def sample_motion_clip(
    cached: Sequence[CachedSample], spec: ClipSpec, live: bool, finder: FaceFinder, rng: Rng
) -> MotionClip:
    """Sample one aligned clip.

    Args:
        cached: Videos of live people and, optionally, of real static attacks.
        spec: The clip's frame count and size.
        live: Whether to return a live clip or an attack.
        finder: Estimates the landmarks of the transformed frames.
        rng: Samples the source, the synthesis method and the camera effects.
    """
    has_real_attacks = any(not crop.sample.live for crop in cached)
    is_real_attack = not live and rng.random() < _REAL_ATTACK_FRACTION and has_real_attacks
    source = sample_source([crop for crop in cached if crop.sample.live != is_real_attack], rng)
    track, kind = sample_motion_track(source, spec.frames, finder, rng, is_recorded=live or is_real_attack)
    return MotionClip(make_aligned_clip(track, spec.size), source.sample, kind)


def sample_motion_track(
    source: CachedSample, frame_count: int, finder: FaceFinder, rng: Rng, *, is_recorded: bool
) -> tuple[FaceTrack, str]:
    """Return a track of `frame_count` frames from `source`, and its `MotionClip.class_name`.

    It shows the recorded motion if `is_recorded`, and otherwise animates one frame. `finder` and `rng` are
    as in `sample_motion_clip`.
    """
    size = 2 * int(rng.integers(45, 121))  # twice the face size
    segment = _sample_segment(source, frame_count, size, rng)
    if is_recorded:
        kind, landmarks = "live" if source.sample.live else source.sample.attack_type, segment.landmarks
        frames = segment.frames
        frames = apply_local_edits(frames, rng) if rng.random() < _LOCAL_EDIT_PROBABILITY else frames
        frames = add_camera_shake(frames, rng) if rng.random() < 0.4 else frames
    else:
        kind = str(rng.choice(list(SYNTHESIS_METHODS), p=list(SYNTHESIS_METHODS.values())))
        frame_index = rng.integers(frame_count)
        frames = animate_image(segment.frames[frame_index], kind, frame_count, rng)
        landmarks = segment.landmarks[[frame_index] * frame_count]
    if rng.random() < (0.85 if kind in SYNTHESIS_METHODS else 0.6):
        frames = simulate_camera(frames, rng, strong_noise=kind in SYNTHESIS_METHODS)
    # The landmarks are estimated again: constant landmarks alone would identify the synthetic attacks.
    boxes = [_simulate_detection(points, size, rng) for points in landmarks]
    faces = tuple(map(finder.fit_landmarks, frames, boxes))
    indices = tuple(range(frame_count))
    return FaceTrack(indices, indices, tuple(frames), faces), kind


def _simulate_detection(landmarks: np.ndarray, size: int, rng: Rng) -> RegionOfInterest:
    """Return a jittered detector box around `landmarks` (68, 3), which predate the frame's warp."""
    face = Face((landmarks + 1) * size / 2)
    x, y = (face.centre + face.size * rng.normal([0, -0.05], 0.02)).tolist()
    return RegionOfInterest(x, y, face.size * rng.uniform(1.1, 1.25), face.roll)


def sample_source(cached: Sequence[CachedSample], rng: Rng) -> CachedSample:
    """Sample one of `cached` with `rng`, by its source's size and subjects. A short clip may lack motion."""
    samples = [crop.sample for crop in cached]
    weights = compute_sampling_weights(samples, {}) * compute_subject_weights(samples)
    weights *= [min(crop.duration, 2) ** 1.3 for crop in cached]
    return cached[rng.choice(len(cached), p=weights / weights.sum())]


def _sample_segment(source: CachedSample, frame_count: int, size: int, rng: Rng) -> Clip:
    """Crop the frames that inference would select from a random interval of `source`."""
    duration = min(source.duration, rng.uniform(*_DURATION_RANGE))
    start = source.timestamps[0] + rng.random() * (source.duration - duration)
    first, last = (np.abs(source.timestamps - timestamp).argmin() for timestamp in (start, start + duration))
    track = source.load_track(range(first, last + 1))
    positions = select_motion_frames(track, frame_count)
    positions = positions[
        np.arange(frame_count) * len(positions) // frame_count
    ]  # a short video repeats frames
    clip = make_clip(track.select_positions(positions), MOTION_CACHE_SPEC.margin, size)
    return add_mask_to_clip(clip, rng) if rng.random() < _MASK_PROBABILITY else clip
