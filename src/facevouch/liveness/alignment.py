"""Registration of a face's frames, so that only change that no warp of one image explains remains.

It compensates for translation, tilt, curl, mirroring and illumination changes of a planar artefact.
"""

from typing import NamedTuple

import cv2
import numpy as np

from facevouch.faces.face import Face, Image, Points, warp_points
from facevouch.faces.topology import MIRROR
from facevouch.faces.track import FaceTrack
from facevouch.liveness.bandpass import build_face_mask, compute_bandpass, crop_grey_face
from facevouch.liveness.clips import Clip

_MARGIN = 1.05  # the output's side, in face sizes
_PADDING_FACTOR = 1.5  # the input crop is this much wider, so that the warp has pixels to sample
_BAND_SIGMAS = ((2.0, 6.0), (0.9, 2.7))  # the coarse and the fine band, in pixels at a side of 64
_ITERATION_COUNT = 8
_MIRROR_TOLERANCE = 0.05  # the mirror image is refined only if its initial error is at most this much higher
_GREY_LEVELS = 40  # per unit of local contrast


class _FaceCrop(NamedTuple):
    """One frame's upright face."""

    bands: list[np.ndarray]  # each (R, R) float32; R is _PADDING_FACTOR times the output's side
    landmarks: Points  # (68, 3), in crop pixels

    def mirror(self) -> "_FaceCrop":
        flip = np.array([[-1, 0, len(self.bands[0]) - 1], [0, 1, 0]])
        bands = [cv2.flip(band, 1) for band in self.bands]
        return _FaceCrop(bands, warp_points(self.landmarks, flip)[MIRROR])


def make_aligned_clip(track: FaceTrack, size: int) -> Clip:
    """Return the face in `track`, with each frame warped onto the one nearest the median shape.

    The channels of its `frames` (T, `size`, `size`, 3) are the fine band, the coarse band and the face mask.
    """
    crops = [_crop_face(image, face, size) for image, face in zip(track.images, track.faces, strict=True)]
    shapes = np.stack([crop.landmarks for crop in crops])
    reference = crops[np.abs(shapes - np.median(shapes, axis=0)).sum(axis=(1, 2)).argmin()]
    aligner = _Aligner(reference, size)
    frames, landmarks = zip(*map(aligner.align, crops), strict=True)
    return Clip(np.stack(frames), np.stack(landmarks))


def _crop_face(image: Image, face: Face, size: int) -> _FaceCrop:
    grey, landmarks = crop_grey_face(image, face, _PADDING_FACTOR * _MARGIN, round(_PADDING_FACTOR * size))
    bands = [compute_bandpass(grey, fine * size / 64, coarse * size / 64) for fine, coarse in _BAND_SIGMAS]
    return _FaceCrop(bands, landmarks)


class _Aligner:
    """Fits a quadratic warp by the Lucas-Kanade method, to model a print's perspective and curl."""

    def __init__(self, reference: _FaceCrop, size: int) -> None:
        inset = (len(reference.bands[0]) - size) // 2
        self._size = size
        self._points = (reference.landmarks[:, :2] - inset + 0.5) * 2 / size - 1
        self._mask = build_face_mask(reference.landmarks[:, :2] - inset, size)
        axis = (np.arange(size, dtype=np.float32) + 0.5) * 2 / size - 1
        x, y = (grid.ravel() for grid in np.meshgrid(axis, axis))
        self._basis = np.column_stack([x, y, np.ones_like(x), x * x, x * y, y * y])
        self._targets = [band[inset : inset + size, inset : inset + size] for band in reference.bands]
        self._solvers = list(map(self._build_solver, self._targets))

    def align(self, crop: _FaceCrop) -> tuple[Image, Points]:
        """Return the aligned frame (S, S, 3) of `crop`, and its affinely aligned landmarks (68, 3)."""
        candidates = [(option, self._fit_landmarks(option)) for option in (crop, crop.mirror())]
        unmirrored_error, mirrored_error = (
            self._compute_error(option, warp, band=0) for option, warp in candidates
        )
        if mirrored_error > unmirrored_error + _MIRROR_TOLERANCE:
            candidates.pop()
        refined = [(option, self._refine_warp(option, warp)) for option, warp in candidates]
        errors = [self._compute_error(option, warp, band=1) for option, warp in refined]
        crop, warp = refined[np.argmin(errors)]
        coarse, fine = (128 + _GREY_LEVELS * self._apply_warp(band, warp) * self._mask for band in crop.bands)
        frame = np.dstack([fine, coarse, 255 * self._mask]).round().clip(0, 255).astype(np.uint8)
        inverse_affine = np.asarray(cv2.invertAffineTransform(self._fit_landmarks(crop)[:3].T), float)
        return frame, warp_points(crop.landmarks, inverse_affine)

    def _fit_landmarks(self, crop: _FaceCrop) -> np.ndarray:
        """Return the affine warp (6, 2) from output coordinates to the pixels of `crop`."""
        affine, *_ = np.linalg.lstsq(np.column_stack([self._points, np.ones(68)]), crop.landmarks[:, :2])
        return np.vstack([affine, np.zeros((3, 2))]).astype(np.float32)

    def _build_solver(self, target: np.ndarray) -> np.ndarray:
        """Return the least-squares map (12, mask pixels) from an image difference to a warp update."""
        gradient_y, gradient_x = (
            gradient[self._mask, None] * self._size / 2 for gradient in np.gradient(target)
        )
        basis = self._basis[self._mask.ravel()]
        jacobian = np.stack([basis * gradient_x, basis * gradient_y], axis=-1).reshape(-1, 12)
        return np.linalg.solve(jacobian.T @ jacobian + 10 * np.eye(12), jacobian.T).astype(np.float32)

    def _refine_warp(self, crop: _FaceCrop, warp: np.ndarray) -> np.ndarray:
        initial_warp = warp
        for band, target, solver in zip(crop.bands, self._targets, self._solvers, strict=True):
            for _ in range(_ITERATION_COUNT):
                difference = (self._apply_warp(band, warp) - target)[self._mask]
                warp = warp - (solver @ difference).reshape(6, 2) @ initial_warp[:2]
        # The iteration may have diverged.
        return min(initial_warp, warp, key=lambda option: self._compute_error(crop, option, band=1))

    def _compute_error(self, crop: _FaceCrop, warp: np.ndarray, band: int) -> float:
        difference = self._apply_warp(crop.bands[band], warp) - self._targets[band]
        return float(np.square(difference)[self._mask].mean())

    def _apply_warp(self, band: np.ndarray, warp: np.ndarray) -> np.ndarray:
        coordinates = (self._basis @ warp).reshape(self._size, self._size, 2)
        return cv2.remap(band, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
