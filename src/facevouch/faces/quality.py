"""Image quality of a face. The thresholds are lenient, because each needless retry rejects a live subject."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from facevouch.faces.face import Face, Image
from facevouch.faces.roi import RegionOfInterest
from facevouch.reasons import Reason

MIN_FACE_PIXELS = 36
_MIN_HIGHLIGHT = 24  # grey level at the 90th percentile; backlit dark skin is well above it
_MIN_SHARPNESS = 0.065
_MAX_YAW = 55
_STATIC_THRESHOLD = 0.018  # compression alone causes up to 0.015
# Minimum quality for an attack decision. It is stricter, because a poor image of a live face resembles a
# print.
_RELIABLE_SHARPNESS = 0.115
_RELIABLE_HIGHLIGHT_RATIO = 0.5  # the darkest frame's highlight over the brightest frame's
_CLOSE_UP_FRACTION = 0.55  # face size over the frame's longer side

_PATCH_SIDE = 64


class TrackQuality(NamedTuple):
    """The properties of a scorable track that affect how its score is interpreted."""

    defects: tuple[Reason, ...] = ()  # quality defects that could explain a low score
    is_static: bool = False
    is_close_up: bool = False  # the surroundings, where an artefact's edges would be, are out of view


class FrameQuality(NamedTuple):
    """The image quality of a face in one frame."""

    highlight: float  # the grey level at the 90th percentile
    sharpness: float  # high-frequency fraction of contrast; invariant to exposure and skin tone


def measure_frame_quality(image: Image, face: Face) -> FrameQuality:
    """Measure the highlight and sharpness of `face` in `image`, RGB uint8 (H, W, 3)."""
    patch = _crop_patch(image, face, margin=0.8)
    high_pass = patch - cv2.GaussianBlur(patch, (0, 0), 1.5)
    return FrameQuality(_measure_highlight(patch), float(high_pass.std() / (patch.std() + 1e-3)))


def assess_track_quality(
    images: Sequence[Image], faces: Sequence[Face], frame_qualities: Sequence[FrameQuality]
) -> TrackQuality:
    """Assess a track from its `images`, `faces` and `frame_qualities`, one of each per frame."""
    highlights, sharpnesses = zip(*frame_qualities, strict=True)
    defects = []
    if np.median(sharpnesses) < _RELIABLE_SHARPNESS:
        defects.append(Reason.TOO_BLURRED)
    if min(highlights) < _RELIABLE_HIGHLIGHT_RATIO * max(highlights):
        defects.append(Reason.UNSTEADY_LIGHT)
    return TrackQuality(tuple(defects), is_static_video(images, faces), is_close_up(images, faces))


def is_close_up(images: Sequence[Image], faces: Sequence[Face]) -> bool:
    """Return whether `faces` fill most of their `images`, by the median over frames."""
    face_fractions = [face.size / max(image.shape[:2]) for image, face in zip(images, faces, strict=True)]
    return bool(np.median(face_fractions) > _CLOSE_UP_FRACTION)


def find_failure_reasons(faces: Sequence[Face], frame_qualities: Sequence[FrameQuality]) -> list[Reason]:
    """Return the reasons why a track with these `faces` and `frame_qualities` cannot be scored.

    A defect must persist: one poor frame is not a failure.
    """
    highlights, sharpnesses = zip(*frame_qualities, strict=True)
    checks = {
        Reason.FACE_TOO_SMALL: np.median([face.size for face in faces]) < MIN_FACE_PIXELS,
        Reason.TOO_DARK: _is_underexposed(highlights),
        Reason.TOO_BLURRED: np.median(sharpnesses) < _MIN_SHARPNESS,
        Reason.TURNED_AWAY: min(abs(face.yaw) for face in faces) > _MAX_YAW,
    }
    return [reason for reason, has_failed in checks.items() if has_failed]


def is_dark(images: Sequence[np.ndarray]) -> bool:
    """Return whether the median highlight of `images`, uint8 of any shape, is below the minimum."""
    return _is_underexposed(list(map(_measure_highlight, images)))


def is_static_video(images: Sequence[Image], faces: Sequence[Face]) -> bool:
    """Return whether `faces` in two or more `images` are one still image, up to warping and compression."""
    patches = (
        cv2.GaussianBlur(_crop_patch(image, face, margin=1.3), (0, 0), 1.2)
        for image, face in zip(images, faces, strict=True)
    )
    first = next(patches)
    residuals = (_compute_alignment_residual(first, patch) for patch in patches)
    return len(faces) > 1 and all(residual < _STATIC_THRESHOLD for residual in residuals)


def _crop_patch(image: Image, face: Face, margin: float) -> np.ndarray:
    x, y = face.centre.tolist()
    patch = RegionOfInterest(x, y, margin * face.size).crop(image, _PATCH_SIDE)
    return cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _is_underexposed(highlights: Sequence[float]) -> bool:
    return bool(np.median(highlights) < _MIN_HIGHLIGHT)


def _measure_highlight(image: np.ndarray) -> float:
    return float(np.percentile(image, 90))


def _compute_alignment_residual(first: np.ndarray, second: np.ndarray) -> float:
    """Return the fraction of contrast that no affine warp or exposure change explains."""
    inset = 6
    warp = np.array([[1, 0, inset], [0, 1, inset]], dtype=np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-6)
    template = first[inset:-inset, inset:-inset].copy()
    try:
        correlation, _ = cv2.findTransformECC(template, second, warp, cv2.MOTION_AFFINE, criteria, None, 1)  # type: ignore[call-overload]
    except cv2.error:  # raised when the alignment does not converge
        return 1.0
    return float(np.sqrt(max(1 - correlation**2, 0)))
