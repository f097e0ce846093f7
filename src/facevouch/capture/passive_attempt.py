"""An attempt without a challenge: it asks for a blink or speech, and ends once it has seen motion."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from math import floor

from facevouch.capture.bystanders import crop_out_bystanders
from facevouch.capture.identity import SubjectReference
from facevouch.capture.probes import build_probe
from facevouch.capture.step import Step
from facevouch.faces.face import Face, Image
from facevouch.faces.frame_selection import MOTION_FRAME_COUNT, select_motion_frames
from facevouch.faces.probe import Probe
from facevouch.faces.shot_detection import ThumbnailBuffer
from facevouch.faces.track import FaceTrack, FrameDetections, build_face_track
from facevouch.media.source import StillFrame
from facevouch.reasons import Reason

# In seconds. Each test is one more chance for a photo to pass, so there are few.
_MIN_DURATION, _MAX_DURATION, _TEST_INTERVAL = 2.0, 8.0, 1.0
_WINDOW_SECONDS = 3.0
_MIN_SAMPLE_INTERVAL_SECONDS = 0.08  # shorter than a blink


class PassiveAttempt:
    """Tests the latest frames for motion. The frames of the last test are the ones that are scored.

    Args:
        subject: The identity that the last frame must not contradict.
        first_frame: The frame that starts the attempt.
        detect_faces: Returns all faces in an image, to locate bystanders.
        has_motion: Returns whether a track passes the verdict's motion rule.
    """

    is_rotated = is_overdue = False

    def __init__(
        self,
        subject: SubjectReference,
        first_frame: FrameDetections,
        detect_faces: Callable[[Image], list[Face]],
        has_motion: Callable[[FaceTrack], bool],
    ) -> None:
        self.subject = subject
        self.is_complete = False
        self._detect_faces, self._has_motion = detect_faces, has_motion
        self._window: deque[FrameDetections] = deque()
        self._selected_frames: list[FrameDetections] = []
        self._thumbnails, self._start_time = ThumbnailBuffer(), first_frame.timestamp
        self._duration, self._next_test_duration = 0.0, _MIN_DURATION
        self.update(replace(first_frame, faces=first_frame.faces[:1]))

    @property
    def step(self) -> Step:
        """The request for motion. It is guidance, so that the prompts stay those of a challenge."""
        progress = min(self._duration / (_MAX_DURATION + _TEST_INTERVAL), 1)
        return Step(prompt="centre", guidance=(Reason.BLINK_OR_SPEAK,), progress=progress)

    def update(self, detections: FrameDetections) -> tuple[Reason, ...]:
        """Process `detections`, which contain the face. Return reasons if the attempt fails."""
        now, window = detections.timestamp, self._window
        self._duration = now - self._start_time
        self._thumbnails.add(now, StillFrame(detections.image))
        if window and now - window[-1].timestamp < _MIN_SAMPLE_INTERVAL_SECONDS:
            return ()
        window.append(detections)
        while window[0].timestamp < now - _WINDOW_SECONDS:
            window.popleft()
        if self._duration < self._next_test_duration:
            return ()
        if len(window) < MOTION_FRAME_COUNT:  # the camera is slow, or the face was out of view
            return (Reason.FACE_LOST,) if self._duration >= _MAX_DURATION else ()
        self._next_test_duration = floor(self._duration) + _TEST_INTERVAL
        track = build_face_track(window)
        positions = select_motion_frames(track)
        self._selected_frames = [window[position] for position in positions]
        self.is_complete = self._duration >= _MAX_DURATION or self._has_motion(
            track.select_positions(positions)
        )
        # The final frame may be the first that shows another person.
        return (Reason.FACE_LOST,) if self.is_complete and self.subject.is_replaced(detections) else ()

    def handle_face_lost(self, timestamp: float) -> bool:
        """Return False at any `timestamp`: there is no move to waive."""
        return False

    def build_probe(self) -> Probe:
        """Return the probe of the selected frames, with bystanders cropped out."""
        frames = self._selected_frames
        is_edited = self._thumbnails.is_edited(build_face_track(frames))
        bystanders = self._detect_faces(frames[-1].image)
        return build_probe([crop_out_bystanders(bystanders, frame) for frame in frames], is_edited=is_edited)
