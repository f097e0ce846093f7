"""Frame selection for clips. It uses timestamps, so the result is independent of the frame rate."""

import numpy as np

from facevouch.card import ClipSpec


def pick_frames(timestamps: np.ndarray, spec: ClipSpec) -> np.ndarray:
    """Return frame indices (clips, T) for inference, with T = min(`spec.frames`, N).

    The clips span the video, whose frames have `timestamps` (N,) in seconds. A video too short for distinct
    clips gives fewer than `spec.clips`.
    """
    frame_count = min(spec.frames, len(timestamps))
    duration = _compute_clip_duration(timestamps, spec, frame_count)
    latest_start = timestamps[-1] - duration
    start_times = np.linspace(0, latest_start, spec.clips) if spec.clips > 1 else [latest_start / 2]
    offsets = np.linspace(0, duration, frame_count)
    clips = [_find_nearest_indices(timestamps, start_time + offsets) for start_time in start_times]
    return np.unique(clips, axis=0)


def select_evenly_spaced_frames(timestamps: np.ndarray, frame_count: int) -> np.ndarray:
    """Return at most `frame_count` indices, evenly spaced in time over `timestamps` (N,), in seconds."""
    target_times = np.linspace(0, timestamps[-1], min(frame_count, len(timestamps)))
    return _find_nearest_indices(timestamps, target_times)


def sample_training_frames(
    timestamps: np.ndarray, spec: ClipSpec, rng: np.random.Generator, requested_count: int | None = None
) -> np.ndarray:
    """Sample the frame indices (T,) of one training clip with `rng`.

    `timestamps` (N,) is in seconds, and T is `requested_count` or else `spec.frames`. As in the paper, the
    start is uniform and the spacing is `spec.step_seconds` or half of it. Frames repeat only if N < T.
    """
    frame_count = requested_count or spec.frames
    if len(timestamps) < frame_count:
        return np.arange(frame_count) * len(timestamps) // frame_count
    duration = _compute_clip_duration(timestamps, spec, frame_count, step_factor=rng.choice([1, 0.5]))
    if spec.step_seconds is None:  # there is no step to halve, so vary the duration
        duration *= rng.uniform(0.5, 1)
    start_time = rng.uniform(0, timestamps[-1] - duration)
    return _find_nearest_indices(timestamps, start_time + np.linspace(0, duration, frame_count))


def _compute_clip_duration(
    timestamps: np.ndarray, spec: ClipSpec, frame_count: int, step_factor: float = 1
) -> float:
    if frame_count == 1:
        return 0
    if spec.step_seconds is None:
        return timestamps[-1]
    return min(timestamps[-1], spec.step_seconds * step_factor * (frame_count - 1))


def _find_nearest_indices(timestamps: np.ndarray, target_times: np.ndarray) -> np.ndarray:
    """Return the frame nearest each of the increasing `target_times`, shifting duplicates apart."""
    # Subtracting a microsecond breaks ties independently of the container's rounding.
    indices = np.searchsorted((timestamps[1:] + timestamps[:-1]) / 2, target_times - 1e-6)
    offsets = np.arange(len(target_times))
    return np.minimum(np.maximum.accumulate(indices - offsets), len(timestamps) - len(target_times)) + offsets
