"""Faces other than the subject's: choosing the subject among them, and cropping them out of a frame."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from facevouch.faces.face import Face, Image
from facevouch.faces.track import FrameDetections

_MIN_SUBJECT_SIZE_RATIO = 0.6  # to the largest face; a smaller face is in the background
_COMPARABLE_SIZE_RATIO = 0.7  # to the subject's face
_MIN_CENTRE_LEAD = 0.5  # face sizes by which the subject is nearer to the centre than a comparable face
_MIN_MARGIN = 1.1  # face sizes that are kept on each side of the face's centre


def sort_subject_first(image: Image, faces: Sequence[Face]) -> list[Face]:
    """Return `faces`, starting with the foreground face that is nearest to the centre of `image`."""
    min_size = _MIN_SUBJECT_SIZE_RATIO * max((face.size for face in faces), default=0)
    return sorted(faces, key=lambda face: (face.size < min_size, _compute_centre_distance(image, face)))


def is_subject_ambiguous(detections: FrameDetections) -> bool:
    """Return whether a face of comparable size is about as central as the first face of `detections`."""
    subject, *others = detections.faces
    limit = _compute_centre_distance(detections.image, subject) + _MIN_CENTRE_LEAD * subject.size
    return any(
        face.size >= _COMPARABLE_SIZE_RATIO * subject.size
        and _compute_centre_distance(detections.image, face) < limit
        for face in others
    )


def crop_out_bystanders(bystanders: Iterable[Face], detections: FrameDetections) -> FrameDetections:
    """Crop the frame of `detections` midway between its first face and each of `bystanders`.

    The liveness model takes a second face for someone holding a photo.
    """
    face = detections.faces[0]
    start, end, margin = [0, 0], list(detections.image.shape[1::-1]), _MIN_MARGIN * face.size
    for bystander in bystanders:
        offsets = (bystander.centre - face.centre) / 2
        axis = 0 if abs(offsets[0]) >= margin / 2 else 1
        if offsets[axis] <= -margin / 2:
            start[axis] = max(start[axis], round(face.centre[axis] + min(offsets[axis], -margin)))
        elif offsets[axis] >= margin / 2:
            end[axis] = min(end[axis], round(face.centre[axis] + max(offsets[axis], margin)))
    shifted_face = face.warp(np.array([[1, 0, -start[0]], [0, 1, -start[1]]]))
    image = np.ascontiguousarray(detections.image[start[1] : end[1], start[0] : end[0]])
    return replace(detections, image=image, faces=[shifted_face])


def _compute_centre_distance(image: Image, face: Face) -> float:
    return float(np.hypot(*(face.centre - np.array(image.shape[1::-1]) / 2)))
