"""One uncropped frame with its face, and operations on it: compositing, segmentation and reframing."""

import threading
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np

from facevouch.faces.face import Face, Image
from facevouch.faces.roi import resize_image
from facevouch.runtime.pretrained_assets import SEGMENTATION_FILE, fetch_face_model

Rng = np.random.Generator

_ASPECT_RATIOS = (9 / 16, 3 / 4, 3 / 4, 1, 4 / 3)  # width over height, of phones and webcams
_SEGMENTER_SIZE = 256
_SEGMENTER_LOCK = threading.Lock()  # OpenCV's network keeps its input and activations between calls


@dataclass(frozen=True, slots=True)
class Scene:
    """An RGB image (H, W, 3) uint8 and the face in it."""

    image: Image
    face: Face

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, in pixels."""
        return self.image.shape[1], self.image.shape[0]

    def to_pixels(self, points: np.ndarray | list) -> np.ndarray:
        """Convert `points` (..., 2), in face sizes right of and below the face's centre, to pixels."""
        cos, sin = np.cos(self.face.roll), np.sin(self.face.roll)
        return self.face.centre + self.face.size * np.asarray(points) @ np.array([[cos, sin], [-sin, cos]])

    def rasterise_outline(self, outline: np.ndarray | list) -> np.ndarray:
        """Return the opacity (H, W) of the polygon `outline` (N, 2), in the coordinates of `to_pixels`."""
        return rasterise_polygon(self.to_pixels(outline), self.size)

    def overlay_object(self, colours: np.ndarray, opacity: np.ndarray, shadow: float, rng: Rng) -> "Scene":
        """Return a copy with an object composited over the image.

        Args:
            colours: The object's RGB values, (H, W, 3) or (3,), from 0 to 255.
            opacity: (H, W), from 0 to 1.
            shadow: The maximum opacity of the object's drop shadow.
            rng: Samples the shadow's offset and blur.
        """
        radius = self.face.size * rng.uniform(0.02, 0.1)
        translation = np.array([[1, 0, radius * rng.normal(0, 0.6)], [0, 1, radius * rng.uniform(0, 1.2)]])
        shadow_map = cv2.blur(cv2.warpAffine(opacity, translation, self.size), (int(1.5 * radius) | 1,) * 2)
        background = self.image * (1 - shadow * shadow_map)[..., None]
        blended = background + (colours - background) * opacity[..., None]
        return replace(self, image=blended.clip(0, 255).astype(np.uint8))

    def estimate_skin_colour(self) -> np.ndarray:
        """Return the median RGB colour (3,) of five landmarks on the nose bridge and the inner brows."""
        points = self.face.landmarks[[27, 28, 29, 21, 22], :2].round().astype(int)
        x, y = points.clip(0, np.array(self.size) - 1).T
        return np.median(self.image[y, x], axis=0)


def rasterise_polygon(points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the opacity (H, W) float32 of the polygon `points` (N, 2), in pixels. `size` is (W, H)."""
    alpha = np.zeros(size[::-1], np.uint8)
    cv2.fillPoly(alpha, [np.round(16 * points).astype(np.int32)], 255, cv2.LINE_AA, 4)
    return alpha.astype(np.float32) / 255


def create_ellipse(x: float, y: float, radius_x: float, radius_y: float, exponent: float = 2) -> np.ndarray:
    """Return the outline (48, 2) of a superellipse at (`x`, `y`) with semi-axes `radius_x` and `radius_y`.

    An `exponent` of 2 gives an ellipse, and a larger one a rounded rectangle.
    """
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.array([x, y]) + np.sign(circle) * np.abs(circle) ** (2 / exponent) * [radius_x, radius_y]


def sample_smooth_noise(size: tuple[int, int], grid_size: tuple[int, int], rng: Rng) -> np.ndarray:
    """Sample unit Gaussian noise of `grid_size` from `rng`, and upscale it to `size`. Both are (W, H)."""
    return cv2.resize(rng.standard_normal(grid_size[::-1], np.float32), size, interpolation=cv2.INTER_CUBIC)


def segment_people(scene: Scene) -> np.ndarray:
    """Return the opacity (H, W) of the people in `scene`."""
    downscaled = cv2.resize(scene.image, (_SEGMENTER_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    with _SEGMENTER_LOCK:
        _load_segmenter().setInput(cv2.dnn.blobFromImage(downscaled / np.float32(255)))
        probabilities = _load_segmenter().forward("activation_10")[0, 0].copy()
    opacity = (cv2.resize(probabilities, scene.size) - 0.35) / 0.3
    return np.maximum(opacity.clip(0, 1), scene.rasterise_outline(create_ellipse(0, 0, 0.42, 0.5)))


@cache
def _load_segmenter() -> cv2.dnn.Net:
    # From bytes, since OpenCV cannot open every path that Python can.
    return cv2.dnn.readNetFromTFLite(np.fromfile(fetch_face_model(SEGMENTATION_FILE), dtype=np.uint8))


def extract_background(scene: Scene, size: tuple[int, int], rng: Rng) -> Image:
    """Resize the wider person-free side of `scene` to `size` (W, H). `rng` samples its height and padding."""
    width, height = scene.size
    row_count = max(1, int(height * rng.uniform(0.5, 0.9)))
    person_columns = np.flatnonzero(segment_people(scene)[:row_count].max(axis=0) > 0.3)
    left, right = (person_columns[0], person_columns[-1]) if len(person_columns) else (width, width)
    min_width = max(1, width // 8)
    if left > width - right:
        region = scene.image[:row_count, : max(left, min_width)]
    else:
        region = scene.image[:row_count, min(right, width - min_width) :]
    padding = max(0, round(row_count * size[0] / size[1] * rng.uniform(0.5, 1)) - region.shape[1])
    return resize_image(np.asarray(cv2.copyMakeBorder(region, 0, 0, 0, padding, cv2.BORDER_REFLECT)), *size)


def reframe_scene(scene: Scene, rng: Rng, *, tight: bool) -> Scene:
    """Crop `scene` to an aspect ratio and a field of view from `rng`, or closely to the face if `tight`."""
    (width, height), face = scene.size, scene.face
    if tight:
        requested_size = face.size * rng.uniform(1, 1.6) * np.array([rng.uniform(0.8, 1), 1])
    else:
        aspect_ratio = rng.choice(_ASPECT_RATIOS)
        crop_height = min(
            height, width / aspect_ratio, face.size * np.exp(rng.uniform(np.log(1.8), np.log(7)))
        )
        requested_size = max(crop_height, 1.3 * face.size / aspect_ratio) * np.array([aspect_ratio, 1])
    crop_size = np.minimum(requested_size, scene.size).clip(1).astype(int)
    jitter = (crop_size - face.size).clip(0) * rng.normal(0, 0.08, 2)
    corner = (face.centre - crop_size / 2 + jitter).clip(0, scene.size - crop_size).astype(int)
    (left, top), (right, bottom) = corner, corner + crop_size
    return Scene(scene.image[top:bottom, left:right], face.warp(np.array([[1, 0, -left], [0, 1, -top]])))
