"""Running the motion model, which detects motion that no warp of a single image explains."""

from dataclasses import dataclass

import cv2
import numpy as np

from facevouch.card import MotionCard
from facevouch.faces.track import FaceTrack
from facevouch.liveness.alignment import make_aligned_clip
from facevouch.liveness.appearance import run_on_clip, sigmoid
from facevouch.liveness.clips import Clip
from facevouch.runtime.runner import Runner


@dataclass(frozen=True, slots=True)
class MotionMeasurements:
    """Scores are from 0 to 1, and higher means live."""

    score: float
    residual_score: float | None = None  # after `freeze_most_active_region`; None if it was not needed
    travel: float = 0  # the range of the face's position or size, in face sizes


@dataclass(frozen=True, slots=True)
class MotionScorer:
    """The motion model. It is thread-safe if `runner` is."""

    card: MotionCard
    runner: Runner

    def measure(self, track: FaceTrack, *, early_exit: bool = False) -> MotionMeasurements:
        """Score the frames of `track`. With `early_exit`, a failing score skips the residual score."""
        card, clip = self.card, make_aligned_clip(track, self.card.input.size)
        score, residual_score = self._score(clip), None
        if card.local_threshold and (score >= card.threshold or not early_exit):
            residual_score = self._score(freeze_most_active_region(clip, card.local_fraction))
        boxes = np.array([[*face.centre, face.size] for face in track.faces])
        travel = np.ptp(boxes, axis=0).max() / np.median(boxes[:, 2])
        return MotionMeasurements(score, residual_score, float(travel))

    def _score(self, clip: Clip) -> float:
        logits, _, _ = run_on_clip(self.runner, clip, self.card.name)
        return float(sigmoid(logits.mean()))


def freeze_most_active_region(clip: Clip, fraction: float) -> Clip:
    """Set the `fraction` of face pixels that change most in an aligned `clip` to their temporal median."""
    frames, scale = clip.frames.astype(np.float32), clip.frames.shape[1] / 64
    median = np.median(frames, axis=0)
    change = cv2.GaussianBlur(np.square(frames - median).mean(axis=(0, 3)), (0, 0), 3 * scale)
    is_active = change > np.quantile(change[frames[0, ..., 2] > 0], 1 - fraction)
    weights = cv2.GaussianBlur(is_active.astype(np.float32), (0, 0), 1.5 * scale)[..., None]
    return Clip((frames + (median - frames) * weights).round().astype(np.uint8), clip.landmarks)
