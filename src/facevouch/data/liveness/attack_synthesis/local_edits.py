"""Intermittent edits to regions of an image. A model that has not trained on them scores them as blinks."""

import cv2
import numpy as np

from facevouch.data.scenes.scene import Rng, create_ellipse, rasterise_polygon

# Centres and semi-axes, as fractions of a frame that has the face in its central half.
_EYES = (((0.4, 0.35), (0.6, 0.35)), (0.05, 0.025))
_EYE_BAND = (((0.5, 0.35),), (0.2, 0.04))
_MOUTH = (((0.5, 0.6),), (0.08, 0.035))
_JAW = (((0.5, 0.67),), (0.11, 0.08))


def apply_local_edits(frames: np.ndarray, rng: Rng) -> np.ndarray:
    """Fill, dim, blur, shift or stretch 1 to 3 regions, sampled from `rng`, in some `frames` (T, S, S, 3)."""
    edited, (frame_count, size) = frames.astype(np.float32), frames.shape[:2]
    for _ in range(rng.choice([1, 1, 2, 3])):
        opacity = _sample_region(size, rng)
        fills = _sample_fills(frames, opacity, rng)
        # A blink is in one or two frames, so a brief edit must be as common as a lasting one.
        edited_count = rng.integers(1, 3 if rng.random() < 0.4 else frame_count + 1)
        is_edited = rng.permutation(frame_count) < edited_count
        strengths = is_edited * (rng.random(frame_count) ** 0.5 if rng.random() < 0.3 else 1)
        shifts = rng.normal(0, rng.choice([0, 0, 0.01, 0.08]) * size, (frame_count, 2)).astype(int)
        for frame, fill, strength, shift in zip(edited, fills, strengths, shifts.tolist(), strict=True):
            frame += (fill - frame) * strength * np.roll(opacity, shift, (0, 1))[..., None]
    return edited.clip(0, 255).astype(np.uint8)


def paint_eyelids(frames: np.ndarray, rng: Rng) -> np.ndarray:
    """Cover the eyes in some `frames` (T, S, S, 3) with patches of one colour, sampled from `rng`."""
    edited, (frame_count, size) = frames.astype(np.float32), frames.shape[:2]
    opacity = _sample_opacity(_EYE_BAND if rng.random() < 0.2 else _EYES, size, rng)[..., None]
    cheek = frames[0, round(0.47 * size), round(0.42 * size)]
    colour = cheek * (0 if rng.random() < 0.12 else np.exp(rng.normal(0, 0.18)))
    for index in rng.permutation(frame_count)[: rng.integers(1, 6)]:
        edited[index] += (colour - edited[index]) * opacity
    return edited.clip(0, 255).astype(np.uint8)


def move_jaw(frames: np.ndarray, rng: Rng) -> np.ndarray:
    """Shift a cut-out of the mouth or jaw down in `frames` (T, S, S, 3), by distances sampled from `rng`."""
    edited, (frame_count, size) = frames.astype(np.float32), frames.shape[:2]
    centre, radii = (0.5, rng.uniform(0.6, 0.7)), (rng.uniform(0.07, 0.14), rng.uniform(0.04, 0.08))
    opacity = _sample_opacity(((centre,), radii), size, rng)[..., None]
    distances = rng.uniform(0.015, 0.07) * size * np.maximum(rng.uniform(-0.3, 1, frame_count), 0)
    gap_brightness = rng.uniform(0.1, 0.6) if rng.random() < 0.25 else 1
    for frame, rows in zip(edited, distances.round().astype(int), strict=True):
        cut_out = np.roll(frame, rows, 0)
        frame *= 1 - (1 - gap_brightness) * opacity * (rows > 0)
        frame += (cut_out - frame) * np.roll(opacity, rows, 0)
    return edited.clip(0, 255).astype(np.uint8)


def _sample_region(size: int, rng: Rng) -> np.ndarray:
    """Sample the opacity (S, S) of rectangles, ellipses or a caption."""
    random_region = (rng.uniform(0.3, 0.7, (1, 2)), np.exp(rng.uniform(np.log(0.015), np.log(0.25), 2)))
    regions = (_EYES, _EYES, _EYE_BAND, _MOUTH, _MOUTH, _JAW, random_region, random_region)
    return _sample_opacity(regions[rng.integers(len(regions))], size, rng)


def _sample_opacity(region: tuple, size: int, rng: Rng) -> np.ndarray:
    """Sample shapes (S, S) near the centres and semi-axes in `region`."""
    centres, radii = region
    shape = np.array(radii) * rng.uniform(0.6, 1.6, 2) * create_ellipse(0, 0, 1, 1, int(rng.choice([2, 30])))
    outlines = (centre + rng.normal(0, 0.012, 2) + shape for centre in centres)
    opacity = np.max([rasterise_polygon(size * outline, (size, size)) for outline in outlines], axis=0)
    if rng.random() < 0.1:
        caption, origin = np.zeros((size, size), np.uint8), (size // 4, int(size * centres[0][1]))
        cv2.putText(caption, f"{rng.random():.6f}", origin, cv2.FONT_HERSHEY_SIMPLEX, size / 300, 255, 2)
        opacity = caption / np.float32(255)
    return cv2.GaussianBlur(opacity, (0, 0), size * rng.choice([0.002, 0.002, 0.01]))


def _sample_fills(frames: np.ndarray, opacity: np.ndarray, rng: Rng) -> np.ndarray:
    """Sample the content of the region `opacity` (S, S) in each frame, (T, S, S, 3) or (T, 3)."""
    frame_count, size = frames.shape[:2]
    match rng.integers(10):
        case 0:
            return frames * rng.choice([rng.uniform(0.2, 0.7), rng.uniform(1.3, 2)])
        case 1:
            return np.stack([cv2.blur(frame, (size // 12,) * 2) for frame in frames])
        case 2:
            shifts = rng.normal(0, 0.03 * size, (frame_count, 2)).astype(int).tolist()
            return np.stack([np.roll(frame, shifts[index], (0, 1)) for index, frame in enumerate(frames)])
        case 3:
            return frames[:, round(0.47 * size), round(0.42 * size)]  # the colour of a cheek
        case 4:
            return np.tile(rng.uniform(0, 255, 3), (frame_count, 1))
        case 5:
            return frames[:, round(0.47 * size), round(0.42 * size)] * rng.uniform(0.6, 1.2) + rng.normal(
                0, 8, 3
            )
        case 6:  # a jaw that drops, or a brow that is pulled over an eye
            distances = (
                (rng.uniform(0.015, 0.07) * size * rng.uniform(0.4, 1, frame_count)).round().astype(int)
            )
            return np.stack([np.roll(frame, rows, 0) for frame, rows in zip(frames, distances, strict=True)])
        case 7:
            centre = np.average(np.arange(size), weights=opacity.sum(axis=1) + 1e-9)
            rows = centre + (np.arange(size) - centre) * rng.choice(
                [rng.uniform(0.4, 0.7), rng.uniform(1.6, 3)]
            )
            return frames[:, rows.round().astype(int).clip(0, size - 1)]
    return np.full((frame_count, 3), rng.choice([0, 0, 0, 255]))
