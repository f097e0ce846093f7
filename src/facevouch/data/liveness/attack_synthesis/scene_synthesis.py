"""One uncropped frame for each class: an augmented live scene, or an attack synthesised from live scenes."""

from collections.abc import Callable

import cv2
import numpy as np

from facevouch.data.liveness.attack_synthesis.paper_masks import synthesise_held_mask, synthesise_worn_mask
from facevouch.data.liveness.attack_synthesis.recapture import BACKGROUND_PROBABILITY, Medium, recapture_clip
from facevouch.data.scenes import occluders
from facevouch.data.scenes.scene import Rng, Scene, extract_background
from facevouch.faces.face import Face, Image
from facevouch.liveness.clips import Clip

SceneSource = Callable[[], Scene]  # returns a live scene on each call

_OCCLUDERS = (
    (0.08, occluders.add_hood),
    (0.07, occluders.add_cap),
    (0.12, occluders.add_medical_mask),
    (0.12, occluders.add_glasses),
)
_BACKGROUND_SIZES = ((216, 384), (288, 384), (288, 384), (448, 336))  # (W, H)


def augment_live_scene(scene: Scene, backgrounds: SceneSource, rng: Rng) -> Scene:
    """Add to `scene` the features that could be misclassified as a paper mask.

    `rng` samples the occluders, and whether a scene from `backgrounds` replaces the background.
    """
    scene = _add_occluders(_vary_background(scene, backgrounds, rng), rng)
    return occluders.add_hand_near_face(scene, rng) if rng.random() < 0.18 else scene


def synthesise_paper_mask_attack(
    scene: Scene, targets: SceneSource, backgrounds: SceneSource, rng: Rng
) -> Scene:
    """Synthesise a paper mask attack.

    Args:
        scene: The person who wears or holds the mask.
        targets: Supplies the printed face. With probability 0.25 the face in `scene` is printed instead.
        backgrounds: Supplies scenes to extract a background from.
        rng: Samples the mask and the occluders.
    """
    target = scene if rng.random() < 0.25 else targets()
    if rng.random() < 0.4:
        size = _BACKGROUND_SIZES[rng.integers(len(_BACKGROUND_SIZES))]
        attack = synthesise_held_mask(extract_background(backgrounds(), size, rng), scene, target, rng)
        return occluders.add_glasses(attack, rng) if rng.random() < 0.12 else attack
    return _add_occluders(synthesise_worn_mask(_vary_background(scene, backgrounds, rng), target, rng), rng)


def synthesise_recapture_attack(
    scene: Scene, medium: Medium, backgrounds: SceneSource, rng: Rng, *, may_show_edges: bool
) -> Scene:
    """Synthesise a print or screen attack.

    Args:
        scene: The live scene to reproduce.
        medium: What it is reproduced on.
        backgrounds: Supplies scenes to extract a background from.
        rng: Samples the occluders and the medium's properties.
        may_show_edges: If False, the medium always fills the frame.
    """
    scene = _add_occluders(scene, rng)
    (width, height), side = scene.size, max(scene.size)
    left, top = (side - width) // 2, (side - height) // 2
    padding = (top, side - height - top, left, side - width - left)
    square = np.asarray(cv2.copyMakeBorder(scene.image, *padding, cv2.BORDER_REFLECT), np.uint8)
    to_clip = np.array([[2, 0, 2 * left - side], [0, 2, 2 * top - side]]) / side
    background: Image | None = None
    if may_show_edges and rng.random() < BACKGROUND_PROBABILITY:
        background = extract_background(backgrounds(), (side, side), rng)
    clip = Clip(square[None], scene.face.warp(to_clip).landmarks[None])
    attack = recapture_clip(clip, medium, background, rng)
    face = Face(attack.landmarks[0]).warp(np.asarray(cv2.invertAffineTransform(to_clip)))
    return Scene(attack.frames[0, top : top + height, left : left + width], face)


def _vary_background(scene: Scene, backgrounds: SceneSource, rng: Rng) -> Scene:
    if rng.random() < 0.4:
        return occluders.replace_background(scene, extract_background(backgrounds(), scene.size, rng), rng)
    return scene


def _add_occluders(scene: Scene, rng: Rng) -> Scene:
    for probability, add_occluder in _OCCLUDERS:
        if rng.random() < probability:
            scene = add_occluder(scene, rng)
    return scene
