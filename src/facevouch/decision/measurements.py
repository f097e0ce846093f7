"""The input of `decide`: what the models measured, as plain picklable data."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from facevouch.decision.results import Check
from facevouch.faces.quality import TrackQuality
from facevouch.liveness.appearance import AppearanceOutput
from facevouch.liveness.motion import MotionMeasurements
from facevouch.reasons import Reason
from facevouch.recognition.template import Template

MIN_VIDEO_FRAMES = 4
MIN_VIDEO_SECONDS = 0.95  # from the first frame of a one-second video to its last


def is_video(timestamps: Sequence[float] | np.ndarray) -> bool:
    """Return whether frames at `timestamps` (N,), in seconds, are enough to score motion."""
    return len(timestamps) >= MIN_VIDEO_FRAMES and bool(timestamps[-1] - timestamps[0] >= MIN_VIDEO_SECONDS)


@dataclass(frozen=True, slots=True, kw_only=True)
class LivenessMeasurements:
    """What the liveness rules need to know about one input."""

    input: str | None = None  # the input's path, if it has one
    is_photo: bool = False
    is_video: bool = False  # see `is_video`; a short clip is neither a photo nor a video
    is_edited: bool | None = None  # None: shot boundaries were not searched for
    has_verified_rotation: bool = False  # a challenge verified head rotations, which replace `motion`
    failure_reasons: tuple[Reason, ...] = ()  # a failure to acquire: the fields below are then unset
    first_frame: AppearanceOutput | None = None  # the most frontal frame; None if no early exit applies
    appearance: tuple[AppearanceOutput, ...] = ()  # of all selected frames; empty after an early exit
    quality: TrackQuality = field(default_factory=TrackQuality)
    motion: MotionMeasurements | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class MatchMeasurements:
    """The similarity of two faces."""

    score: float | None  # None: one of them has no template
    threshold: float  # the matcher's, for these faces' masks and, in a search, the gallery's size
    model: str
    masked: bool = False  # whether either face wears a mask
    failure_reasons: tuple[Reason, ...] = ()
    person: str | None = None  # in a search, the best candidate's name
    has_close_runner_up: bool = False  # in a search, whether another candidate scores almost as high


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsistencyMeasurements:
    """Which frames of a video match the reference individually."""

    is_matched: tuple[bool, ...]  # for each frame of the face track
    matched_timestamps: tuple[float, ...]
    failure_reason: Reason | None = None
    template: Template | None = None  # the mean of the matched frames, unless there is a `failure_reason`
    motion: MotionMeasurements | None = None  # of the matched frames alone, if `covers` holds

    @property
    def is_partial(self) -> bool:
        """Whether some frames are unmatched, and too poor or too rotated to be non-mated."""
        return self.failure_reason is None and not all(self.is_matched)

    def covers(self, check: Check) -> bool:
        """Return whether `check` can be supported by the matched frames alone."""
        return not check.has_verified_rotation and set(check.seconds) <= set(self.matched_timestamps)


@dataclass(frozen=True, slots=True, kw_only=True)
class VerificationMeasurements:
    """What the rules need to know about a video and its reference."""

    liveness: LivenessMeasurements
    match: MatchMeasurements
    consistency: ConsistencyMeasurements | None = None  # None unless the match passed
