"""Videos synthesised from one image, and the camera effects that they have in common with live video."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from facevouch.data.liveness.attack_synthesis.local_edits import apply_local_edits, move_jaw, paint_eyelids
from facevouch.data.scenes.scene import Rng
from facevouch.media.source import open_media
from facevouch.media.writer import encode_video

Frames = np.ndarray  # (T, S, S, 3) RGB from 0 to 255, with the face in the central half
SYNTHESIS_METHODS = {  # the probability of each synthesis method
    "still": 0.08,
    "moved": 0.12,
    "curled": 0.14,
    "mirrored": 0.05,
    "rippled": 0.07,
    "retouched": 0.24,
    "eyelids": 0.15,
    "jaw": 0.15,
}


def animate_image(image: np.ndarray, method: str, frame_count: int, rng: Rng) -> Frames:
    """Synthesise `frame_count` frames from `image` (S, S, 3) uint8 by `method`, with motion from `rng`."""
    frames = np.stack([image] * frame_count)
    if method == "mirrored":
        is_flipped = rng.permutation(frame_count) < rng.integers(1, frame_count)
        frames[is_flipped] = frames[is_flipped, :, ::-1]
    elif method == "curled":
        frames = _apply_cylindrical_warp(frames, rng)
    elif method == "rippled":
        frames = _apply_sinusoidal_warp(frames, rng)
    elif method == "retouched":
        frames = apply_local_edits(frames, rng)
    elif method == "eyelids":
        frames = paint_eyelids(frames, rng)
    elif method == "jaw":
        frames = move_jaw(frames, rng)
    if method == "moved" or (method != "still" and rng.random() < 0.5):
        frames = add_camera_shake(frames, rng)
    return frames


def add_camera_shake(frames: Frames, rng: Rng) -> Frames:
    """Warp each of `frames` (T, S, S, 3) by a homography from `rng`, as a hand-held print or camera does."""
    frame_count, size = frames.shape[:2]
    corners = np.array([[0, 0], [size, 0], [size, size], [0, size]], np.float32)
    amplitude = size * np.exp(rng.uniform(np.log(0.004), np.log(0.07)))
    translations = _sample_trajectory(frame_count, (1, 2), rng)
    shifts = amplitude * (translations + rng.uniform(0, 1) * _sample_trajectory(frame_count, (4, 2), rng))
    flags = cv2.INTER_CUBIC if rng.random() < 0.5 else cv2.INTER_LINEAR
    warped = []
    for frame, shift in zip(frames, shifts, strict=True):
        matrix = cv2.getPerspectiveTransform(corners, corners + shift.astype(np.float32))
        warped.append(cv2.warpPerspective(frame, matrix, (size, size), None, flags, cv2.BORDER_REFLECT))
    return np.stack(warped)


def simulate_camera(frames: Frames, rng: Rng, *, strong_noise: bool) -> Frames:
    """Apply illumination changes, occlusion, defocus, sensor noise and H.264 compression.

    Args:
        frames: (T, S, S, 3) uint8.
        rng: Selects the effects and their strengths.
        strong_noise: Allow more noise and compression. Use it for attacks only: it can mask facial motion,
            so in live clips the model would learn the noise as a cue for liveness.
    """
    effects: tuple[tuple[float, Callable[[Frames, Rng], Frames]], ...] = (
        (0.5, _add_flicker),
        (0.3, _add_moving_illumination),
        (0.15, _add_moire),
        (0.08, _add_moving_occluder),
        (0.35, _add_variable_blur),
        (0.7, partial(_add_sensor_noise, max_sigma=30 if strong_noise else 5)),
    )
    frames = frames.astype(np.float32)
    for probability, add_effect in effects:
        if rng.random() < probability:
            frames = add_effect(frames, rng)
    frames = frames.round().clip(0, 255).astype(np.uint8)
    if rng.random() < 0.7:
        # A short key-frame interval, since frames that are sampled far apart have independent artefacts.
        crf, key_frame_interval = rng.integers(16, 38 if strong_noise else 31), rng.choice([1, 3, 30])
        options = {"crf": str(crf), "preset": "superfast", "threads": "1", "g": str(key_frame_interval)}
        with open_media(encode_video(frames, codec="libx264", options=options)) as source:
            frames = np.stack(list(source.read(range(len(frames)))))
    return frames


def _sample_trajectory(frame_count: int, shape: tuple[int, ...], rng: Rng) -> np.ndarray:
    """Sample a zero-mean random walk or white noise, (frame_count, *shape), of about unit variance."""
    steps = rng.standard_normal((frame_count, *shape), np.float32)
    trajectory = steps.cumsum(axis=0) / 1.5 if rng.random() < 0.6 else steps
    return trajectory - trajectory.mean(axis=0)


def _create_grid(size: int) -> list[np.ndarray]:
    return list(np.meshgrid(*[np.linspace(-1, 1, size, dtype=np.float32)] * 2))


def _remap_frame(frame: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    columns, rows = (((axis + 1) * (len(frame) - 1) / 2).astype(np.float32) for axis in (x, y))
    return cv2.remap(frame, columns, rows, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)


def _apply_cylindrical_warp(frames: Frames, rng: Rng) -> Frames:
    """Wrap the image around a vertical cylinder whose curvature, yaw and pitch vary by frame."""
    frame_count, size = frames.shape[:2]
    x, y = _create_grid(size)
    mean_curvature = rng.uniform(0.2, 1.5)
    curvatures = mean_curvature * np.exp(rng.uniform(0, 0.15) * _sample_trajectory(frame_count, (), rng))
    yaws = rng.uniform(0.01, 0.35) * _sample_trajectory(frame_count, (), rng)
    pitches = rng.uniform(0.01, 0.15) * _sample_trajectory(frame_count, (), rng)
    warped = []
    for frame, curvature, yaw, pitch in zip(frames, curvatures, yaws, pitches, strict=True):
        angle = np.arcsin((curvature * x + np.sin(yaw)).clip(-1, 1))
        depth = (np.cos(yaw) - np.cos(angle)) / curvature
        warped.append(_remap_frame(frame, (angle - yaw) / curvature, y * (1 + 0.2 * depth) + pitch * depth))
    return np.stack(warped)


def _apply_sinusoidal_warp(frames: Frames, rng: Rng) -> Frames:
    x, y = _create_grid(frames.shape[1])
    amplitude, frequencies, speeds = rng.uniform(0.002, 0.02), rng.uniform(3, 20, 2), rng.uniform(0.5, 3, 2)
    amplitudes = amplitude * rng.permutation([1, rng.random()])
    warped = []
    for index, frame in enumerate(frames):
        shift_x = amplitudes[0] * np.sin(frequencies[0] * y + speeds[0] * index)
        shift_y = amplitudes[1] * np.sin(frequencies[1] * x + speeds[1] * index)
        warped.append(_remap_frame(frame, x + shift_x, y + shift_y))
    return np.stack(warped)


def _add_flicker(frames: Frames, rng: Rng) -> Frames:
    log_gain = rng.uniform(0, 0.3) * _sample_trajectory(len(frames), (1, 1, 1), rng)
    log_gamma = rng.uniform(0, 0.15) * _sample_trajectory(len(frames), (1, 1, 1), rng)
    offset = rng.uniform(0, 20) * _sample_trajectory(len(frames), (1, 1, 1), rng)
    return 255 * np.exp(log_gain) * (frames / 255) ** np.exp(log_gamma) + offset


def _add_moving_illumination(frames: Frames, rng: Rng) -> Frames:
    """Add shadows and glare that move across the image."""
    frame_count, size = frames.shape[:2]
    grid_size = int(rng.integers(2, 9))
    grids = _sample_trajectory(frame_count, (grid_size, grid_size), rng)
    fields = np.stack([cv2.resize(grid, (size, size), interpolation=cv2.INTER_CUBIC) for grid in grids])
    fields = np.tanh(rng.uniform(0.5, 3) * fields)[..., None]
    return frames * (1 + rng.uniform(0, 0.25) * fields) + rng.uniform(0, 25) * fields.clip(0)


def _add_moire(frames: Frames, rng: Rng) -> Frames:
    """Add moire, or the banding of a flickering lamp."""
    frame_count, size = frames.shape[:2]
    x, y = _create_grid(size)
    mean_frequency = rng.normal(0, rng.uniform(10, 70), (2, 1, 1))
    frequencies = mean_frequency + 4 * _sample_trajectory(frame_count, (2, 1, 1), rng)
    phase = frequencies[:, 0] * x + frequencies[:, 1] * y + rng.uniform(0, 7, (frame_count, 1, 1))
    return frames * (1 + rng.uniform(0.01, 0.07) * np.sin(phase.astype(np.float32))[..., None])


def _add_moving_occluder(frames: Frames, rng: Rng) -> Frames:
    """Draw a line that simulates a finger or a pen in front of the face."""
    frame_count, size = frames.shape[:2]
    tips = rng.uniform(0.3, 0.7, 2) + rng.uniform(0.02, 0.15) * _sample_trajectory(frame_count, (2,), rng)
    base, width = (int(rng.uniform(0, size)), size), max(1, round(size * rng.uniform(0.02, 0.08)))
    colour = (rng.uniform(30, 220) * np.array([1, 0.75, 0.62])).tolist()
    for frame, tip in zip(frames, (size * tips).astype(int).tolist(), strict=True):
        cv2.line(frame, base, tip, colour, width)
    return frames


def _add_variable_blur(frames: Frames, rng: Rng) -> Frames:
    """Blur each frame by its own anisotropic Gaussian, which simulates defocus and motion blur."""
    max_sigma = rng.uniform(0.003, 0.014) * frames.shape[1]
    sigmas = 0.1 + max_sigma * rng.random((len(frames), 1)) * rng.uniform(0.3, 1, (len(frames), 2))
    return np.stack(
        [cv2.GaussianBlur(frame, (0, 0), x, sigmaY=y) for frame, (x, y) in zip(frames, sigmas, strict=True)]
    )


def _add_sensor_noise(frames: Frames, rng: Rng, max_sigma: float) -> Frames:
    frame_count, size = frames.shape[:2]
    grid_size, sigma = round(size / rng.uniform(1, 2.5)), np.exp(rng.uniform(0, np.log(max_sigma)))
    grids = sigma * rng.standard_normal((frame_count, grid_size, grid_size), np.float32)
    return frames + np.stack([cv2.resize(grid, (size, size)) for grid in grids])[..., None]
