"""Contrast-normalised band-pass filtering, in which two frames of a face are compared."""

import cv2
import numpy as np

from facevouch.faces.face import Face, Image, Points, warp_points
from facevouch.faces.roi import RegionOfInterest
from facevouch.faces.topology import LEFT_BROW, RIGHT_BROW


def crop_grey_face(image: Image, face: Face, margin: float, side: int) -> tuple[np.ndarray, Points]:
    """Crop `face` upright from `image`, `margin` face sizes wide, to `side` pixels.

    Returns the grey crop (side, side) float32, and the landmarks (68, 3) in its pixels.
    """
    x, y = face.centre.tolist()
    region = RegionOfInterest(x, y, margin * face.size, face.roll)
    grey = cv2.cvtColor(region.crop(image, side), cv2.COLOR_RGB2GRAY).astype(np.float32)
    to_crop = np.asarray(cv2.invertAffineTransform(region.compute_crop_to_image_matrix(side)))
    return grey, warp_points(face.landmarks, to_crop)


def compute_bandpass(grey: np.ndarray, fine_sigma: float, coarse_sigma: float) -> np.ndarray:
    """Return the difference of Gaussians of `grey` (S, S), divided by its local contrast.

    `fine_sigma` and `coarse_sigma` are in pixels. The result is invariant to illumination and skin tone.
    """
    band = cv2.GaussianBlur(grey, (0, 0), fine_sigma) - cv2.GaussianBlur(grey, (0, 0), coarse_sigma)
    quarter = len(grey) // 4
    # Without a floor from the overall contrast, noise on smooth skin would be amplified as much as an eye.
    variance_floor = 0.5 * np.square(band[quarter:-quarter, quarter:-quarter]).mean() + 0.1
    return band / np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 2 * coarse_sigma) + variance_floor)


def build_face_mask(points: np.ndarray, size: int) -> np.ndarray:
    """Return the boolean mask (`size`, `size`) of the face with the landmarks `points` (68, 2).

    It excludes the outline, where even a cut-out print moves against its background.
    """
    above_brows = points[[*LEFT_BROW, *RIGHT_BROW]] - [0, 0.1 * size]
    outline = np.vstack([points, above_brows])
    outline = outline.mean(axis=0) + 0.86 * (outline - outline.mean(axis=0))
    mask = np.zeros((size, size), np.uint8)
    cv2.fillConvexPoly(mask, cv2.convexHull(outline.round().astype(np.int32)), 1)
    return mask > 0
