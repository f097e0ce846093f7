"""Selecting a candidate. The model is unchanged unless an improvement is statistically supported."""

from dataclasses import dataclass
from math import sqrt

from facevouch.adaptation.candidates import CandidateModel
from facevouch.evaluation.calibration import MAX_RECOMMENDED_FRR, ErrorCounts
from facevouch.evaluation.liveness.comparison import (
    MIN_SUBJECTS,
    compare_error_counts,
    compute_hter_change,
    compute_improvement_confidence,
)
from facevouch.evaluation.output import Summary

_MIN_CONFIDENCE = 0.85  # one-sided; an improvement on a single subject never reaches it
_MAX_ADDITIONAL_SUBJECTS = 100


@dataclass(frozen=True)
class CandidateResult:
    """A candidate, compared with the unchanged model."""

    candidate: CandidateModel
    hter_change: Summary
    errors: list[ErrorCounts]

    @property
    def has_excessive_bpcer(self) -> bool:
        live = self.errors[0]
        return live.after > max(live.before, MAX_RECOMMENDED_FRR * live.of)


@dataclass(frozen=True)
class CandidateSelection:
    """The results of all candidates, and the one to write."""

    results: list[CandidateResult]  # the unchanged model's is first
    best: CandidateResult  # by HTER on these subjects
    selected: CandidateResult
    additional_subjects: int | None  # needed to confirm the improvement of `best`; None if it has none


def select_candidate(candidates: list[CandidateModel]) -> CandidateSelection:
    """Compare each of `candidates` with the first, which is the unchanged model, and select one."""
    results = []
    for candidate in candidates:
        pair = candidates[0].out_of_fold, candidates[0].threshold, candidate.out_of_fold, candidate.threshold
        results.append(CandidateResult(candidate, compute_hter_change(*pair), compare_error_counts(*pair)))
    unchanged = results[0]
    if len(results) == 1:
        missing_count = max(1, MIN_SUBJECTS - unchanged.hter_change["people"])
        return CandidateSelection(results, unchanged, unchanged, missing_count)
    eligible = [result for result in results if not result.has_excessive_bpcer]
    best = min(eligible, key=lambda result: result.hter_change["value"])  # a tie goes to the smaller change
    if best.hter_change["confidence"] >= _MIN_CONFIDENCE:
        return CandidateSelection(results, best, best, 0)
    additional_subjects = None if best is unchanged else _estimate_additional_subjects(best.hter_change)
    return CandidateSelection(results, best, unchanged, additional_subjects)


def _estimate_additional_subjects(change: Summary) -> int:
    """Assume that further subjects have the same mean and variance."""
    count = change["people"]
    for additional in range(1, _MAX_ADDITIONAL_SUBJECTS):
        standard_error = change["standard_error"] * sqrt(count / (count + additional))
        confidence = compute_improvement_confidence(change["value"], standard_error, count + additional)
        if confidence >= _MIN_CONFIDENCE:
            return additional
    return _MAX_ADDITIONAL_SUBJECTS
