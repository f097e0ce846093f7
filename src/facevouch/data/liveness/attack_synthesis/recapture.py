"""Print and screen attacks: a live clip is reproduced on a hand-held medium and captured again."""

from dataclasses import replace
from typing import Literal

import cv2
import numpy as np

from facevouch.data.liveness.augment import apply_tone_curve, map_frames, scale_saturation
from facevouch.data.masks import composite_layer
from facevouch.data.scenes.scene import Rng, sample_smooth_noise
from facevouch.faces.face import Image
from facevouch.liveness.clips import Clip

Medium = Literal["print", "screen_photo", "screen_replay"]
MEDIA: tuple[Medium, ...] = ("print", "screen_photo", "screen_replay")
BACKGROUND_PROBABILITY = 0.7  # that a background is visible around the medium, in training samples


def recapture_clip(clip: Clip, medium: Medium, background: Image | None, rng: Rng) -> Clip:
    """Simulate a camera that films a reproduction of a clip.

    Args:
        clip: Live frames (T, S, S, 3) with their landmarks.
        medium: What the clip is reproduced on. All but `screen_replay` show one frame of it.
        background: (S, S, 3), visible around the medium. With None, the medium fills the frame.
        rng: Samples the medium's properties and motion.
    """
    frame_count, size = clip.frames.shape[:2]
    if medium != "screen_replay":
        indices = [rng.integers(frame_count)]
        clip = Clip(clip.frames[indices], clip.landmarks[indices])
    # 0 is photo paper, 1 an office printer. With no visible edge, a perfect print would equal a live image.
    degradation = rng.uniform(0.7 if background is None else 0.2, 1)
    clip = _simulate_print(clip, degradation, rng) if medium == "print" else _simulate_screen(clip, rng)
    repeats = frame_count // len(clip.frames)
    clip = Clip(clip.frames.repeat(repeats, axis=0), clip.landmarks.repeat(repeats, axis=0))

    face_points = (clip.landmarks[..., :2].reshape(-1, 2) + 1) * size / 2
    border, alpha = _render_border(face_points, size, medium, rng)
    if background is not None:
        clip = map_frames(clip, lambda frame: composite_layer(frame, border))
    if medium == "print" and rng.random() < 0.6:
        clip, alpha = _bend_print(clip, alpha, rng)

    to_pixels = np.array([[size / 2, 0, (size - 1) / 2], [0, size / 2, (size - 1) / 2], [0, 0, 1]])
    frames, landmarks = [], []
    for frame, points, pose in zip(clip.frames, clip.landmarks, _sample_poses(frame_count, rng), strict=True):
        matrix = to_pixels @ pose @ np.linalg.inv(to_pixels)
        layer = frame if background is None else np.dstack([frame, alpha])
        warped = cv2.warpPerspective(layer, matrix, (size, size), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
        frames.append(warped if background is None else composite_layer(background, warped))
        projected = cv2.perspectiveTransform(points[None, :, :2], pose)[0]
        landmarks.append(np.column_stack([projected, points[:, 2]]))
    return Clip(np.stack(frames), np.stack(landmarks))


def _bend_print(clip: Clip, alpha: np.ndarray, rng: Rng) -> tuple[Clip, np.ndarray]:
    """Bend `clip` and its `alpha` (S, S) about one axis, and shade the clip along that axis."""
    size, axis = len(alpha), int(rng.integers(2))
    sag, bulge = rng.normal(0, 0.1), rng.uniform(-0.1, 0.18)
    grid = np.stack(np.meshgrid(*[(np.arange(size, dtype=np.float32) + 0.5) * 2 / size - 1] * 2), axis=-1)
    position = grid[..., [axis]]
    grid[..., 1 - axis] += position[..., 0] ** 2 * (sag + bulge * grid[..., 1 - axis])
    source = (grid + 1) * size / 2 - 0.5

    def warp_layer(layer: np.ndarray) -> np.ndarray:
        return cv2.remap(layer, source[..., 0], source[..., 1], cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)

    points = clip.landmarks.copy()
    squared = points[..., axis] ** 2
    points[..., 1 - axis] = (points[..., 1 - axis] - sag * squared) / (1 + bulge * squared)
    bent = map_frames(Clip(clip.frames, points), warp_layer)
    return _apply_shading(bent, 1 + rng.normal(0, 0.15) * position - 0.1 * position**2, 0), warp_layer(alpha)


def _simulate_screen(clip: Clip, rng: Rng) -> Clip:
    """Apply a camera's response to a display, bloom, moire, refresh banding and glare."""
    size = clip.frames.shape[1]
    clip = _apply_phone_response(clip, rng) if rng.random() < 0.5 else _apply_webcam_response(clip, rng)
    sigma, bloom = rng.uniform(0.3, 1.1) * size / 224, rng.uniform(0, 0.3)

    def add_bloom(frame: Image) -> np.ndarray:
        halo = cv2.blur(frame, (size // 16 + 1,) * 2)
        return cv2.addWeighted(cv2.GaussianBlur(frame, (0, 0), sigma), 1 - bloom / 2, halo, bloom * 0.7, 0)

    clip = map_frames(clip, add_bloom)
    shading = 1 + 0.08 * _sample_field(size, 3, rng)
    if rng.random() < 0.5:  # moire: curved fringes, with a phase offset between channels
        phase = _sample_ramp(size, rng) * rng.uniform(30, 1.2 * size)
        phase += rng.uniform(2, 14) * _sample_field(size, 3, rng)
        amplitude, offsets = rng.uniform(0.02, 0.09), rng.uniform(0, 2) * np.arange(3, dtype=np.float32)
        shading = shading + amplitude * np.sin(phase + offsets)
    if rng.random() < 0.3:  # rolling-shutter banding
        row_phase = np.linspace(0, rng.uniform(10, 80), size, dtype=np.float32)[:, None, None]
        shading = shading + rng.uniform(0.02, 0.08) * np.sin(row_phase + rng.uniform(0, 7))
    return _apply_shading(clip, shading, _sample_glare(size, rng) if rng.random() < 0.6 else 0)


def _apply_webcam_response(clip: Clip, rng: Rng) -> Clip:
    """A webcam exposes for the room, so a backlit display is too bright, too blue and too contrasty."""
    blue_tint = rng.normal(0.07, 0.07)
    gain = rng.uniform(0.95, 1.55) * np.exp([-blue_tint, rng.normal(0, 0.03), blue_tint])
    gamma = rng.uniform(0.9, 1.5)
    black = rng.uniform(0, 0.14) * np.exp([-2 * blue_tint, 0, 2 * blue_tint])
    clip = scale_saturation(clip, rng.uniform(0.8, 1.45))
    return apply_tone_curve(clip, lambda level: black + gain * level**gamma)


def _apply_phone_response(clip: Clip, rng: Rng) -> Clip:
    """A phone exposes for the display: it lifts blacks and midtones, and compresses highlights.

    The ranges cover the quantiles of real replays against those of the videos that they show.
    """
    black = rng.uniform(0.02, 0.17) * np.exp(rng.normal(0, 0.15, 3))
    white = rng.uniform(0.88, 1) * np.exp(rng.normal(0, 0.025, 3))
    shoulder = rng.uniform(1.15, 2) * np.exp(rng.normal(0, 0.06, 3))
    clip = scale_saturation(clip, rng.uniform(0.85, 1.35))
    return apply_tone_curve(clip, lambda level: black + (white - black) * (1 - (1 - level) ** shoulder))


def _simulate_print(clip: Clip, degradation: float, rng: Rng) -> Clip:
    """Apply a print's reduced dynamic range, paper tint, ink spread, halftone, streaks and gloss."""
    size = clip.frames.shape[1]
    black, gamma = degradation * rng.uniform(0.1, 0.28) + rng.normal(0, 0.02, 3), np.exp(rng.normal(0, 0.25))
    white = (1 - degradation * rng.uniform(0, 0.38)) * np.exp(rng.normal(0, 0.06, 3))
    saturation = 1 + degradation * rng.uniform(-0.7, 0.3)
    clip = scale_saturation(clip, saturation if rng.random() > 0.08 else 0)
    clip = apply_tone_curve(clip, lambda level: black + (white - black) * level**gamma)
    sigma = rng.uniform(0.4, 1.3) * size / 224
    clip = map_frames(clip, lambda frame: cv2.GaussianBlur(frame, (0, 0), sigma))
    shading = 1 + rng.uniform(0.03, 0.14) * _sample_field(size, 3, rng)
    shading += rng.uniform(0, 0.025) * _sample_field(size, size // 2, rng)
    if rng.random() < 0.3 * degradation:  # halftone
        frequency = size * rng.uniform(0.7, 1.4)
        dots = np.sin(_sample_ramp(size, rng) * frequency) * np.sin(_sample_ramp(size, rng) * frequency)
        shading += rng.uniform(0.02, 0.1) * dots
    if rng.random() < 0.3 * degradation:  # print-head streaks
        shading += rng.uniform(0.005, 0.025) * rng.standard_normal((size, 1, 1), np.float32)
    return _apply_shading(clip, shading, _sample_glare(size, rng) if rng.random() < 0.45 else 0)


def _render_border(points: np.ndarray, size: int, medium: Medium, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Render a bezel or margin, with fingers, around the face's `points` (N, 2), in pixels.

    Returns:
        The border as an RGBA layer (S, S, 4), and the alpha (S, S) of the whole medium. Both are uint8.
    """
    low, high = points.min(axis=0), points.max(axis=0)
    face_size = (high - low).max()
    margins = face_size * rng.uniform([[0.08, 0.4], [0.08, 0.12]], [[0.7, 1.2], [0.7, 1.2]])
    (left, top), (right, bottom) = np.array([low - margins[0], high + margins[1]]).astype(int).tolist()
    if medium == "print":
        width, brightness = rng.uniform(0.02, 0.3) * (rng.random() < 0.4), rng.uniform(160, 250)
    else:
        width, brightness = rng.uniform(0.03, 0.16), rng.uniform(5, 45) if rng.random() < 0.9 else 215
    width = round(width * face_size)

    border = np.zeros((size, size, 4), np.uint8)
    colour = (*(brightness + rng.normal(0, 4, 3)).tolist(), 255)
    cv2.rectangle(border, (left - width, top - width), (right + width, bottom + width), colour, cv2.FILLED)
    alpha = border[..., 3].copy()
    cv2.rectangle(border, (left, top), (right, bottom), (*colour[:3], 0), cv2.FILLED)
    if rng.random() < 0.5:
        skin_colour = (*(rng.uniform(70, 215) * np.array([1, 0.74, 0.62])).tolist(), 255)
        x, direction = ((left - width, -1), (right + width, 1))[rng.integers(2)]
        thickness, first_y = max(1, round(face_size * rng.uniform(0.12, 0.3))), rng.uniform(low[1], high[1])
        for finger in range(rng.integers(1, 5)):
            y = round(first_y + 1.15 * finger * thickness)
            cv2.line(border, (x, y), (x + 2 * direction * thickness, y + thickness), skin_colour, thickness)
    sigma = rng.uniform(0.5, 1.5)
    return cv2.GaussianBlur(border, (0, 0), sigma), cv2.GaussianBlur(alpha | border[..., 3], (0, 0), sigma)


def _sample_poses(frame_count: int, rng: Rng) -> np.ndarray:
    """Sample the homographies (T, 3, 3), in landmark coordinates, of a tilted and drifting plane."""
    standard_deviations = np.array([0.07, 0.02, 0.02, 0.02, 0.04, 0.04])
    drift = rng.normal(0, 1, (frame_count, 6)).cumsum(axis=0) * rng.uniform(0.1, 0.5)
    poses = (rng.normal(0, 1, 6) + drift - drift.mean(axis=0)) * standard_deviations
    matrices = []
    for roll, zoom, x, y, tilt_x, tilt_y in poses:
        cos, sin = (1.04 + zoom) * np.cos(roll), (1.04 + zoom) * np.sin(roll)
        matrices.append([[cos, -sin, x], [sin, cos, y], [tilt_x, tilt_y, 1]])
    return np.array(matrices)


def _sample_glare(size: int, rng: Rng) -> np.ndarray:
    """Sample a reflection (S, S, 3): a uniform offset, and a lamp's halo or a bright object's edge."""
    tint = np.exp(rng.normal(0, 0.12, 3)).astype(np.float32)
    if rng.random() < 0.35:
        x, y = np.linspace(-1, 1, size, dtype=np.float32) - rng.uniform(-0.9, 0.9, (2, 1)).astype(np.float32)
        distance = np.hypot(x[None, :, None], y[:, None, None]) / rng.uniform(0.08, 0.7)
        return tint * (rng.uniform(0, 15) + rng.uniform(25, 110) / (1 + distance**2))
    distance = _sample_ramp(size, rng) + 0.3 * _sample_field(size, 3, rng) - rng.uniform(0, 0.8)
    edge = np.tanh(distance * rng.uniform(2, 25))
    return tint * (rng.uniform(0, 15) + rng.uniform(4, 35) * (1 + edge))


def _sample_ramp(size: int, rng: Rng) -> np.ndarray:
    """Sample a linear gradient (S, S, 1) from about -1 to 1 in a random direction."""
    angle, axis = rng.uniform(0, 2 * np.pi), np.linspace(-1, 1, size, dtype=np.float32)
    return float(np.cos(angle)) * axis[:, None, None] + float(np.sin(angle)) * axis[None, :, None]


def _sample_field(size: int, grid_size: int, rng: Rng) -> np.ndarray:
    """Sample smooth noise, (S, S, 1)."""
    return sample_smooth_noise((size, size), (grid_size, grid_size), rng)[..., None]


def _apply_shading(clip: Clip, shading: np.ndarray, glare: np.ndarray | float) -> Clip:
    return replace(clip, frames=(clip.frames * shading + glare).clip(0, 255).astype(np.uint8))
