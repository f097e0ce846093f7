"""Comparing two models on the same samples."""

import numpy as np
from scipy.special import stdtr, stdtrit

from facevouch.evaluation.calibration import ErrorCounts
from facevouch.evaluation.liveness.scores import ScoreTable, factorise_cells
from facevouch.evaluation.output import Summary

MIN_SUBJECTS = 4  # in each class, to estimate the variance between subjects


def compare_error_counts(
    before: ScoreTable, before_threshold: float, after: ScoreTable, after_threshold: float
) -> list[ErrorCounts]:
    """Count the errors of `before` at `before_threshold` and of `after` at `after_threshold`.

    Returns counts for the live samples, for all attacks, and for each type if there are several.
    A failure to acquire counts as a rejection.
    """
    names, species = after.species
    masks = {"Live samples rejected": after.live, "Attacks accepted": ~after.live}
    if len(type_indices := np.unique(species[~after.live])) > 1:
        for index in type_indices:
            masks[f"Attacks of type {names[index]!r} accepted"] = ~after.live & (species == index)
    old_errors, new_errors = _find_errors(before, before_threshold), _find_errors(after, after_threshold)
    return [
        ErrorCounts(label, int(old_errors[mask].sum()), int(new_errors[mask].sum()), int(mask.sum()))
        for label, mask in masks.items()
    ]


def compute_hter_change(
    before: ScoreTable, before_threshold: float, after: ScoreTable, after_threshold: float
) -> Summary:
    """Return the HTER of `after` at `after_threshold` minus that of `before` at `before_threshold`.

    A failure to acquire counts as a rejection. The samples of one subject are correlated, so the standard
    error is the jackknife's over subjects, and the interval is Student's. A bootstrap of a few subjects
    would be too narrow.
    """
    changes = _find_errors(after, after_threshold).astype(int) - _find_errors(before, before_threshold)
    class_masks = after.live, ~after.live
    subjects, count = get_subject_indices(after), count_subjects(after)
    value = float(np.mean([changes[mask].mean() for mask in class_masks]))
    if count < MIN_SUBJECTS:
        undefined = {"interval": None, "standard_error": None, "confidence": 0.0}
        return {"value": value, "people": count, "verdict": "not clearly better", **undefined}
    jackknife_means = [_compute_jackknife_means(changes, mask, subjects) for mask in class_masks]
    deviations = np.mean(jackknife_means, axis=0) - value
    standard_error = max(float(np.sqrt(deviations @ deviations * (count - 1) / count)), 1e-12)
    # Subjects may agree by chance, so use at least the variance of independent samples with one outlier.
    min_variance = sum((changes[mask].var() + 1 / mask.sum()) / mask.sum() for mask in class_masks) / 4
    margin = float(stdtrit(count - 1, 0.975) * max(standard_error, np.sqrt(min_variance)))
    return {
        "value": value,
        "people": count,
        "verdict": "better" if value < -margin else "worse" if value > margin else "not clearly better",
        "interval": (max(value - margin, -1), min(value + margin, 1)),
        "standard_error": standard_error,
        "confidence": compute_improvement_confidence(value, standard_error, count),
    }


def compute_improvement_confidence(change: float, standard_error: float, subject_count: int) -> float:
    """Return the one-sided confidence that `change` < 0, given its `standard_error` and `subject_count`."""
    return float(stdtr(subject_count - 1, -change / standard_error))


def get_subject_indices(scores: ScoreTable) -> np.ndarray:
    """Return an index (N,) for the subject, or else the source, or else the row, of each of `scores`."""
    cells = zip(scores.get_column("subject"), scores.get_column("source"), strict=True)
    names = [subject.casefold() or source or f"\n{row}" for row, (subject, source) in enumerate(cells)]
    return factorise_cells(names)[1]


def count_subjects(scores: ScoreTable) -> int:
    """Return the smaller of the numbers of subjects in `scores` with scored live samples and with attacks."""
    subjects = get_subject_indices(scores)
    return min(len(np.unique(subjects[scores.is_scored & mask])) for mask in (scores.live, ~scores.live))


def _compute_jackknife_means(values: np.ndarray, mask: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Return, for each subject, the mean of `values` within `mask` over all other subjects."""
    sums, sizes = np.bincount(subjects, values * mask), np.bincount(subjects, mask)
    return (sums.sum() - sums) / (sizes.sum() - sizes)


def _find_errors(scores: ScoreTable, threshold: float) -> np.ndarray:
    return (scores.values >= threshold) != scores.live
