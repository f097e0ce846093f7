"""Planarity test of a head rotation. A print can be bent until its landmarks show a rotation.

The rotated face is warped onto the frontal one by the deformations of a flat, curled or folded print. Some
part of a print then matches almost exactly, even if the rest is occluded. No part of a head does, because of
parallax between the nose, brows and cheeks, and changes in shading.
"""

import cv2
import numpy as np

from facevouch.faces.face import Face, Image
from facevouch.faces.topology import NOSE_BRIDGE
from facevouch.liveness.bandpass import build_face_mask, compute_bandpass, crop_grey_face

_SIDE, _MARGIN = 80, 1.2  # of the frontal crop: in pixels, and in face sizes
_PADDING_FACTOR = 1.6  # the rotated crop is this much wider
_BEST_FRACTION = 0.2
_ITERATION_COUNT = 2
_AXIS = (np.arange(_SIDE, dtype=np.float32) + 0.5) * 2 / _SIDE - 1
_X, _Y = np.meshgrid(_AXIS, _AXIS)
_PIXEL_GRID = (np.dstack([_X, _Y]) + 1) * _SIDE / 2 - 0.5
_FOLD_POSITIONS = np.linspace(-0.4, 0.4, 5, dtype=np.float32)


def compute_planar_residual(
    frontal: tuple[Image, Face], rotated: tuple[Image, Face], *, is_horizontal: bool, is_masked: bool = False
) -> float:
    """Return 1 minus the correlation over the fifth of the face's texture that a bent print fits best.

    Args:
        frontal: The image and face before the rotation.
        rotated: The image and face after it.
        is_horizontal: Whether the rotation is left or right, for which a print is folded vertically.
        is_masked: Whether to exclude the lower face, since a medical mask deforms like a print.
    """
    first, landmarks = crop_grey_face(*frontal, _MARGIN, _SIDE)
    padded_side = round(_PADDING_FACTOR * _SIDE)
    second, rotated_landmarks = crop_grey_face(*rotated, _PADDING_FACTOR * _MARGIN, padded_side)
    mask = build_face_mask(landmarks[:, :2], _SIDE)
    x, y = (landmarks[:, :2].astype(float) * 2 / _SIDE - 1).T
    target_points = rotated_landmarks[:, :2].astype(float) - 0.5
    coefficients, *_ = np.linalg.lstsq(_build_polynomial_basis(x, y, 2), target_points)
    coordinates = (_build_polynomial_basis(_X, _Y, 2) @ coefficients).astype(np.float32)
    folds = np.abs((_X if is_horizontal else _Y)[..., None] - _FOLD_POSITIONS)
    basis = np.dstack([_build_polynomial_basis(_X, _Y, 3), folds])
    target = compute_bandpass(first, 0.7, 3)
    for _ in range(_ITERATION_COUNT):
        coordinates = _refine_coordinates(coordinates, target, second, basis, mask)

    if is_masked:
        mask = mask & (_PIXEL_GRID[..., 1] < landmarks[NOSE_BRIDGE[1], 1])
    warped = compute_bandpass(_remap(second, coordinates), 0.8, 2.4)
    # Motion or foreshortening may blur the rotated frame, which is no evidence of depth.
    sharp = compute_bandpass(first, 0.8, 2.4)
    blurred = compute_bandpass(cv2.GaussianBlur(first, (0, 0), 1), 0.8, 2.4)
    correlation = np.maximum(
        _compute_local_correlation(sharp, warped, 4), _compute_local_correlation(blurred, warped, 4)
    )[mask]
    weights = _blur(sharp * sharp, 4)[mask] + 1e-9
    return 1 - float(np.quantile(correlation, 1 - _BEST_FRACTION, weights=weights, method="inverted_cdf"))


def _refine_coordinates(
    coordinates: np.ndarray, target: np.ndarray, second: np.ndarray, basis: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Add the combination of `basis` (S, S, K) to `coordinates` (S, S, 2) that best fits the optical flow."""
    warped = compute_bandpass(_remap(second, coordinates), 0.7, 3)
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow.setFinestScale(0)
    flow.setVariationalRefinementIterations(0)
    grey_images = [(128 + 45 * array).clip(0, 255).astype(np.uint8) for array in (target, warped)]
    flow_targets = _PIXEL_GRID + flow.calc(*grey_images, None)  # type: ignore[call-overload]
    correlation = _compute_local_correlation(target, _remap(warped, flow_targets), 3)
    weights = (np.sqrt(_blur(target * target, 3)) * correlation.clip(0.1) ** 4)[mask, None].astype(float)
    design_matrix = basis[mask] * weights
    shifts = (_remap(coordinates, flow_targets) - coordinates)[mask] * weights
    normal_matrix = design_matrix.T @ design_matrix + 0.01 * np.eye(design_matrix.shape[1])
    coefficients = np.linalg.solve(normal_matrix, design_matrix.T @ shifts)
    return coordinates + basis @ coefficients.astype(np.float32)


def _build_polynomial_basis(x: np.ndarray, y: np.ndarray, degree: int) -> np.ndarray:
    """Return every monomial of `x` and `y` up to `degree`, along a new last axis."""
    xs, ys = (np.cumprod([np.ones_like(axis), *[axis] * degree], axis=0) for axis in (x, y))
    return np.stack([xs[i] * ys[j] for i in range(degree + 1) for j in range(degree + 1 - i)], axis=-1)


def _compute_local_correlation(first: np.ndarray, second: np.ndarray, sigma: float) -> np.ndarray:
    """Return the correlation in a Gaussian window of `sigma` pixels around each pixel."""
    covariance, first_variance, second_variance = (
        _blur(array, sigma) for array in (first * second, first * first, second * second)
    )
    return covariance / np.sqrt(first_variance * second_variance + 1e-6)


def _blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def _remap(values: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    return cv2.remap(values, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
