"""Random occlusions and degradations of one training face."""

from typing import Annotated, NamedTuple

import cv2
import numpy as np
from pydantic import Field

from facevouch.base_config import BaseConfig
from facevouch.data.masks import composite_layer, lower_mask, render_mask_layer, sample_mask_style
from facevouch.data.recognition.degradation import degrade_crop, simulate_id_card, synthesise_non_face
from facevouch.data.scenes import occluders
from facevouch.data.scenes.scene import Rng, Scene, rasterise_polygon, sample_smooth_noise
from facevouch.faces.face import Face, Image
from facevouch.faces.topology import CHIN, NOSE_TIP
from facevouch.reasons import Reason

Probability = Annotated[float, Field(ge=0, le=1)]

_BELOW_NOSE = 33
_LIPS = slice(48, 60)


class OcclusionProbabilities(BaseConfig):
    """The probability of each occlusion and degradation."""

    mask_probability: Probability = 0.5  # the paper's MA
    lowered_mask: Probability = 0  # on a face that is not masked
    beard: Probability = 0  # likewise
    glasses: Probability = 0
    concealing_glasses: Probability = 0
    cap: Probability = 0
    hand: Probability = 0
    card: Probability = 0  # a bare face is printed as on an identity card
    damage: Probability = 0
    no_face: Probability = 0  # the sample shows no face


class Occlusion(NamedTuple):
    overlay: np.ndarray  # (S, S, 4) uint8: a mask or a beard, with its opacity in the last channel
    masked: bool  # whether a mask covers the mouth
    image: Image | None  # the finished image; None if only the overlay changes the crop
    defect: Reason | None = None


def sample_occlusion(
    crop: Image, landmarks: np.ndarray, probabilities: OcclusionProbabilities, rng: Rng
) -> Occlusion:
    """Occlude and degrade `crop` (S, S, 3), whose `landmarks` are (68, 2), by `probabilities` and `rng`."""
    masked = rng.random() < probabilities.mask_probability
    overlay = np.zeros((*crop.shape[:2], 4), np.uint8)
    if rng.random() < probabilities.no_face:
        return Occlusion(overlay, False, synthesise_non_face(crop, rng), Reason.NO_FACE)
    if masked:
        overlay = render_mask_layer(crop, landmarks, sample_mask_style(rng))
    elif rng.random() < probabilities.lowered_mask:
        overlay = render_mask_layer(crop, landmarks, lower_mask(sample_mask_style(rng), rng))
    elif rng.random() < probabilities.beard:
        overlay = _render_beard(len(crop), landmarks, rng)

    composite = composite_layer(crop, overlay)
    scene, defect = Scene(composite, Face(np.pad(landmarks, ((0, 0), (0, 1))))), None
    if rng.random() < probabilities.concealing_glasses:
        scene, defect = occluders.add_glasses(scene, rng, concealing=True), Reason.FACE_COVERED
    elif rng.random() < probabilities.glasses:
        scene = occluders.add_glasses(scene, rng)
    if rng.random() < probabilities.cap:
        scene = occluders.add_cap(scene, rng)
    if rng.random() < probabilities.hand:
        scene = occluders.add_hand_near_face(scene, rng)
    image = scene.image
    if not masked and rng.random() < probabilities.card:
        image = simulate_id_card(image, rng)
    elif rng.random() < probabilities.damage:
        image, defect = degrade_crop(image, rng)
    return Occlusion(overlay, masked, None if image is composite else image, defect)


def _render_beard(side: int, landmarks: np.ndarray, rng: Rng) -> np.ndarray:
    """Return a full beard as an RGBA overlay (side, side, 4) uint8."""
    size, first = (side, side), int(rng.integers(1, 4))
    jaw = landmarks[first : 17 - first]
    sag = np.sin(np.linspace(0, np.pi, len(jaw)))[:, None] * (landmarks[CHIN] - landmarks[NOSE_TIP])
    outline = np.vstack([jaw + rng.uniform(0, 0.5) * sag, landmarks[_BELOW_NOSE]])
    opacity = rasterise_polygon(outline, size) * (
        1 - rasterise_polygon(landmarks[_LIPS], size) * (rng.random() < 0.8)
    )
    opacity = cv2.GaussianBlur(opacity, (0, 0), rng.uniform(0.4, 2.5)) * rng.uniform(0.75, 1)
    strands = sample_smooth_noise(size, (side // 2, int(rng.integers(10, side // 2))), rng) * rng.uniform(
        0, 25
    )
    colour = (15 + 200 * rng.random() ** 3) * np.array([1, 0.8, 0.65]) ** rng.random()
    return np.dstack([colour + strands[..., None], 255 * opacity]).clip(0, 255).astype(np.uint8)
