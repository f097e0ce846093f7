"""Tracking of one face through the sampled frames of a video."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from facevouch.concurrency import open_thread_pool
from facevouch.faces import quality
from facevouch.faces.face import Face, Image
from facevouch.faces.finder import FaceFinder
from facevouch.media.source import Source
from facevouch.reasons import Reason

# The maximum decoded side in pixels. A photo may be an ID scan, in which the face is small.
MAX_VIDEO_SIDE, _MAX_PHOTO_SIDE = 1280, 2560
_COMPARABLE_SIZE_RATIO = 0.7


@dataclass(frozen=True, slots=True)
class FrameDetections:
    """One frame and the faces detected in it, largest first."""

    index: int
    timestamp: float
    image: Image
    faces: Sequence[Face]

    @property
    def dominant_faces(self) -> list[Face]:
        """The largest face, and every face of comparable size."""
        return [face for face in self.faces if face.size >= _COMPARABLE_SIZE_RATIO * self.faces[0].size]


@dataclass(frozen=True)
class FaceTrack:
    """The T frames that contain the face. It can be scored only if `reasons` is empty."""

    indices: tuple[int, ...]  # frame indices in the source
    timestamps: tuple[float, ...]
    images: tuple[Image, ...]
    faces: tuple[Face, ...]
    reasons: tuple[Reason, ...] = ()

    @cached_property
    def frame_qualities(self) -> list[quality.FrameQuality]:
        return list(map(quality.measure_frame_quality, self.images, self.faces))

    def assess_quality(self) -> quality.TrackQuality:
        """Return the track's image quality, or the defaults if it cannot be scored."""
        if self.reasons:
            return quality.TrackQuality()
        return quality.assess_track_quality(self.images, self.faces, self.frame_qualities)

    def rotate_upright(self) -> "FaceTrack":
        """Return the track rotated by right angles, so that the face is upright in most frames."""
        quarter_turns = int(np.bincount([face.quarter_turns for face in self.faces], minlength=1).argmax())
        images, faces = self.images, self.faces
        for _ in range(quarter_turns):
            matrices = (np.array([[0, 1, 0], [-1, 0, image.shape[1]]]) for image in images)
            faces = tuple(map(Face.warp, faces, matrices))
            images = tuple(np.ascontiguousarray(np.rot90(image)) for image in images)
        return replace(self, images=images, faces=faces)

    def select_frames(self, frame_indices: np.ndarray) -> "FaceTrack":
        """Return the sub-track of the frames whose indices in the source are in `frame_indices`."""
        return self.select_positions(np.flatnonzero(np.isin(self.indices, frame_indices)))

    def select_positions(self, positions: Iterable[int]) -> "FaceTrack":
        """Return the sub-track of the frames at `positions`, which index this track."""
        rows = [(self.indices[i], self.timestamps[i], self.images[i], self.faces[i]) for i in positions]
        indices, timestamps, images, faces = zip(*rows, strict=True) if rows else ((),) * 4
        return FaceTrack(indices, timestamps, images, faces, self.reasons)


def detect_faces_in_frames(
    source: Source, indices: Iterable[int], finder: FaceFinder
) -> list[FrameDetections]:
    """Decode the frames of `source` at `indices`, and locate their faces with `finder`."""
    requested_indices = sorted(set(map(int, indices)))
    images = source.read(requested_indices, _MAX_PHOTO_SIDE if source.is_photo else MAX_VIDEO_SIDE)
    frames, previous_face = [], None
    with open_thread_pool() as decoder:
        for index, future in [(index, decoder.submit(next, images)) for index in requested_indices]:
            image = future.result()
            faces = finder.find_faces(image, previous_face, search_rotated_tiles=source.is_photo)
            previous_face = faces[0] if faces else previous_face
            frames.append(FrameDetections(index, float(source.seconds[index]), image, faces))
    # Frames before the first detection were searched without a hint, so search them again, backwards.
    first_position = next((position for position, frame in enumerate(frames) if frame.faces), 0)
    for position in reversed(range(first_position)):
        if next_faces := frames[position + 1].faces:
            faces = finder.find_faces(frames[position].image, next_faces[0], search_rotated_tiles=False)
            frames[position] = replace(frames[position], faces=faces)
    return frames


def build_face_track(frames: Sequence[FrameDetections]) -> FaceTrack:
    """Track the largest face through `frames`, and record the reasons why it cannot be scored."""
    frames_with_faces = [frame for frame in frames if frame.faces]
    if not frames_with_faces:
        is_dark = quality.is_dark([frame.image[::8, ::8] for frame in frames])
        return FaceTrack((), (), (), (), (Reason.TOO_DARK if is_dark else Reason.NO_FACE,))

    faces = [frames_with_faces[0].faces[0]]
    # Among faces of comparable size, select the nearest to the previous one.
    for frame in frames_with_faces[1:]:
        faces.append(min(frame.dominant_faces, key=lambda face: np.hypot(*(face.centre - faces[-1].centre))))
    track = FaceTrack(
        tuple(frame.index for frame in frames_with_faces),
        tuple(frame.timestamp for frame in frames_with_faces),
        tuple(frame.image for frame in frames_with_faces),
        tuple(faces),
    )

    reasons = []
    if len(frames_with_faces) <= len(frames) / 2:
        reasons.append(Reason.FACE_LOST)
    if sum(len(frame.dominant_faces) > 1 for frame in frames_with_faces) >= len(frames_with_faces) / 2:
        reasons.append(Reason.MULTIPLE_FACES)
    reasons += quality.find_failure_reasons(faces, track.frame_qualities)
    return replace(track, reasons=tuple(reasons)) if reasons else track
