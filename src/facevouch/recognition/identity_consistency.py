"""Identity consistency: faces that are averaged must be one person's, since a mean would hide another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facevouch.faces.face import Face
from facevouch.reasons import Reason
from facevouch.recognition.embedder import Embedder, Embeddings
from facevouch.recognition.matcher import Matcher
from facevouch.recognition.template import Template

# Degrees from facing the camera. Between the two, the score that a frame must reach falls to 0.
_FRONTAL_DEGREES, _PROFILE_DEGREES = 25, 45
_MIN_MATCHED_FRACTION = 1 / 3  # of the frames, that must be usable and match


class ConsistencyResult(NamedTuple):
    matched: np.ndarray  # (N,) bool
    failure_reason: Reason | None  # why the frames do not show that person throughout


def find_non_mated_index(matcher: Matcher, templates: Sequence[Template]) -> int | None:
    """Return the index of the first of `templates` that `matcher` does not match to the first, if any."""
    first = templates[0]
    for index, other in enumerate(templates):
        if matcher.score(first, other) < matcher.get_threshold(first.masked + other.masked):
            return index
    return None


def get_quality_defect(frames: Embeddings) -> Reason | None:
    """Return the quality defect of `frames` if too few are usable, else None."""
    is_unusable = frames.usable.mean() < _MIN_MATCHED_FRACTION
    return frames.quality.get_defect() if frames.quality and is_unusable else None


def select_frontal_template(embedder: Embedder, frames: Embeddings, faces: Sequence[Face]) -> Template:
    """Return `embedder`'s template of the usable one of `frames` whose face in `faces` is most frontal."""
    index = min(
        np.flatnonzero(frames.usable).tolist(), key=lambda index: faces[index].rotation_angle, default=0
    )
    return embedder.list_templates(frames)[index]


def check_identity_consistency(
    embedder: Embedder, frames: Embeddings, faces: Sequence[Face], reference: Template
) -> ConsistencyResult:
    """Find which of `embedder`'s `frames`, with head poses `faces`, show the person of `reference`.

    A frame must match `reference`, or else a frame that does, which shares its lighting. The further
    a head is rotated, the lower the score that counts as another person.
    """
    vectors, masked, usable = frames.vectors, frames.masked, frames.usable
    thresholds = embedder.get_thresholds(masked, np.array([reference.masked]))
    normalised = embedder.normalise(vectors)
    to_reference = (embedder.score_templates(embedder.list_templates(frames), [reference]) / thresholds)[:, 0]
    to_others = normalised.score_all(normalised) / embedder.get_thresholds(masked, masked)
    relative_scores = np.maximum(
        to_reference, to_others[usable & (to_reference >= 1)].max(axis=0, initial=-np.inf)
    )
    matched = usable & (relative_scores >= 1)

    required = (
        np.interp([face.rotation_angle for face in faces], [_FRONTAL_DEGREES, _PROFILE_DEGREES], [1, 0])
        * usable
    )
    if ((required > 0) & (relative_scores < required)).any():
        return ConsistencyResult(matched, Reason.FACE_CHANGED)
    return ConsistencyResult(matched, None if matched.mean() >= _MIN_MATCHED_FRACTION else Reason.TURNED_AWAY)
