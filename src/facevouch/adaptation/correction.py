"""A linear correction to a model's logits, fitted on its own features."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.linear_model import Ridge

from facevouch.adaptation.synthetic_attacks import SyntheticAttacks
from facevouch.decision import LivenessMeasurements
from facevouch.evaluation.liveness.scores import ScoreTable
from facevouch.liveness.appearance import AppearanceOutput

_TARGET_MARGIN = 2.0  # each sample's distance from the threshold, in logits
_RIDGE_PENALTY = 0.02  # fixed, since a few subjects are too few to tune it
_SYNTHETIC_WEIGHT = 0.15  # the fraction of the attacks' weight; more degrades the fit to the real attacks


class Correction(NamedTuple):
    """Adds `features @ weight + bias` to the logit of every head."""

    weight: np.ndarray  # (F,)
    bias: float

    def compute_logits(self, scores: ScoreTable) -> np.ndarray:
        """Return the corrected logits (N,) of the appearance `scores`, which include features."""
        return to_logits(scores.values) + np.asarray(scores.features) @ self.weight + self.bias

    def apply_to(self, measurements: LivenessMeasurements) -> LivenessMeasurements:
        """Return `measurements` as the corrected model would produce them."""

        def correct_output(output: AppearanceOutput) -> AppearanceOutput:
            logit_shifts = output.features @ self.weight + self.bias
            return replace(output, logits=output.logits + logit_shifts[:, None])

        first_frame = correct_output(measurements.first_frame) if measurements.first_frame else None
        appearance = tuple(map(correct_output, measurements.appearance))
        return replace(measurements, first_frame=first_frame, appearance=appearance)


def to_logits(scores: np.ndarray | float) -> np.ndarray:
    """Return the logits of `scores`, clipped so that 0 and 1 are finite."""
    return logit(np.clip(scores, 1e-12, 1 - 1e-12))


def fit_correction(scores: ScoreTable, synthetic: SyntheticAttacks, threshold: float) -> Correction:
    """Fit a ridge regression to each sample's shortfall from the target margin around `threshold`.

    A sample that has the margin has a target of zero, which minimises the change to the model.

    Args:
        scores: The appearance scores and features of the real samples.
        synthetic: Further attacks.
        threshold: The original model's threshold, from 0 to 1.
    """
    real, synthetic_count = scores.select(scores.is_scored), len(synthetic.values)
    features = np.concatenate([np.asarray(real.features), synthetic.features])
    margins = to_logits(np.concatenate([real.values, synthetic.values])) - to_logits(threshold)
    live = np.concatenate([real.live, np.zeros(synthetic_count, dtype=bool)])
    targets = np.where(
        live, np.maximum(_TARGET_MARGIN - margins, 0), np.minimum(-_TARGET_MARGIN - margins, 0)
    )

    synthetic_weight = _SYNTHETIC_WEIGHT if synthetic_count else 0
    real_weights = np.where(real.live, 1 / real.live.sum(), (1 - synthetic_weight) / (~real.live).sum())
    synthetic_weights = np.full(synthetic_count, synthetic_weight / max(synthetic_count, 1))
    sample_weights = np.concatenate([real_weights, synthetic_weights]) / 2

    std = features.std(axis=0)
    # A feature with low variance here may vary widely on other data, so its scale is bounded below.
    scale = (std + max(np.median(std), 1e-3)) * len(std) ** 0.5 / 2
    ridge = Ridge(_RIDGE_PENALTY).fit(features / scale, targets, sample_weights)
    return Correction(ridge.coef_ / scale, float(ridge.intercept_))
