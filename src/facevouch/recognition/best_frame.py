"""What a result keeps of the face that was scored: the best frame, the face's box in it, and a template."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from facevouch.faces import topology
from facevouch.faces.face import Face, Image
from facevouch.faces.track import MAX_VIDEO_SIDE, FaceTrack
from facevouch.recognition.crops import align, estimate_alignment
from facevouch.recognition.embedder import Embedder
from facevouch.recognition.identity_consistency import check_identity_consistency, select_frontal_template
from facevouch.recognition.template import Template

_JPEG_QUALITY = 90
_HALF_WEIGHT_DEGREES = 25  # degrees, at which a frame has half the weight of a frontal one


class Box(NamedTuple):
    """Around a face, as fractions of the image's width and height."""

    left: float
    top: float
    right: float
    bottom: float


class BestFrame:
    """A track's best frame. It keeps no frame array: callers keep many verdicts, and reuse their arrays.

    Args:
        box: The face's bounding box in that frame.
        jpeg: The encoded frame.
        template: The template, or a function that computes it on first use. Without a template, the frames
            are not known to show one person, and `jpeg` is withheld too.

    Attributes:
        review_jpeg: The encoded frame, which is never withheld.
    """

    def __init__(
        self,
        box: Box,
        jpeg: bytes | None = None,
        template: Template | Callable[[], Template | None] | None = None,
    ) -> None:
        self.box, self.review_jpeg, self._template = box, jpeg, template

    @property
    def template(self) -> Template | None:
        template = self._template
        if callable(template):
            self._template = template = template()
        return template

    @property
    def jpeg(self) -> bytes | None:
        return self.review_jpeg if self.template else None

    def __reduce__(self) -> tuple[Any, ...]:
        return BestFrame, (self.box, self.review_jpeg, self.template)


def create_best_frame(
    track: FaceTrack, template: Template | Callable[[], Template | None] | None
) -> BestFrame:
    """Return the best frame of `track`, with `template` or a function that makes it."""
    best = find_best_frame_index(track)
    image = track.images[best]
    return BestFrame(compute_box(track.faces[best], image), _encode_jpeg(image), template)


def defer_template(track: FaceTrack, embedder: Callable[[], Embedder]) -> Callable[[], Template | None]:
    """Return a function that makes `embedder`'s template of `track`, or None if the person changes."""
    crops = [align(image, face.five_points) for image, face in zip(track.images, track.faces, strict=True)]
    faces = [face.warp(estimate_alignment(face.five_points)) for face in track.faces]
    return partial(_create_consistent_template, embedder, crops, faces)


def find_best_frame_index(track: FaceTrack) -> int:
    """Return the index of the frame of `track` that is sharpest and most frontal, with the eyes open."""
    if len(faces := track.faces) == 1:
        return 0
    sharpness = np.array([quality.sharpness for quality in track.frame_qualities])
    eyes = np.array(list(map(_measure_eye_openness, faces)))
    frontality = 1 / (1 + (np.array([face.rotation_angle for face in faces]) / _HALF_WEIGHT_DEGREES) ** 2)
    # Eyes differ, so each frame is measured against this person's 75th percentile.
    return int(np.argmax(sharpness * frontality * np.minimum(eyes, np.percentile(eyes, 75)) ** 2))


def compute_box(face: Face, image: Image) -> Box:
    """Return the bounding box of `face` in `image`."""
    points = face.landmarks[:, :2] / image.shape[1::-1]
    return Box(*np.concatenate([points.min(axis=0), points.max(axis=0)]).clip(0, 1).tolist())


def _create_consistent_template(
    embedder: Callable[[], Embedder], crops: list[Image], faces: list[Face]
) -> Template | None:
    model = embedder()
    frames = model.embed(crops, faces)
    matched, _ = check_identity_consistency(
        model, frames, faces, select_frontal_template(model, frames, faces)
    )
    return model.average_embeddings(frames) if matched.all() else None


def _measure_eye_openness(face: Face) -> float:
    """Return the gap between the lids of the less open eye, in eye widths."""
    eyes = face.landmarks[[topology.LEFT_EYE, topology.RIGHT_EYE]]  # (2, 6, 3), from a corner over the top
    gaps = np.linalg.norm(eyes[:, [1, 2]] - eyes[:, [5, 4]], axis=-1).mean(axis=1)
    return float((gaps / np.linalg.norm(eyes[:, 0] - eyes[:, 3], axis=-1)).min())


def _encode_jpeg(image: Image) -> bytes:
    if max(image.shape) > MAX_VIDEO_SIDE:  # a large photo, which would take a large part of a check's time
        image = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
