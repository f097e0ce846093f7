"""Guidance: what the subject must correct before an attempt starts."""

import numpy as np

from facevouch.capture.bystanders import is_subject_ambiguous
from facevouch.faces import quality
from facevouch.faces.face import Face, Image
from facevouch.faces.track import FrameDetections
from facevouch.reasons import Reason

# A smaller face belongs to a bystander, or has too few pixels for the planarity test.
_MIN_FACE_FRACTION, _MIN_FACE_PIXELS = 1 / 7, 48  # the fraction is of the frame's shorter side
_MAX_FACE_FRACTION = 0.7  # of the frame's longer side; an ordinary selfie can be a close-up
_MAX_OVERFLOW = 0.05  # face sizes
_MAX_YAW, _MAX_PITCH = 22, 32  # degrees; a phone is often held well below the face


def is_large_enough(image: Image, face: Face, tolerance: float = 1) -> bool:
    """Return whether `face` is at least `tolerance` times the minimum size for `image`."""
    return face.size >= tolerance * max(_MIN_FACE_PIXELS, _MIN_FACE_FRACTION * min(image.shape[:2]))


def get_guidance(detections: FrameDetections) -> tuple[Reason, ...]:
    """Return the quality and framing defects of the first face in `detections`, ignoring its pose."""
    image = detections.image
    if not detections.faces:
        return (Reason.TOO_DARK if quality.is_dark([image[::8, ::8]]) else Reason.NO_FACE,)
    face = detections.faces[0]
    if not is_large_enough(image, face):
        return (Reason.FACE_TOO_SMALL,)
    defects = quality.find_failure_reasons([face], [quality.measure_frame_quality(image, face)])
    reasons = [defect for defect in defects if defect != Reason.TURNED_AWAY]
    if is_subject_ambiguous(detections):
        reasons.append(Reason.MULTIPLE_FACES)
    points = face.landmarks[:, :2]
    if face.size > _MAX_FACE_FRACTION * max(image.shape[:2]):
        reasons.append(Reason.FACE_TOO_CLOSE)
    elif np.abs(points - points.clip(0, image.shape[1::-1])).max() > _MAX_OVERFLOW * face.size:
        reasons.append(Reason.FACE_TOO_CLOSE if quality.is_close_up([image], [face]) else Reason.OFF_CENTRE)
    return tuple(reasons)


def is_frontal(face: Face) -> bool:
    """Return whether the pose of `face` is frontal enough to start an attempt."""
    return abs(face.yaw) <= _MAX_YAW and abs(face.pitch) <= _MAX_PITCH
