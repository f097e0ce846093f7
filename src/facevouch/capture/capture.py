"""The capture state machine, which takes camera frames one at a time, from guidance to the verdict."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf, isfinite
from numbers import Real

import cv2
import numpy as np

from facevouch.capture.backoff import FailureBackoff
from facevouch.capture.challenge_attempt import ChallengeAttempt, get_pose
from facevouch.capture.guidance import get_guidance, is_frontal, is_large_enough
from facevouch.capture.identity import SubjectReference
from facevouch.capture.passive_attempt import PassiveAttempt
from facevouch.capture.probes import build_failed_probe
from facevouch.capture.step import Step
from facevouch.capture.tracker import FaceTracker
from facevouch.decision import Verdict
from facevouch.errors import MediaError, SetupError
from facevouch.faces.face import Image
from facevouch.faces.finder import FaceFinder
from facevouch.faces.probe import Probe
from facevouch.faces.track import MAX_VIDEO_SIDE, FaceTrack, FrameDetections
from facevouch.media.source import ImageInput, open_media
from facevouch.reasons import Reason
from facevouch.recognition.embedder import Embedder

# In seconds. An interval below the minimum skips the frame, a median above `_SLOW_FRAME_INTERVAL` is
# reported as too slow, and one interval above the maximum aborts the attempt.
_MIN_FRAME_INTERVAL, _SLOW_FRAME_INTERVAL, _MAX_FRAME_INTERVAL = 1 / 45, 1 / 3, 1.5
_STABLE_SECONDS, _STABLE_SHIFT, _STABLE_DEGREES = 0.39, 0.15, 10  # the shift is in face sizes
_FACE_LOST_TIMEOUT_SECONDS = 2.0
_IDENTITY_CHECK_SECONDS = 1.0  # between identity checks

Attempt = ChallengeAttempt | PassiveAttempt


class Capture:
    """A stream of attempts, created by `Verifier.capture`. It is not thread-safe.

    Args:
        finder: Detects and tracks the face.
        embedder: Checks that the subject stays the same.
        evaluate_probe: Returns the verdict for a finished attempt.
        has_motion: Returns whether a track passes the verdict's motion rule.
        challenge: Whether an attempt prompts for head rotations.
        bgr: Whether arrays are BGR instead of RGB.
        mirrored: Whether frames are mirrored, and must be flipped back.
        start_over: Whether a lost face or a stalled camera restarts the attempt with no verdict.
    """

    def __init__(
        self,
        finder: FaceFinder,
        embedder: Embedder,
        evaluate_probe: Callable[[Probe], Verdict],
        has_motion: Callable[[FaceTrack], bool],
        *,
        challenge: bool,
        bgr: bool,
        mirrored: bool,
        start_over: bool,
    ) -> None:
        self._tracker, self._embedder, self._evaluate_probe = FaceTracker(finder), embedder, evaluate_probe
        self._has_motion = has_motion
        self._has_challenge, self._may_restart = challenge, start_over
        self._is_bgr, self._is_mirrored = bgr, mirrored
        self._backoff = FailureBackoff()
        self._timestamps: deque[float] = deque(maxlen=5)
        self._last_step = Step()
        self._stable_frames: list[FrameDetections] = []
        self._quality_defect: Reason | None = None  # why the last stable face could not be recognised
        self._attempt: Attempt | None = None
        self._build_final_probe: Callable[[], Probe] | None = None  # set while an attempt awaits scoring
        self._final_subject: SubjectReference | None = None
        self._accepted_subject: SubjectReference | None = None  # accepted, and in view since then
        self._last_seen_time = self._identity_check_time = -inf

    def push(self, frame: ImageInput, seconds: float) -> Step:
        """Process one frame, and return the prompt, guidance and verdict that follow from it.

        Args:
            frame: A uint8 array (H, W, 3) or an encoded image.
            seconds: The frame's timestamp in seconds, not less than the previous one.
        """
        step = self.process_frame(frame, seconds)
        return replace(step, verdict=self.score_attempt()) if step.is_complete else step

    def process_frame(self, frame: ImageInput, seconds: float) -> Step:
        """Process `frame` and `seconds` as `push` does, but compute no verdict.

        If the step `is_complete`, call `score_attempt` next. Another frame would discard the attempt.
        """
        is_finite = isinstance(seconds, Real) and isfinite(seconds)
        if not is_finite or seconds < max(self._timestamps, default=-inf):
            raise MediaError(
                f"`seconds` must be a finite number that increases with each frame; got {seconds!r}."
            )
        if self._timestamps and seconds - self._timestamps[-1] < _MIN_FRAME_INTERVAL:
            return Step() if self._last_step.is_complete else self._last_step
        image = self._decode_frame(frame)
        self._timestamps.append(seconds)
        attempt, self._build_final_probe = self._attempt, None
        self._last_step = self._advance_attempt(attempt, image) if attempt else self._prepare_attempt(image)
        return self._last_step

    def score_attempt(self) -> Verdict:
        """Return the verdict of the attempt that the last call of `process_frame` completed."""
        # Reset first: if evaluation raises, these frames must not be credited to the next person in view.
        build_probe, self._build_final_probe = self._build_final_probe, None
        if build_probe is None:
            raise SetupError(
                "No attempt awaits a verdict.", "Call this once, after a step with `is_complete`."
            )
        verdict = self._evaluate_probe(build_probe())
        if verdict.decision in ("live", "accept"):
            self._accepted_subject = self._final_subject
            self._backoff.record_success()
        elif Reason.TOO_FEW_FRAMES not in verdict.reasons:
            self._backoff.record_failure(self._timestamps[-1])
        return verdict

    def _decode_frame(self, frame: ImageInput) -> Image:
        with open_media([frame]) as source:
            image = next(source.read([0], MAX_VIDEO_SIDE))
        if self._is_mirrored:
            image = np.asarray(cv2.flip(image, 1))
        if not isinstance(frame, np.ndarray):
            return image
        # Both branches copy, because a camera may write its next frame into the same array.
        return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB)) if self._is_bgr else image.copy()

    def _prepare_attempt(self, image: Image) -> Step:
        """Return guidance, and start an attempt once the face is stable and of sufficient quality."""
        now = self._timestamps[-1]
        detections = FrameDetections(0, now, image, self._tracker.track_all_faces(image, now))
        if self._is_accepted_subject_present(detections):
            return Step()
        if self._backoff.is_paused(now):
            return Step(guidance=(Reason.TOO_MANY_ATTEMPTS,) if self._backoff.is_extended else ())
        reasons = (Reason.TOO_FEW_FRAMES,) if self._is_frame_rate_low() else get_guidance(detections)
        if not reasons and not is_frontal(detections.faces[0]):
            reasons = (Reason.TURNED_AWAY,)
        if reasons:
            self._stable_frames, self._quality_defect = [], None
            return Step(guidance=reasons)
        if not self._update_stability(detections):
            return Step(guidance=(self._quality_defect or Reason.HOLD_STILL,))
        subject, stable_frames = SubjectReference(self._embedder, detections), self._stable_frames
        self._stable_frames, self._quality_defect, self._identity_check_time = [], subject.quality_defect, now
        if self._has_challenge and subject.is_masked and not self._tracker.is_masked:
            # Start again: the neutral pose and the template need the same landmarks as the moves.
            self._tracker.is_masked = True
            return Step(guidance=(Reason.HOLD_STILL,))
        if subject.quality_defect:
            self._tracker.request_detection()
            return Step(guidance=(subject.quality_defect,))
        if self._has_challenge:
            self._attempt = ChallengeAttempt(subject, stable_frames, self._tracker.detect_faces)
        else:
            self._attempt = PassiveAttempt(subject, detections, self._tracker.detect_faces, self._has_motion)
        return self._attempt.step

    def _is_accepted_subject_present(self, detections: FrameDetections) -> bool:
        if detections.faces and is_large_enough(detections.image, detections.faces[0]):
            self._last_seen_time = detections.timestamp
            subject = self._accepted_subject
            if subject and self._claim_identity_check() and subject.is_replaced(detections):
                self._accepted_subject = None
        elif detections.timestamp - self._last_seen_time > _FACE_LOST_TIMEOUT_SECONDS / 2:
            self._accepted_subject = None
        return self._accepted_subject is not None

    def _update_stability(self, detections: FrameDetections) -> bool:
        """Record `detections`, and return whether the pose has been stable for long enough."""

        def is_similar_pose(earlier: FrameDetections) -> bool:
            face = detections.faces[0]
            shift = face.compute_shift(earlier.faces[0])
            rotation = np.abs(np.subtract(get_pose(detections), get_pose(earlier))).max()
            is_rotating = self._has_challenge and rotation > _STABLE_DEGREES
            return shift <= _STABLE_SHIFT * face.size and not is_rotating

        while not all(map(is_similar_pose, self._stable_frames)):
            del self._stable_frames[0]
        self._stable_frames.append(detections)
        stable_duration = detections.timestamp - self._stable_frames[0].timestamp
        return len(self._stable_frames) >= 3 and stable_duration >= _STABLE_SECONDS

    def _advance_attempt(self, attempt: Attempt, image: Image) -> Step:
        *_, previous_time, now = self._timestamps
        if now - previous_time > _MAX_FRAME_INTERVAL:
            return self._fail_attempt(attempt, Reason.TOO_FEW_FRAMES)
        tracked_faces = self._tracker.track_subject(image, now)
        faces = [face for face in tracked_faces if is_large_enough(image, face, tolerance=0.7)]
        detections = FrameDetections(0, now, image, faces)
        may_check_identity = attempt.is_overdue or not attempt.is_rotated  # a rotated face matches poorly
        was_lost = self._last_seen_time < previous_time
        must_check_identity = was_lost or (may_check_identity and self._claim_identity_check())
        if not faces or (must_check_identity and attempt.subject.is_replaced(detections)):
            self._tracker.request_detection()
            if now - self._last_seen_time > _FACE_LOST_TIMEOUT_SECONDS / 2 and attempt.handle_face_lost(now):
                self._last_seen_time = previous_time
            elif now - self._last_seen_time > _FACE_LOST_TIMEOUT_SECONDS:
                return self._fail_attempt(attempt, Reason.FACE_LOST)
        else:
            self._last_seen_time = now
            if failure_reasons := attempt.update(detections):
                return self._fail_attempt(attempt, *failure_reasons)
            if attempt.is_complete:
                return self._complete_attempt(attempt, attempt.build_probe)
            if attempt.is_overdue:
                self._tracker.request_detection()
        step = attempt.step
        return replace(step, guidance=get_guidance(detections) + step.guidance)

    def _fail_attempt(self, attempt: Attempt, *reasons: Reason) -> Step:
        if self._may_restart and reasons[0] in (Reason.FACE_LOST, Reason.TOO_FEW_FRAMES):
            self._attempt, self._tracker.is_masked = None, False
            if attempt.step.completed_moves:  # or covering the camera would draw new prompts without limit
                self._backoff.record_failure(self._timestamps[-1])
            return Step(guidance=reasons)
        if reasons[0] != Reason.WRONG_MOVE and self._is_frame_rate_low():
            reasons = (Reason.TOO_FEW_FRAMES,)
        return self._complete_attempt(attempt, partial(build_failed_probe, *reasons))

    def _complete_attempt(self, attempt: Attempt, build_probe: Callable[[], Probe]) -> Step:
        self._attempt, self._build_final_probe, self._final_subject = None, build_probe, attempt.subject
        self._tracker.is_masked = False
        self._backoff.start_pause(self._timestamps[-1])
        return replace(attempt.step, prompt=None, guidance=(), progress=1, is_complete=True)

    def _is_frame_rate_low(self) -> bool:
        return len(self._timestamps) > 2 and bool(np.median(np.diff(self._timestamps)) > _SLOW_FRAME_INTERVAL)

    def _claim_identity_check(self) -> bool:
        """Return whether an identity check is due, and if so restart its interval."""
        if self._timestamps[-1] - self._identity_check_time < _IDENTITY_CHECK_SECONDS:
            return False
        self._identity_check_time = self._timestamps[-1]
        return True
