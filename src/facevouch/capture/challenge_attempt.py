"""An attempt with a challenge: verification of each move, and selection of the frames to score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from facevouch.capture.bystanders import crop_out_bystanders
from facevouch.capture.challenge import Challenge, HeadRotation, Pose, measure_rotation
from facevouch.capture.identity import SubjectReference
from facevouch.capture.probes import build_probe
from facevouch.capture.step import Direction, Step
from facevouch.concurrency import map_parallel
from facevouch.faces.face import Face, Image
from facevouch.faces.probe import Probe
from facevouch.faces.shot_detection import CUT_THRESHOLD, compute_scene_change
from facevouch.faces.track import FrameDetections
from facevouch.liveness.planarity import compute_planar_residual
from facevouch.reasons import Reason

# A rotation's planar residual must reach this multiple of two stable frames' residual, within these bounds.
_NOISE_FACTOR, _RESIDUAL_BOUNDS, _MASKED_RESIDUAL_BOUNDS = 2.5, (0.03, 0.08), (0.04, 0.08)
_PLANAR_RESIDUAL_RATIO = 0.4  # a smaller fraction of that threshold indicates a planar artefact
_MIN_SCENE_CHANGE = 0.1  # below this, the landmarks have drifted on a static face
_MASKED_GAIN = 1.25  # a smaller rotation counts, because a masked face soon stops matching as it turns
_MASKED_HOLD_SECONDS = 0.09  # the pose of a single masked frame can be an outlier
_SWAP_GAP_SECONDS = 0.5  # after a gap this long, one image could have been replaced by another


def get_pose(detections: FrameDetections) -> Pose:
    """Return the pose of the first face in `detections`."""
    return Pose(detections.faces[0].yaw, detections.faces[0].pitch)


@dataclass(slots=True)
class _MoveRun:
    """Consecutive frames that are classified as the same move."""

    move: Direction | None
    start_time: float
    verified_frame: FrameDetections | None = None  # the first with a non-planar rotation of the subject


class ChallengeAttempt:
    """Selects the most frontal frame before each move, and the frame that verified the move.

    Args:
        subject: The identity that every selected frame must match.
        stable_frames: At least two frames, which set the neutral pose and the noise level.
        detect_faces: Returns all faces in an image, to locate bystanders.
    """

    def __init__(
        self,
        subject: SubjectReference,
        stable_frames: Sequence[FrameDetections],
        detect_faces: Callable[[Image], list[Face]],
    ) -> None:
        self.subject = subject
        self.is_rotated = False
        self._detect_faces = detect_faces
        poses = [get_pose(frame) for frame in stable_frames]
        self._neutral_pose = Pose(*np.median(poses, axis=0).tolist())
        self._challenge = Challenge(stable_frames[-1].timestamp)
        self._selected_frames: list[FrameDetections] = []
        self._previous_frame = self._frontal_frame = stable_frames[-1]
        # It replaces `_frontal_frame` if it matches the subject.
        self._frontal_candidate: FrameDetections | None = None
        self._candidate_magnitude = np.inf
        self._move_run = _MoveRun(None, stable_frames[-1].timestamp)
        self._cut_moves: set[int] = set()
        self._compute_residual = partial(compute_planar_residual, is_masked=subject.is_masked)
        noise = self._compute_residual(*map(_unpack_frame, stable_frames[-2:]), is_horizontal=True)
        bounds = _MASKED_RESIDUAL_BOUNDS if subject.is_masked else _RESIDUAL_BOUNDS
        self._residual_threshold = float(np.clip(_NOISE_FACTOR * noise, *bounds))

    @property
    def step(self) -> Step:
        """The current prompt and progress."""
        challenge = self._challenge
        return Step(
            prompt=challenge.prompt,
            progress=challenge.progress,
            completed_moves=challenge.completed_moves,
            total_moves=challenge.total_moves,
        )

    @property
    def is_complete(self) -> bool:
        return self._challenge.is_complete

    @property
    def is_overdue(self) -> bool:
        return self._challenge.is_overdue(self._previous_frame.timestamp)

    def update(self, detections: FrameDetections) -> tuple[Reason, ...]:
        """Process `detections`, which contain the face. Return reasons if the attempt fails."""
        gain = _MASKED_GAIN if self.subject.is_masked else 1
        rotation = measure_rotation(get_pose(detections), self._neutral_pose, gain)
        follows_gap = detections.timestamp - self._previous_frame.timestamp > _SWAP_GAP_SECONDS
        if rotation.magnitude <= self._candidate_magnitude or follows_gap:
            self._frontal_candidate, self._candidate_magnitude = detections, rotation.magnitude
        if self._challenge.prompt != "centre" and _is_cut(self._previous_frame, detections):
            self._cut_moves.add(len(self._selected_frames))
        if rotation.move != self._move_run.move:
            self._move_run = _MoveRun(rotation.move, detections.timestamp)
        self._previous_frame, self.is_rotated = detections, rotation.magnitude >= 1
        failure = self._challenge.update(rotation, detections.timestamp)
        if failure == Reason.WRONG_MOVE or (not failure and rotation.move == self._challenge.prompt):
            failure = self._evaluate_move(detections, rotation, is_wrong=bool(failure))
        if failure == Reason.WRONG_MOVE and self._challenge.suggests_mirroring(rotation):
            return failure, Reason.MIRRORED_CAMERA
        return (failure,) if failure else ()

    def handle_face_lost(self, timestamp: float) -> bool:
        """Waive the move at `timestamp`, which may have turned the face out of view.

        Return whether it was waived.
        """
        return self._challenge.waive_direction(timestamp)

    def build_probe(self) -> Probe:
        """Return the probe of the selected frames, with bystanders cropped out."""
        frames = self._selected_frames
        first_faces, last_faces = map_parallel(self._detect_faces, (frames[0].image, frames[-2].image))
        selected_frames = [crop_out_bystanders(first_faces + last_faces, frame) for frame in frames]
        # A slide show of photos has a cut in nearly every move.
        is_edited = len(self._cut_moves) > len(selected_frames) / 4
        return build_probe(selected_frames, is_edited=is_edited, has_verified_rotation=True)

    def _evaluate_move(
        self, rotated_frame: FrameDetections, rotation: HeadRotation, *, is_wrong: bool
    ) -> Reason | None:
        """Verify a move. Landmarks can drift under a mask, so a wrong move needs the same verification."""
        move_run, now = self._move_run, rotated_frame.timestamp
        if not move_run.verified_frame:
            residual_ratio = self._compute_residual_ratio(rotated_frame, rotation)
            if residual_ratio >= 1 and self.subject.is_matched(rotated_frame):
                move_run.verified_frame = rotated_frame
            elif (
                not is_wrong
                and residual_ratio < _PLANAR_RESIDUAL_RATIO
                and _has_moved(self._frontal_frame, rotated_frame)
            ):
                # Stop now, or the artefact could be rotated until one degraded frame has a high residual.
                return None if self._challenge.waive_direction(now) else Reason.FLAT_TURN
        is_too_brief = self.subject.is_masked and now - move_run.start_time < _MASKED_HOLD_SECONDS
        if not move_run.verified_frame or is_too_brief:
            return None
        if is_wrong:
            return Reason.WRONG_MOVE
        self._selected_frames += [self._frontal_frame, move_run.verified_frame]
        self._frontal_candidate, self._candidate_magnitude = None, np.inf
        self._challenge.confirm_move(now)
        return None

    def _compute_residual_ratio(self, rotated_frame: FrameDetections, rotation: HeadRotation) -> float:
        """Return the planar residual over its threshold, against the frontal frame or its mirror image."""
        # Without the identity check, another person's image could serve as the frontal frame.
        if self._frontal_candidate and self.subject.is_matched(self._frontal_candidate):
            self._frontal_frame = self._frontal_candidate
        self._frontal_candidate = None
        image, face = _unpack_frame(self._frontal_frame)
        rotated, is_horizontal = _unpack_frame(rotated_frame), rotation.is_horizontal
        residual = self._compute_residual((image, face), rotated, is_horizontal=is_horizontal)
        if residual >= self._residual_threshold:
            mirrored = np.ascontiguousarray(image[:, ::-1]), face.mirror(image.shape[1])
            residual = min(residual, self._compute_residual(mirrored, rotated, is_horizontal=is_horizontal))
        return residual / self._residual_threshold


def _unpack_frame(detections: FrameDetections) -> tuple[Image, Face]:
    return detections.image, detections.faces[0]


def _has_moved(first: FrameDetections, second: FrameDetections) -> bool:
    return compute_scene_change(_unpack_frame(first), (second.image, first.faces[0])) > _MIN_SCENE_CHANGE


def _is_cut(first: FrameDetections, second: FrameDetections) -> bool:
    """Return whether the scene changes both in a fixed region and in one that follows the face."""
    before, faces = _unpack_frame(first), (first.faces[0], second.faces[0])
    return all(compute_scene_change(before, (second.image, face)) > CUT_THRESHOLD for face in faces)
