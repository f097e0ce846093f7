"""From the faces in photos to one person's template."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from facevouch.errors import DuplicateError, FaceError
from facevouch.faces.face import Image
from facevouch.faces.roi import RegionOfInterest
from facevouch.faces.track import FaceTrack, FrameDetections, build_face_track
from facevouch.reasons import Reason
from facevouch.recognition.best_frame import Box, compute_box
from facevouch.recognition.embedder import Embedder
from facevouch.recognition.identity_consistency import (
    check_identity_consistency,
    find_non_mated_index,
    get_quality_defect,
    select_frontal_template,
)
from facevouch.recognition.matcher import Matcher, get_matcher
from facevouch.recognition.template import Template

_THUMBNAIL_SIDE, _THUMBNAIL_MARGIN = 160, 1.6
_UPDATE_MARGIN = 0.25  # the fraction of the interval from a 1:1 threshold to 1 that an update must add


@dataclass(frozen=True, slots=True, eq=False)
class MergedTemplate(Template):
    """The mean of `components`. They are not serialised; `require_safe_update` checks each of them."""

    components: tuple[Template, ...] = field(default=(), repr=False, kw_only=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class FoundFace:
    """One of the faces in an image."""

    box: Box
    picture: Image = field(repr=False, compare=False)  # the face, upright, to show to someone who chooses
    template: Template | None  # None if it cannot be enrolled
    reasons: tuple[Reason, ...] = ()  # and why not


def list_found_faces(embedder: Embedder, detections: FrameDetections) -> list[FoundFace]:
    """Return each face of `detections`, with `embedder`'s template or the reason why there is none."""
    found = []
    for face in detections.faces:
        reasons: tuple[Reason, ...] = ()
        try:
            template = create_track_template(
                embedder, build_face_track([replace(detections, faces=[face])]), "the face"
            )
        except FaceError as error:
            template, reasons = None, error.reasons
        x, y = face.centre.tolist()
        picture = RegionOfInterest(x, y, _THUMBNAIL_MARGIN * face.size, face.roll).crop(
            detections.image, _THUMBNAIL_SIDE
        )
        found.append(
            FoundFace(
                box=compute_box(face, detections.image), picture=picture, template=template, reasons=reasons
            )
        )
    return found


def select_subject(
    embedder: Embedder, detections: FrameDetections, name: str, face_index: int | None
) -> FrameDetections:
    """Return `detections` with only the face to enroll: that at `face_index`, or else the largest.

    An identity card may show its holder twice, which `embedder` detects. Errors call the photo `name`.
    """
    faces, prominent_faces = detections.faces, detections.dominant_faces
    if face_index is not None and faces:
        if face_index not in range(len(faces)):
            raise FaceError(
                f"{name} has no face number {face_index}.", _describe_faces(detections), (Reason.NO_FACE,)
            )
        return replace(detections, faces=[faces[face_index]])
    if len(prominent_faces) > 1:
        embeddings = embedder.embed([detections.image] * len(prominent_faces), prominent_faces)
        templates = embedder.list_templates(embeddings)
        if (
            find_non_mated_index(embedder, [templates[0], *compress(templates[1:], embeddings.usable[1:])])
            is not None
        ):
            raise FaceError(
                f"Cannot enroll {name}: it shows several people.",
                _describe_faces(detections),
                (Reason.MULTIPLE_FACES,),
            )
    return replace(detections, faces=faces[:1])


def create_track_template(embedder: Embedder, track: FaceTrack, name: str) -> Template:
    """Return `embedder`'s template of the `track` of one photo or video, which errors call `name`."""
    reasons = track.reasons
    if not reasons:
        frames = embedder.embed(track.images, track.faces)
        frontal = select_frontal_template(embedder, frames, track.faces)
        reason = (
            get_quality_defect(frames)
            or check_identity_consistency(embedder, frames, track.faces, frontal).failure_reason
        )
        if not reason:
            return embedder.average_embeddings(frames)
        reasons = (reason,)
    raise FaceError(f"Cannot enroll {name}.", reasons[0].advice, reasons)


def merge_templates(matcher: Matcher, templates: Sequence[Template], names: Sequence[str]) -> Template:
    """Average one person's `templates` with `matcher`. Errors call them `names`."""
    if (non_mated_index := find_non_mated_index(matcher, templates)) is not None:
        raise FaceError(
            f"{names[non_mated_index]} does not look like the person in {names[0]}.",
            "Enroll clear photos of one person.",
            (Reason.FACE_CHANGED,),
        )
    mean, _ = matcher.average_templates(templates, np.ones(len(templates)))
    equivalents = tuple(
        get_matcher(group[0]).average_templates(group, np.ones(len(group)))[0]
        for group in zip(*(template.equivalents for template in templates), strict=False)  # if all have one
    )
    components = tuple(component for template in templates for component in _get_components(template))
    if len(components) == 1:
        return replace(mean, equivalents=equivalents)
    return MergedTemplate(
        mean.vector,
        mean.masked,
        mean.model,
        scorer=mean.scorer,
        equivalents=equivalents,
        components=components,
    )


def add_equivalents(template: Template, embedders: Sequence[Embedder], track: FaceTrack) -> Template:
    """Return `template` with an equivalent by each of `embedders`, from the `track` that it was made from."""
    equivalents = (model.average_embeddings(model.embed(track.images, track.faces)) for model in embedders)
    return replace(template, equivalents=tuple(equivalents))


def compute_update_threshold(pair_threshold: float) -> float:
    """Return the score needed to be averaged into a template whose 1:1 threshold is `pair_threshold`."""
    return pair_threshold + _UPDATE_MARGIN * (1 - pair_threshold)


def require_safe_update(
    matcher: Matcher, name: str, stored: Template, template: Template, pair_thresholds: Sequence[float]
) -> None:
    """Raise `DuplicateError` unless every photo in `template` reaches the update threshold with `stored`.

    A false match that is averaged in would make all of that person's photos match from then on.

    Args:
        matcher: Scores the templates.
        name: The enrolled person, for the error message.
        stored: Their template.
        template: The template to add.
        pair_thresholds: The 1:1 thresholds for pairs with 0, 1 and 2 masked faces.
    """
    for component in map(matcher.select_equivalent, _get_components(template)):
        score = matcher.score(stored, component)
        pair_threshold = pair_thresholds[stored.masked + component.masked]
        if score < pair_threshold:
            raise DuplicateError(
                f"Cannot enroll {name!r}: that name belongs to another face.",
                "Choose another name, or replace that person (--replace).",
            )
        if score < (update_threshold := compute_update_threshold(pair_threshold)):
            raise DuplicateError(
                f"Cannot enroll {name!r}: a photo scores {score:.3f} against the stored template, "
                f"and adding to it needs {update_threshold:.3f}.",
                "Use a clearer photo. If it is certainly the same person, add it (--force) "
                "or replace the template (--replace).",
            )


def _get_components(template: Template) -> tuple[Template, ...]:
    return template.components if isinstance(template, MergedTemplate) else (template,)


def _describe_faces(detections: FrameDetections) -> str:
    positions = (face.centre / detections.image.shape[1::-1] for face in detections.faces)
    listed = "; ".join(
        f"{index} is {x:.0%} across and {y:.0%} down" for index, (x, y) in enumerate(positions)
    )
    return f"Crop the photo, or choose a face by its number (--face): {listed}."
