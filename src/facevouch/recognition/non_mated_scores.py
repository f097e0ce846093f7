"""The distribution of non-mated scores, estimated from the pairs of different people in a gallery."""

from statistics import NormalDist

import numpy as np

MIN_GALLERY_SIZE = 30  # a smaller gallery has too few pairs for an estimate
MIN_ROUGH_ESTIMATE_SIZE = 5  # the same for `estimate_outlier_score`
_MIN_TAIL_FRACTION, _MIN_TAIL_PAIRS = 0.001, 10  # of the pairs, that lie above the highest fitted quantile
_OUTLIER_PROBABILITY = 0.01  # that any pair of a normal sample is classified as an outlier
_RATE_HEADROOM = 0.3  # thresholds aim at this fraction of a rate, to allow for the estimate's error
_MAX_SCORE = 1 - 1e-6  # keeps the Fisher transform finite


class NonMatedScores:
    """The upper tail of the pairs' margins: their scores minus their thresholds, after the Fisher transform.

    Margins let masked and unmasked pairs share one estimate. The transform makes them approximately normal,
    and keeps every extrapolated threshold below 1.

    Args:
        scores: The scores (N, N) of at least `MIN_GALLERY_SIZE` people against each other.
        thresholds: The recogniser's 1:1 thresholds (N, N) for those pairs.

    Attributes:
        false_match_rate: The fraction of the pairs, outliers excluded, that reach those thresholds.
    """

    def __init__(self, scores: np.ndarray, thresholds: np.ndarray) -> None:
        pairs = np.triu_indices(len(scores), 1)
        margins = np.sort(_apply_fisher_transform(scores[pairs]) - _apply_fisher_transform(thresholds[pairs]))
        # Duplicates and twins are outliers. Their count is limited, to retain a high-scoring minority.
        outlier_margin = _extrapolate_quantile(margins, 0.5, 0.1, _OUTLIER_PROBABILITY / len(margins))
        outlier_count = min(int((margins > outlier_margin).sum()), len(scores) // 2)
        self._margins = margins[: len(margins) - outlier_count]
        self.false_match_rate = float((self._margins >= 0).mean())

    def estimate_threshold(self, pair_threshold: float, false_match_rate: float) -> float:
        """Return the threshold for `false_match_rate`, for pairs whose 1:1 threshold is `pair_threshold`."""
        tail_fraction = max(_MIN_TAIL_FRACTION, _MIN_TAIL_PAIRS / len(self._margins))
        margin = _extrapolate_quantile(self._margins, 0.1, tail_fraction, _RATE_HEADROOM * false_match_rate)
        return float(np.tanh(_apply_fisher_transform(np.array(pair_threshold)) + margin))


def estimate_outlier_score(scores: np.ndarray, probability: float) -> float:
    """Return the score that a non-mated pair exceeds with `probability`, from a few people's `scores` (N, N).

    It fits a normal distribution by the median and the median absolute deviation, which twins do not move.
    """
    values = _apply_fisher_transform(scores[np.triu_indices(len(scores), 1)])
    median = np.median(values)
    standard_deviation = np.median(np.abs(values - median)) / NormalDist().inv_cdf(0.75)
    return float(np.tanh(median - standard_deviation * NormalDist().inv_cdf(probability)))


def _apply_fisher_transform(scores: np.ndarray) -> np.ndarray:
    return np.arctanh(scores.clip(-_MAX_SCORE, _MAX_SCORE))


def _extrapolate_quantile(
    sorted_values: np.ndarray, first_fraction: float, second_fraction: float, target_fraction: float
) -> float:
    """Return the value that `target_fraction` of a population exceeds.

    It lies on the line, against the normal quantile, through the values that `first_fraction` and
    `second_fraction` of the ascending sample `sorted_values` exceed.
    """
    first_z, second_z, target_z = map(
        NormalDist().inv_cdf, (first_fraction, second_fraction, target_fraction)
    )
    first, second = (
        float(sorted_values[-1 - int(fraction * len(sorted_values))])
        for fraction in (first_fraction, second_fraction)
    )
    return first + (second - first) * (target_z - first_z) / (second_z - first_z)
