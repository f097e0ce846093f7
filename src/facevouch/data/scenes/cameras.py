"""Cameras that degrade a whole frame: monochrome, vignetted, underexposed, wide-angle or anamorphic."""

from dataclasses import replace

import cv2
import numpy as np

from facevouch.data.scenes.scene import Rng, Scene
from facevouch.faces.face import Face


def simulate_unusual_camera(scene: Scene, rng: Rng) -> Scene:
    """Return `scene` as one kind of camera, sampled from `rng`, would record it."""
    match rng.choice(
        ["grey", "night_vision", "dim", "wide_angle", "anamorphic"], p=[0.2, 0.25, 0.25, 0.22, 0.08]
    ):
        case "grey":
            return _convert_to_grey(scene)
        case "night_vision":
            return _add_vignette(_convert_to_grey(scene) if rng.random() < 0.8 else scene, rng)
        case "dim":
            return _underexpose(scene, rng)
        case "wide_angle":
            return _add_barrel_distortion(scene, rng)
    return _stretch_scene(scene, rng)


def _convert_to_grey(scene: Scene) -> Scene:
    return replace(scene, image=np.dstack([cv2.cvtColor(scene.image, cv2.COLOR_RGB2GRAY)] * 3))


def _compute_offsets(scene: Scene) -> tuple[np.ndarray, float]:
    """Return each pixel's offset (H, W, 2) from the centre in half diagonals, and that unit in pixels."""
    unit = float(np.hypot(*scene.size)) / 2
    axes = ((np.arange(side, dtype=np.float32) - side / 2) / unit for side in scene.size)
    return np.dstack(np.meshgrid(*axes)), unit


def _add_vignette(scene: Scene, rng: Rng) -> Scene:
    """Darken towards the corners by the cosine-fourth law."""
    radius = np.linalg.norm(_compute_offsets(scene)[0], axis=2, keepdims=True)
    gain = np.cos(rng.uniform(0.5, 1.15) * radius) ** 4
    return replace(scene, image=(scene.image * gain).astype(np.uint8))


def _underexpose(scene: Scene, rng: Rng) -> Scene:
    noise = rng.uniform(1, 5) * rng.standard_normal((*scene.image.shape[:2], rng.choice([1, 3])), np.float32)
    image = scene.image * np.float32(rng.uniform(0.25, 0.6)) + noise
    return replace(scene, image=image.clip(0, 255).astype(np.uint8))


def _add_barrel_distortion(scene: Scene, rng: Rng) -> Scene:
    """Compress the periphery, which leaves a black rim, and mask the corners as a fisheye lens may."""
    (offsets, unit), strength = _compute_offsets(scene), rng.uniform(0.15, 0.8)
    centre = np.array(scene.size, np.float32) / 2
    squared_radius = np.square(offsets).sum(axis=2, keepdims=True)
    source = (offsets * (1 + strength * squared_radius) * unit + centre).astype(np.float32)
    image = cv2.remap(scene.image, source[..., 0], source[..., 1], cv2.INTER_LINEAR)
    if rng.random() < 0.3:
        image = image * (squared_radius < rng.uniform(0.4, 0.8))
    targets = points = (scene.face.landmarks[:, :2] - centre) / unit
    for _ in range(5):  # inverts the distortion by fixed-point iteration
        points = targets / (1 + strength * np.square(points).sum(axis=1, keepdims=True))
    landmarks = np.column_stack([points * unit + centre, scene.face.landmarks[:, 2]])
    return Scene(np.asarray(image, np.uint8), Face(landmarks.astype(np.float32)))


def _stretch_scene(scene: Scene, rng: Rng) -> Scene:
    """Scale the width alone, as a wrong pixel aspect ratio does."""
    width, height = scene.size
    stretched_width = max(1, round(width * np.exp(rng.uniform(-0.45, 0.45))))
    image = np.asarray(cv2.resize(scene.image, (stretched_width, height)), np.uint8)
    return Scene(image, scene.face.warp(np.array([[stretched_width / width, 0, 0], [0, 1, 0]])))
