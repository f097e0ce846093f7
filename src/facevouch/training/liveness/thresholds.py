"""The card of a newly trained model, with thresholds from held-out samples."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from facevouch.card import LivenessCard
from facevouch.data.liveness.manifest import Sample
from facevouch.data.liveness.scene_sampler import get_training_class
from facevouch.decision import LivenessMeasurements, Policy
from facevouch.evaluation.liveness.measured_samples import MeasuredSamples
from facevouch.evaluation.liveness.scores import ScoreTable
from facevouch.evaluation.liveness.threshold import (
    build_calibration_record,
    compute_model_threshold,
    enforce_apcer,
)
from facevouch.training.liveness.attack_type_heads import HeadSettings
from facevouch.training.liveness.finetune import LivenessRecipe
from facevouch.training.liveness.scoring import compute_appearance_scores

_NEUTRAL_THRESHOLD = 0.5  # logit 0: a sample passes if every head reaches its own threshold
_MIN_REAL_ATTACKS = 30  # of one type; fewer do not determine a quantile
_KERNEL_BANDWIDTH = 0.5  # in standard deviations of the values


def build_calibrated_card(
    recipe: LivenessRecipe, samples: Sequence[Sample], measurements: Sequence[LivenessMeasurements]
) -> LivenessCard:
    """Return the card for `recipe`, with thresholds set on the dev `samples` and their `measurements`."""
    mask, filter_text = select_calibration_rows(recipe, samples)
    samples, measurements = list(compress(samples, mask)), list(compress(measurements, mask))
    card = LivenessCard(
        name=recipe.name,
        input=recipe.input,
        threshold=_NEUTRAL_THRESHOLD,
        families=_compute_head_thresholds(recipe, samples, measurements),
        close_up_threshold=recipe.threshold.close_up,
        training_data=recipe.training_data,
        terms=recipe.terms,
    )
    dev = ScoreTable.from_samples(samples, compute_appearance_scores(measurements, card), Path())
    dev.require_both_classes("The dev data")
    apcer, folds = recipe.threshold.far, recipe.threshold.folds
    origin = f"out-of-fold scores, {folds} folds by source" if folds else "dev data, held out of training"
    record = build_calibration_record(dev, apcer, origin + filter_text)
    if card.families:  # each head has its own threshold, and a common shift would override them
        record = record.model_copy(update={"criterion": "bpcer and apcer of each family", "target": None})
        return card.model_copy(update={"calibration": record})
    threshold = compute_model_threshold(dev, apcer)
    if apcer:
        threshold = enforce_apcer(MeasuredSamples(dev, measurements, Policy(liveness=card)), threshold, apcer)
    return card.model_copy(update={"threshold": threshold, "calibration": record})


def select_calibration_rows(recipe: LivenessRecipe, samples: Sequence[Sample]) -> tuple[np.ndarray, str]:
    """Return which `samples` may set the threshold under `recipe`, (N,) bool, and that filter as text."""
    dev = ScoreTable.from_samples(samples, np.zeros(len(samples)), Path())
    mask, filter_text = np.ones(len(samples), bool), ""
    for column, value in recipe.threshold.rows.items():
        if column in dev.columns:
            mask &= dev.match_column(column, value)
            filter_text += f" ({column}: {value})"
    dev.select(mask).require_both_classes(f"The dev data{filter_text}")
    return mask, filter_text


def compute_smoothed_quantile(values: np.ndarray, fraction: float) -> float:
    """Return the quantile at `fraction` of a Gaussian kernel density estimate of `values` (N,).

    An empirical low quantile would depend on a single recording.
    """
    bandwidth = max(_KERNEL_BANDWIDTH * values.std(), 1e-6)
    low, high = values.min() - 10 * bandwidth, values.max() + 10 * bandwidth
    return float(brentq(lambda quantile: ndtr((quantile - values) / bandwidth).mean() - fraction, low, high))


def compute_head_threshold(head: HeadSettings, live_logits: np.ndarray, attack_logits: np.ndarray) -> float:
    """Return the threshold of `head`, given its logits for held-out live samples and real attacks.

    `head.live_rejected` sets it. If there are enough `attack_logits`, it is raised to meet
    `head.attacks_accepted`, but not beyond `head.max_live_rejected`.
    """
    threshold = compute_smoothed_quantile(live_logits, head.live_rejected)
    if head.attacks_accepted is None or len(attack_logits) < _MIN_REAL_ATTACKS:
        return threshold
    required = compute_smoothed_quantile(attack_logits, 1 - head.attacks_accepted)
    return max(threshold, min(required, compute_smoothed_quantile(live_logits, head.max_live_rejected)))


def _compute_head_thresholds(
    recipe: LivenessRecipe, samples: Sequence[Sample], measurements: Sequence[LivenessMeasurements]
) -> dict[str, float]:
    """Return each attack type's threshold, in logits."""
    is_usable = [bool(item.appearance and not item.quality.defects) for item in measurements]
    classes = np.array([get_training_class(sample) for sample in compress(samples, is_usable)])
    if not recipe.families or "live" not in classes:
        return dict.fromkeys(recipe.architecture.families, 0)
    logits = [
        np.mean([output.logits.mean(axis=0) for output in item.appearance], axis=0)
        for item in compress(measurements, is_usable)
    ]
    return {
        name: compute_head_threshold(
            recipe.families[name], values[classes == "live"], values[classes == name]
        )
        for name, values in zip(recipe.architecture.families, np.transpose(logits), strict=True)
    }
