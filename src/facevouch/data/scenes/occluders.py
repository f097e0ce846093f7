"""Synthetic occluders and backgrounds. Live samples and attacks both get them, so none predicts the label."""

from dataclasses import replace

import cv2
import numpy as np

from facevouch.data.masks import apply_mask, sample_mask_style
from facevouch.data.scenes.scene import (
    Rng,
    Scene,
    create_ellipse,
    rasterise_polygon,
    sample_smooth_noise,
    segment_people,
)
from facevouch.faces.face import Image
from facevouch.faces.topology import LEFT_EYE, RIGHT_EYE

_FABRIC_COLOURS = ((25, 25, 28), (25, 25, 28), (150, 150, 152), (30, 40, 75), (25, 60, 45), (215, 212, 205))


def add_medical_mask(scene: Scene, rng: Rng) -> Scene:
    """Return `scene` with a mask whose style is sampled from `rng`."""
    image = apply_mask(np.ascontiguousarray(scene.image), scene.face.landmarks, sample_mask_style(rng))
    return replace(scene, image=image)


def add_glasses(scene: Scene, rng: Rng, *, concealing: bool = False) -> Scene:
    """Return `scene` with glasses sampled from `rng`. If `concealing`, lenses are dark or frames thick."""
    is_dark = concealing and rng.random() < 0.6
    face = scene.face
    eyes = np.stack([face.landmarks[eye, :2].mean(axis=0) for eye in (LEFT_EYE, RIGHT_EYE)])
    radius = np.hypot(*eyes[1] - eyes[0]) / face.size * rng.uniform(0.38, 0.52 if concealing else 0.46)
    outline = create_ellipse(0, 0.01, radius, radius * rng.uniform(0.55, 0.95), rng.uniform(2, 4))
    lens = scene.to_pixels(outline) - face.centre
    lens_opacity = np.maximum(*(rasterise_polygon(eye + lens, scene.size) for eye in eyes))
    reflection = rng.uniform(0, 50) * sample_smooth_noise(scene.size, (20, 20), rng).clip(0)[..., None]
    transmittance = 0.5 * rng.random() ** 2 if is_dark else rng.uniform(0.75, 1)
    scene = scene.overlay_object(scene.image * transmittance + reflection, lens_opacity, 0, rng)
    rims = [np.vstack([eye + lens, eye + lens[:1]]) for eye in eyes]
    right, left = lens[0], lens[len(lens) // 2]
    bridge = (eyes[0] + right, eyes[1] + left)
    arms = [(eyes[0] + left, face.landmarks[0, :2]), (eyes[1] + right, face.landmarks[16, :2])]
    alpha = np.zeros(scene.size[::-1], np.uint8)
    lines = [np.round(16 * np.array(line)).astype(np.int32) for line in (*rims, bridge, *arms)]
    width = rng.uniform(0.03, 0.08) if concealing and not is_dark else rng.uniform(0.005, 0.03)
    cv2.polylines(alpha, lines, False, 255, max(1, round(face.size * width)), cv2.LINE_AA, 4)
    colour = rng.uniform(10, 200, 3) if rng.random() < 0.3 else np.full(3, rng.uniform(10, 90))
    return scene.overlay_object(colour, alpha.astype(np.float32) / 255 * np.float32(0.9), 0.3, rng)


def add_hood(scene: Scene, rng: Rng) -> Scene:
    """Return `scene` with a hood and shoulders sampled from `rng`."""
    head = scene.rasterise_outline(create_ellipse(0, -0.1, rng.uniform(0.68, 0.9), rng.uniform(0.85, 1.05)))
    shoulders = scene.rasterise_outline(create_ellipse(0, 1.9, rng.uniform(1.2, 1.7), 1.35, 2.6))
    opening = create_ellipse(0, -0.1, rng.uniform(0.48, 0.6), rng.uniform(0.68, 0.82))
    return _overlay_fabric(scene, np.maximum(head, shoulders) * (1 - scene.rasterise_outline(opening)), rng)


def add_cap(scene: Scene, rng: Rng) -> Scene:
    """Return `scene` with a peaked cap sampled from `rng`."""
    brim_y = rng.uniform(-0.62, -0.45)
    crown = create_ellipse(0, brim_y, rng.uniform(0.54, 0.62), rng.uniform(0.5, 0.65))
    peak = create_ellipse(rng.normal(0, 0.04), brim_y, 0.6, rng.uniform(0.03, 0.13))
    crown_opacity = scene.rasterise_outline(np.minimum(crown, [np.inf, brim_y]))
    return _overlay_fabric(scene, np.maximum(crown_opacity, scene.rasterise_outline(peak)), rng)


def add_hand(scene: Scene, fingertips: np.ndarray, skin_colour: np.ndarray, rng: Rng) -> Scene:
    """Return `scene` with a hand and a forearm that enter from below.

    Args:
        scene: The scene to occlude.
        fingertips: Their position (2,), in pixels.
        skin_colour: RGB (3,), from 0 to 255.
        rng: Samples the hand's size, pose and shading.
    """
    size = scene.face.size * rng.uniform(0.85, 1.3)
    angle = np.pi / 2 - np.sign(fingertips[0] - scene.face.centre[0]) * rng.uniform(-0.2, 1.1)
    axis = np.array([np.cos(angle), np.sin(angle)])  # towards the elbow
    normal = np.array([axis[1], -axis[0]]) * rng.choice([-1, 1])
    palm = fingertips + 0.55 * size * axis
    # Each bone is (start, end, width): the forearm, the palm, then two for each finger.
    bones = [(palm + 0.3 * size * axis, palm + 3 * size * axis, 0.36), (palm, palm + 0.2 * size * axis, 0.48)]
    for finger in range(rng.integers(1, 5)):
        splay = 0.03 * (finger - 1.5)
        knuckle = palm + size * (0.12 * (finger - 1.5) * normal - 0.1 * axis)
        joint = knuckle + size * (rng.normal(splay, 0.02) * normal - rng.uniform(0.18, 0.27) * axis)
        tip = joint + size * (rng.normal(splay, 0.04) * normal - rng.uniform(0.1, 0.25) * axis)
        bones += [(knuckle, joint, 0.125), (joint, tip, 0.11)]
    alpha, highlights, nails = np.zeros((3, *scene.size[::-1]), np.uint8)
    for index, (start, end, width) in enumerate(bones):
        endpoints, thickness = (tuple(map(int, start)), tuple(map(int, end))), max(1, round(width * size))
        cv2.line(alpha, *endpoints, 255, thickness, cv2.LINE_AA)
        if index >= 2:
            cv2.line(highlights, *endpoints, 255, max(1, thickness * 2 // 3))
        if index > 2 and index % 2:
            cv2.circle(nails, endpoints[1], max(1, thickness // 3), 255, cv2.FILLED, cv2.LINE_AA)
    opacity = alpha.astype(np.float32) / 255
    shading = _shade_edges(opacity, 0.08 * size, rng) * (0.92 + 0.12 / 255 * cv2.blur(highlights, (3, 3)))
    shading *= 1 + 0.05 * sample_smooth_noise(scene.size, (30, 30), rng)
    colours = skin_colour * np.exp(rng.normal(-0.03, 0.1) + rng.normal(0, 0.03, 3)) * shading[..., None]
    colours += nails[..., None] * rng.uniform(0, 0.15)
    return scene.overlay_object(colours, opacity, rng.uniform(0.1, 0.5), rng)


def add_hand_near_face(scene: Scene, rng: Rng) -> Scene:
    """Return `scene` with a hand near the chin, at a position sampled from `rng`."""
    fingertips = scene.to_pixels([rng.uniform(-0.6, 0.6), rng.uniform(0.3, 0.9)])
    return add_hand(scene, fingertips, scene.estimate_skin_colour(), rng)


def replace_background(scene: Scene, background: Image, rng: Rng) -> Scene:
    """Simulate a video call's virtual background, whose edge is as sharp as a paper mask's.

    Args:
        scene: The people to keep.
        background: (H, W, 3), of the scene's size.
        rng: With probability 0.25, selects a blur of the scene instead of `background`.
    """
    if rng.random() < 0.25:
        kernel_size = int(scene.face.size * rng.uniform(0.1, 0.3)) | 1
        background = np.asarray(cv2.blur(scene.image, (kernel_size, kernel_size)))
    opacity = segment_people(scene)
    return Scene(background, scene.face).overlay_object(scene.image, opacity, rng.uniform(0, 0.3), rng)


def _overlay_fabric(scene: Scene, opacity: np.ndarray, rng: Rng) -> Scene:
    colour = rng.uniform(20, 200, 3) if rng.random() < 0.25 else rng.choice(_FABRIC_COLOURS)
    folds = 0.2 * np.abs(sample_smooth_noise(scene.size, (14, 7), rng))
    folds += 0.03 * sample_smooth_noise(scene.size, (90, 90), rng)
    shading = _shade_edges(opacity, 0.1 * scene.face.size, rng) * (0.85 + folds)
    colours = (colour * np.clip(scene.image[::8, ::8].mean() / 130, 0.4, 1.1) + 15) * shading[..., None] - 15
    return scene.overlay_object(colours, opacity, rng.uniform(0.3, 0.8), rng)


def _shade_edges(opacity: np.ndarray, radius: float, rng: Rng) -> np.ndarray:
    """Return the shading (H, W) of an object of `opacity` whose edges are rounded by `radius` pixels."""
    height_map = cv2.GaussianBlur(opacity, (0, 0), max(radius / 2, 0.5))
    slope_y, slope_x = np.gradient(height_map)
    return 0.45 + 0.55 * height_map + radius * (rng.normal(0, 0.25) * slope_x + rng.uniform(0, 0.4) * slope_y)
