"""Aligning a face on ArcFace's five-point template. Training and inference share this."""

import cv2
import numpy as np

from facevouch.card import FaceSpec
from facevouch.faces.face import Face

CROP_SIZE = 112
# The eyes, the nose tip and the mouth's corners in a 112-pixel crop, each pair from the image's left.
FIVE_POINTS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)

_MAX_OVERSAMPLING = 8


def select_central_face(image: np.ndarray, faces: list[Face]) -> Face | None:
    """Return the one of `faces` nearest the centre of `image`, in units of its own size."""
    centre = np.array(image.shape[1::-1]) / 2
    return min(faces, key=lambda face: np.hypot(*face.centre - centre) / face.size, default=None)


def estimate_alignment(five_points: np.ndarray, size: int = CROP_SIZE) -> np.ndarray:
    """Return the least-squares similarity (2, 3) from `five_points` (5, 2) to a crop of `size` pixels."""
    # As complex numbers, a rotation with a scaling is one product.
    source = five_points @ [1, 1j]
    target = FIVE_POINTS @ [1, 1j] * size / CROP_SIZE
    (rotation, shift), *_ = np.linalg.lstsq(np.column_stack([source, np.ones(5)]), target)
    return np.array([[rotation.real, -rotation.imag, shift.real], [rotation.imag, rotation.real, shift.imag]])


def align(image: np.ndarray, five_points: np.ndarray, size: int = CROP_SIZE) -> np.ndarray:
    """Return the crop (`size`, `size`, 3) of `image` (H, W, 3) at `five_points` (5, 2), padded in black."""
    matrix = estimate_alignment(five_points, size)
    # A warp only samples, so a large face is warped larger and averaged down, or it would alias.
    factor = int(np.clip(np.round(1 / np.hypot(*matrix[0, :2])), 1, _MAX_OVERSAMPLING))
    matrix = matrix * factor
    matrix[:, 2] += (factor - 1) / 2
    large = cv2.warpAffine(image, matrix, (size * factor, size * factor))
    return cv2.resize(large, (size, size), interpolation=cv2.INTER_AREA)


def to_input(crops: np.ndarray, spec: FaceSpec) -> np.ndarray:
    """Convert RGB `crops` (B, S, S, 3) uint8 to the input (B, 3, S, S) float32 that `spec` describes."""
    ordered = crops if spec.channels == "rgb" else crops[..., ::-1]
    return (ordered.transpose(0, 3, 1, 2).astype(np.float32, order="C") - spec.mean) / spec.std
