"""Paper mask attacks: a printed face, cut out and optionally perforated, curved or layered."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from facevouch.data.scenes.occluders import add_hand
from facevouch.data.scenes.scene import (
    Rng,
    Scene,
    create_ellipse,
    rasterise_polygon,
    sample_smooth_noise,
    segment_people,
)
from facevouch.faces.face import Face, Image
from facevouch.faces.topology import JAW, LEFT_EYE, NOSE_TIP, OUTER_LIPS, RIGHT_EYE

_EXTENTS = ("face", "head", "neck", "bust")  # how much of the person is cut out
_WORN_PROBABILITIES, _HELD_PROBABILITIES = (0.25, 0.25, 0.3, 0.2), (0.08, 0.12, 0.35, 0.45)  # by extent


class _PaperMask(NamedTuple):
    colours: np.ndarray  # (H, W, 3) float32
    opacity: np.ndarray  # (H, W)
    holes: np.ndarray  # (H, W)
    face: Face


def synthesise_worn_mask(wearer: Scene, target: Scene, rng: Rng) -> Scene:
    """Render a print of the face in `target` over the face in `wearer`. `rng` samples its cut and pose."""
    has_holes = rng.random() < 0.45
    mask = _print_mask(target, rng.choice(_EXTENTS, p=_WORN_PROBABILITIES), has_holes, wearer, rng)
    size = wearer.face.size * rng.uniform(1, 1.15 if has_holes else 1.35)
    eyes = wearer.face.five_points[:2].mean(axis=0) + size * rng.normal(0, 0.012 if has_holes else 0.05, 2)
    roll = wearer.face.roll + rng.normal(0, 0.05)
    mask = _project_mask(mask, eyes, size, roll, rng.random() < 0.4, wearer.size, rng)
    shaded = wearer.image * (1 - rng.uniform(0.2, 0.85) * mask.holes)[..., None]
    scene = Scene(shaded.astype(np.uint8), mask.face)
    scene = scene.overlay_object(mask.colours, mask.opacity * (1 - mask.holes), rng.uniform(0.1, 0.6), rng)
    if rng.random() < 0.25:
        return add_hand(scene, _sample_grip(mask, rng), wearer.estimate_skin_colour(), rng)
    return scene


def synthesise_held_mask(background: Image, holder: Scene, target: Scene, rng: Rng) -> Scene:
    """Render a hand-held print of a face, with no person behind it.

    Args:
        background: (H, W, 3), which sets the result's size.
        holder: Supplies the hand's skin colour.
        target: The face to print.
        rng: Samples the print's cut and pose, and the hand.
    """
    mask = _print_mask(target, rng.choice(_EXTENTS, p=_HELD_PROBABILITIES), rng.random() < 0.08, target, rng)
    height, width = background.shape[:2]
    size = min(height * rng.uniform(0.2, 0.44), 0.68 * width)
    eyes = np.array([width * rng.normal(0.5, 0.05), height * rng.uniform(0.33, 0.5)])
    mask = _project_mask(mask, eyes, size, rng.normal(0, 0.06), rng.random() < 0.45, (width, height), rng)
    scene, grip, hand_variate = Scene(background, mask.face), _sample_grip(mask, rng), rng.random()
    if hand_variate < 0.4:  # behind the mask
        scene = add_hand(scene, grip - [0, 0.5 * size], holder.estimate_skin_colour(), rng)
    scene = scene.overlay_object(mask.colours, mask.opacity * (1 - mask.holes), rng.uniform(0, 0.4), rng)
    return add_hand(scene, grip, holder.estimate_skin_colour(), rng) if 0.3 < hand_variate < 0.85 else scene


def _print_mask(target: Scene, extent: str, has_holes: bool, tone_reference: Scene, rng: Rng) -> _PaperMask:
    opacity = _sample_outline(target, extent, rng)
    colours: np.ndarray = target.image.astype(np.float32)
    # Attackers often match the wearer's skin tone, so a tone difference must not be the only cue.
    tone_ratio = (tone_reference.estimate_skin_colour() + 10) / (target.estimate_skin_colour() + 10)
    colours *= (tone_ratio ** rng.uniform(0, 1)).clip(0.5, 2)
    degradation = rng.uniform(0, 1)  # 0 is a photo lab, 1 an office printer
    grey = colours.mean(axis=2, keepdims=True)
    colours = grey + (colours - grey) * (1 + degradation * rng.uniform(-0.4, 0.4))
    black = degradation * rng.uniform(0, 55)
    white = 255 * (1 - degradation * rng.uniform(0, 0.2)) * np.exp(rng.normal(0, 0.04, 3))
    gamma = np.exp(degradation * rng.normal(0, 0.2))
    colours = black + (white - black) * (colours.clip(0, 255) / 255) ** gamma
    if rng.random() < 0.35:  # gloss
        colours += rng.uniform(10, 45) * sample_smooth_noise(target.size, (6, 3), rng).clip(0)[..., None]
    if rng.random() < 0.25:  # unprinted paper along the cut
        border = opacity - cv2.erode(opacity, np.ones((int(rng.integers(2, 4)),) * 2, np.uint8))
        colours += (white - colours) * border[..., None] * rng.uniform(0.3, 0.9)
    if rng.random() < 0.12:
        colours = _add_raised_layer(replace(target, image=colours.clip(0, 255).astype(np.uint8)), rng).image
    holes = _sample_holes(target, rng) if has_holes else np.zeros_like(opacity)
    return _PaperMask(colours.astype(np.float32), opacity, holes, target.face)


def _sample_outline(target: Scene, extent: str, rng: Rng) -> np.ndarray:
    """Sample the opacity (H, W) of the part of `target` that is cut out."""
    face = target.face
    jaw = face.centre + (face.landmarks[JAW, :2] - face.centre) * rng.uniform(1, 1.08)
    forehead = target.to_pixels(create_ellipse(0, -0.3, rng.uniform(0.44, 0.52), rng.uniform(0.45, 0.7)))
    hull = cv2.convexHull(np.vstack([jaw, forehead]).astype(np.float32))[:, 0]
    opacity = rasterise_polygon(hull, target.size)
    if extent == "face":
        return opacity
    region = target.rasterise_outline(create_ellipse(0, -0.4, rng.uniform(0.6, 0.85), 0.85))
    if extent != "head":
        half_width = rng.uniform(0.28, 0.45) if extent == "neck" else rng.uniform(0.55, 1.1)
        bottom, slant = rng.uniform(0.65, 1.15), rng.normal(0, 0.06)
        right, left = half_width * rng.uniform(0.85, 1.2), -half_width * rng.uniform(0.85, 1.2)
        torso = [(-half_width, 0), (half_width, 0), (right, bottom + slant), (left, bottom - slant)]
        region = np.maximum(region, target.rasterise_outline(torso))
    person = cv2.blur(segment_people(target), (int(face.size * 0.08) | 1,) * 2)
    return np.maximum(opacity, region * ((person - 0.5) * face.size * 0.06 + 0.5).clip(0, 1))


def _sample_holes(target: Scene, rng: Rng) -> np.ndarray:
    face, radius = target.face, rng.uniform(0.05, 0.13)
    ellipse = create_ellipse(0, 0, radius, radius * rng.uniform(0.4, 0.75), rng.uniform(1.5, 3))
    eye_hole = target.to_pixels(ellipse) - face.centre
    outlines = [face.landmarks[eye, :2].mean(axis=0) + eye_hole for eye in (LEFT_EYE, RIGHT_EYE)]
    if rng.random() < 0.3:
        lips = face.landmarks[OUTER_LIPS, :2]
        outlines.append(lips.mean(axis=0) + (lips - lips.mean(axis=0)) * rng.uniform(1, 1.4))
    return np.max([rasterise_polygon(outline, target.size) for outline in outlines], axis=0)


def _add_raised_layer(target: Scene, rng: Rng) -> Scene:
    """Overlay a second print of the nose or the centre of the face."""
    x, y = (target.face.landmarks[NOSE_TIP, :2] - target.face.centre) / target.face.size
    radius = rng.uniform(0.14, 0.38)
    opacity = target.rasterise_outline(create_ellipse(x, y - 0.05, radius, 1.2 * radius))
    colours = np.roll(target.image, rng.integers(-2, 3, 2).tolist(), (0, 1)) * rng.uniform(1, 1.12)
    return target.overlay_object(colours, opacity, rng.uniform(0.3, 0.6), rng)


def _project_mask(
    mask: _PaperMask,
    eyes: np.ndarray,
    size: float,
    roll: float,
    is_curved: bool,
    view: tuple[int, int],
    rng: Rng,
) -> _PaperMask:
    """Project `mask` into a `view` (W, H), with its eye midpoint at `eyes` and a face of `size` pixels."""
    face, scale = mask.face, size / mask.face.size
    mask_eyes = face.five_points[:2].mean(axis=0)
    curvature = rng.uniform(0.6, 1.9) / size if is_curved else 1e-3 / size  # radians per pixel
    x_scale = rng.uniform(0.88, 1)

    grid = _rotate_points(np.dstack(np.meshgrid(*map(np.arange, view))) - eyes, -roll)
    sine = grid[..., 0] * curvature / x_scale
    angle = np.arcsin(sine.clip(-1, 1))
    unrolled = np.dstack([angle / curvature, grid[..., 1]]) / scale
    source = (_rotate_points(unrolled, face.roll) + mask_eyes).astype(np.float32)
    colours = cv2.GaussianBlur(mask.colours, (0, 0), 0.4 / scale) if scale < 0.8 else mask.colours
    colours, opacity, holes = (
        cv2.remap(layer, source[..., 0], source[..., 1], cv2.INTER_LINEAR)
        for layer in (colours, mask.opacity, mask.holes)
    )
    shading = 1 + rng.normal(0, 0.15) * angle - rng.uniform(0, 0.25) * angle**2
    shading += 0.04 * sample_smooth_noise(view, (3, 3), rng)
    opacity = cv2.GaussianBlur(opacity * (np.abs(sine) < 1), (0, 0), rng.uniform(0.3, 0.8))

    points = _rotate_points(face.landmarks[:, :2] - mask_eyes, -face.roll) * scale
    points[:, 0] = x_scale * np.sin((points[:, 0] * curvature).clip(-np.pi / 2, np.pi / 2)) / curvature
    landmarks = np.column_stack([_rotate_points(points, roll) + eyes, scale * face.landmarks[:, 2]])
    return _PaperMask(colours * shading[..., None], opacity, holes, Face(landmarks.astype(np.float32)))


def _rotate_points(points: np.ndarray, angle: float) -> np.ndarray:
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _sample_grip(mask: _PaperMask, rng: Rng) -> np.ndarray:
    """Sample a point (2,), in pixels, near the lower edge of `mask`."""
    rows, columns = np.nonzero(mask.opacity > 0.5)
    if not len(rows):
        return mask.face.centre
    index = rng.choice(np.flatnonzero(rows >= rows.max() - 0.25 * mask.face.size))
    return np.array([columns[index], rows[index]], float)
