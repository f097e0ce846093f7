"""The three models that `adapt` can write, each cross-validated by subject."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from facevouch.adaptation.correction import Correction, fit_correction, to_logits
from facevouch.adaptation.synthetic_attacks import SyntheticAttacks
from facevouch.evaluation.liveness.comparison import MIN_SUBJECTS, count_subjects, get_subject_indices
from facevouch.evaluation.liveness.measured_samples import MeasuredSamples
from facevouch.evaluation.liveness.scores import ScoreTable
from facevouch.evaluation.liveness.threshold import constrain_threshold
from facevouch.progress import track_progress

CandidateKind = Literal["unchanged", "threshold", "refit"]
CorrectionFitter = Callable[[frozenset[int]], Correction | None]  # given the folds to hold out

_FOLD_COUNT = 5


class Targets(NamedTuple):
    """The maximum error rates, as fractions."""

    apcer: float
    max_bpcer: float


@dataclass(frozen=True)
class CandidateModel:
    """A change to the original model, and its cross-validated scores."""

    kind: CandidateKind
    threshold: float
    out_of_fold: ScoreTable  # at `threshold`, each sample has the decision of a model fitted without its fold
    correction: Correction | None = None
    removes_close_up_threshold: bool = False

    def decide(self, samples: MeasuredSamples) -> ScoreTable:
        """Return this candidate's results for `samples`, which the original model measured."""
        if self.removes_close_up_threshold:
            samples = _remove_close_up_threshold(samples)
        return _apply_correction(samples, self.correction).decide(self.threshold)


def build_candidates(
    samples: MeasuredSamples, synthetic: SyntheticAttacks, targets: Targets
) -> list[CandidateModel]:
    """Return the unchanged model and, given enough subjects, one with a new threshold and one with a refit.

    `samples` and the `synthetic` attacks made from them are the training data. Thresholds aim for `targets`.
    """
    card = samples.policy.liveness
    candidates = [CandidateModel("unchanged", card.threshold, samples.decide(card.threshold))]
    live_samples = samples.select(samples.table.live).measurements
    close_up_fraction = np.mean([bool(item and item.quality.is_close_up) for item in live_samples])
    # If most live samples are close-ups, the new threshold is itself calibrated for close-ups.
    removes_close_up = bool(card.close_up_threshold and close_up_fraction > 0.5)
    if removes_close_up:
        samples = _remove_close_up_threshold(samples)
    if count_subjects(samples.calibration_scores) < MIN_SUBJECTS:
        return candidates
    folds = _assign_folds(samples.calibration_scores)

    @cache
    def fit_without(held_out: frozenset[int]) -> Correction:
        mask = ~np.isin(folds, list(held_out))
        return fit_correction(samples.appearance_scores.select(mask), synthetic.select(mask), card.threshold)

    recalibrated = _cross_validate(samples, folds, lambda _: None, targets)
    refitted = _cross_validate(samples, folds, fit_without, targets)
    return [
        *candidates,
        CandidateModel("threshold", *recalibrated, None, removes_close_up),
        CandidateModel("refit", *refitted, fit_without(frozenset()), removes_close_up),
    ]


def _cross_validate(
    samples: MeasuredSamples, folds: np.ndarray, fit_without: CorrectionFitter, targets: Targets
) -> tuple[float, ScoreTable]:
    """Return the threshold from all folds, and each fold's results by a head and threshold from the rest."""
    fold_indices, dev = np.unique(folds).tolist(), samples.calibration_scores
    current_logit = float(to_logits(samples.policy.liveness.threshold))

    def select_threshold_without(held_out: set[int]) -> float:
        logits = np.full(len(folds), np.nan)
        for fold in set(fold_indices) - held_out:
            correction = fit_without(frozenset({fold, *held_out}))
            fold_logits = correction.compute_logits(dev) if correction else to_logits(dev.values)
            logits[folds == fold] = fold_logits[folds == fold]
        return float(expit(constrain_threshold(replace(dev, values=logits), current_logit, *targets)))

    fold_thresholds, measurements = np.empty(len(folds)), list(samples.measurements)
    for fold in track_progress(fold_indices, "Cross-validating", len(fold_indices)):
        mask = folds == fold
        fold_thresholds[mask] = select_threshold_without({fold})
        corrected = _apply_correction(samples.select(mask), fit_without(frozenset({fold})))
        for index, item in zip(np.flatnonzero(mask), corrected.measurements, strict=True):
            measurements[index] = item
    threshold = select_threshold_without(set())
    scores = replace(samples, measurements=measurements).decide(fold_thresholds)
    return threshold, _shift_scores(scores, fold_thresholds, threshold)


def _shift_scores(scores: ScoreTable, fold_thresholds: np.ndarray, threshold: float) -> ScoreTable:
    """Shift the logits so that each fold's threshold maps to `threshold`, and one value serves the report."""
    shifted = expit(to_logits(scores.values) - to_logits(fold_thresholds) + to_logits(threshold))
    # Rounding must not move a score across the threshold.
    accepted, rejected = np.maximum(shifted, threshold), np.minimum(shifted, np.nextafter(threshold, 0))
    return replace(scores, values=np.where(scores.values >= fold_thresholds, accepted, rejected))


def _assign_folds(scores: ScoreTable) -> np.ndarray:
    """Return each sample's fold, (N,). Subjects are assigned round-robin, stratified by their classes."""
    subjects = get_subject_indices(scores)
    has_live, has_attack = (
        np.isin(np.arange(subjects.max() + 1), subjects[scores.is_scored & mask])
        for mask in (scores.live, ~scores.live)
    )
    strata = np.select([has_live & ~has_attack, has_live, has_attack], [0, 1, 2], default=3)
    return np.argsort(np.argsort(strata, kind="stable"))[subjects] % _FOLD_COUNT


def _apply_correction(samples: MeasuredSamples, correction: Correction | None) -> MeasuredSamples:
    if correction is None:
        return samples
    measurements = [correction.apply_to(item) if item else None for item in samples.measurements]
    return replace(samples, measurements=measurements)


def _remove_close_up_threshold(samples: MeasuredSamples) -> MeasuredSamples:
    card = samples.policy.liveness.model_copy(update={"close_up_threshold": None})
    return replace(samples, policy=replace(samples.policy, liveness=card))
