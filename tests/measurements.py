"""Measurements and a policy for testing the decision rules with no model loaded."""

import numpy as np
from scipy.special import logit

from facevouch.card import ClipSpec, LivenessCard, MotionCard
from facevouch.decision import LivenessMeasurements, Policy
from facevouch.liveness.appearance import AppearanceOutput
from facevouch.liveness.motion import MotionMeasurements

POLICY = Policy(
    liveness=LivenessCard(
        name="appearance",
        threshold=0.5,
        close_up_threshold=0.62,
        families={"paper_mask": 0},
        input=ClipSpec(sure_margin=0.8),
    ),
    motion=MotionCard(name="motion", threshold=0.7, flat_threshold=0.1, local_threshold=0.9),
)


def make_output(score, timestamp=0.0):
    """Return the output of a model with one head, for one frame with this `score`."""
    return AppearanceOutput(logit([[score]]), np.zeros((1, 1)), np.zeros((1, 2), np.float32), (timestamp,))


def make_liveness(score=0.8, **overrides):
    """Return measurements of a video with the appearance `score`. By default, it passes every rule."""
    defaults = {
        "is_video": True,
        "is_edited": False,
        "appearance": (make_output(score),),
        "motion": MotionMeasurements(0.8, residual_score=0.8),
    }
    return LivenessMeasurements(**defaults | overrides)
