"""Error rates for liveness and recognition.

A higher score means genuine (live, or mated), and `score >= threshold` accepts. An impostor is an attack or a
non-mated pair, so FAR is also the pooled APCER or the FMR, and FRR is the BPCER or the FNMR.
NaN is a failure to acquire and is excluded; to count it as a rejection, pass `as_rejections(scores)`.
Scores are one-dimensional, and rates are fractions from 0 to 1.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from facevouch.errors import DataError

Interval = tuple[float, float]  # at 95% confidence

_RESAMPLE_COUNT = 1000
_MAX_BLOCKS = 1000
_MAX_CURVE_POINTS = 1000  # for each class


class Rates(NamedTuple):
    """The false acceptance rate and the false rejection rate at one threshold."""

    far: float
    frr: float

    @property
    def hter(self) -> float:
        """The half total error rate: the mean of `far` and `frr`."""
        return (self.far + self.frr) / 2


def as_rejections(scores: ArrayLike) -> np.ndarray:
    """Return `scores` with each NaN replaced by minus infinity, which every finite threshold rejects."""
    return np.where(np.isnan(np.asarray(scores)), -np.inf, scores)


def count_accepted(scores: ArrayLike, thresholds: ArrayLike) -> tuple[np.ndarray, int]:
    """Return how many of `scores` each of `thresholds` accepts, and how many scores are not NaN."""
    sorted_scores = _sort_scores(scores)
    return len(sorted_scores) - np.searchsorted(sorted_scores, thresholds, side="left"), len(sorted_scores)


def compute_error_curve(
    genuine: ArrayLike, impostor: ArrayLike, thresholds: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Return the FAR of the `impostor` scores and the FRR of the `genuine` scores at each of `thresholds`."""
    false_accepts, impostor_count = count_accepted(impostor, thresholds)
    true_accepts, genuine_count = count_accepted(genuine, thresholds)
    return false_accepts / impostor_count, (genuine_count - true_accepts) / genuine_count


def error_rates(genuine: ArrayLike, impostor: ArrayLike, threshold: float) -> Rates:
    """Return the FAR of the `impostor` scores and the FRR of the `genuine` scores at `threshold`."""
    return Rates(*map(float, compute_error_curve(genuine, impostor, threshold)))


def eer_threshold(genuine: ArrayLike, impostor: ArrayLike) -> float:
    """Return the threshold at which the FAR of `impostor` and the FRR of `genuine` are closest."""
    thresholds, far, frr = _evaluate_candidates(genuine, impostor)
    return _select_min_cost(thresholds, np.abs(far - frr))


def find_min_hter_threshold(genuine: ArrayLike, impostor: ArrayLike) -> float:
    """Return the threshold with the lowest HTER on the `genuine` and `impostor` scores."""
    thresholds, far, frr = _evaluate_candidates(genuine, impostor)
    return _select_min_cost(thresholds, far + frr)


def find_accuracy_threshold(genuine: ArrayLike, impostor: ArrayLike) -> float:
    """Return the threshold with the lowest total error count on the `genuine` and `impostor` scores."""
    genuine, impostor = _sort_scores(genuine), _sort_scores(impostor)
    thresholds, far, frr = _evaluate_candidates(genuine, impostor)
    return _select_min_cost(thresholds, np.round(far * len(impostor) + frr * len(genuine)))


def far_threshold(impostor: ArrayLike, target: float) -> float:
    """Return the lowest `impostor` score with FAR <= `target`, or else the next float above all of them."""
    impostor = _sort_scores(impostor)
    candidates = impostor[-int(target * len(impostor)) - 1 :]
    accepted, total = count_accepted(impostor, candidates)
    qualified = candidates[(accepted / total <= target) & (candidates > -np.inf)]
    return float(qualified[0] if len(qualified) else np.nextafter(impostor[-1], np.inf))


def find_lowest_far_threshold(impostor: ArrayLike, target: float) -> float:
    """Return the next float above the highest `impostor` score that a FAR of `target` must reject."""
    impostor = _sort_scores(impostor)
    rejected_count = np.searchsorted(impostor, far_threshold(impostor, target))
    return float(np.nextafter(impostor[rejected_count - 1], np.inf))


def find_apcer_threshold(attacks: ArrayLike, species: ArrayLike, target: float) -> float:
    """Return a threshold that holds each of the `species` (N,) of the scores `attacks` (N,) to `target`."""
    scores, names = np.asarray(attacks, dtype=float), np.asarray(species)
    scored_names = np.unique(names[~np.isnan(scores)])
    return max(far_threshold(scores[names == name], target) for name in scored_names)


def eer(genuine: ArrayLike, impostor: ArrayLike) -> float:
    """Return the HTER of the `genuine` and `impostor` scores at `eer_threshold`, without interpolation."""
    return error_rates(genuine, impostor, eer_threshold(genuine, impostor)).hter


def auc(genuine: ArrayLike, impostor: ArrayLike) -> float:
    """Return the fraction of (`genuine`, `impostor`) score pairs ranked correctly. A tie counts one half."""
    genuine, impostor = _sort_scores(genuine), _sort_scores(impostor)
    below, not_above = (np.searchsorted(impostor, genuine, side).sum() for side in ("left", "right"))
    return float((below + not_above) / (2 * len(genuine) * len(impostor)))


def sample_curve_thresholds(genuine: ArrayLike, impostor: ArrayLike) -> np.ndarray:
    """Return ascending thresholds that trace the error curve of the `genuine` and `impostor` scores.

    A large class is subsampled at ranks that are evenly spaced in logits, which keeps the relative precision
    of small rates.
    """
    selections = []
    for scores in (_sort_scores(genuine), _sort_scores(impostor)):
        if len(scores) > _MAX_CURVE_POINTS:
            quantiles = expit(np.log(2 * len(scores)) * np.linspace(-1, 1, _MAX_CURVE_POINTS))
            scores = scores[(len(scores) * quantiles).astype(int)]
        selections.append(scores)
    thresholds = np.unique(np.concatenate(selections))
    return np.append(thresholds, np.nextafter(thresholds[-1], np.inf))


def compute_wilson_interval(count: int, total: int) -> Interval:
    """Return the interval of the proportion of `count` events in `total` independent trials."""
    from scipy.stats import binomtest  # slow to import, and rates alone do not need it

    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return float(low), float(high)


def bootstrap_counts(bins: np.ndarray, bin_count: int, groups: np.ndarray | None = None) -> np.ndarray:
    """Return the histograms (resamples, `bin_count`) of seeded resamples of whole groups.

    Args:
        bins: Each sample's bin index, (N,).
        bin_count: The number of bins.
        groups: Each sample's group index, (N,). With None, samples are resampled individually.
    """
    groups = np.arange(len(bins)) if groups is None else groups
    blocks = np.cumsum(np.bincount(groups) > 0) - 1  # each group's block index, skipping empty groups
    if (block_count := int(blocks[-1]) + 1) > _MAX_BLOCKS:
        # Unions of independent groups are independent too, so the variance is equal and the cost bounded.
        blocks, block_count = np.random.default_rng(0).integers(_MAX_BLOCKS, size=len(blocks)), _MAX_BLOCKS
    counts = np.bincount((blocks * bin_count)[groups] + bins, minlength=block_count * bin_count)
    return _sample_block_weights(block_count) @ counts.reshape(block_count, bin_count).astype(float)


def compute_percentile_interval(resampled: np.ndarray) -> Interval:
    """Return the central 95% of a metric's `resampled` values, (resamples,)."""
    low, high = np.percentile(resampled, [2.5, 97.5])
    return float(low), float(high)


def bootstrap_intervals(
    scores: ArrayLike, is_genuine: ArrayLike, groups: ArrayLike | None = None
) -> dict[str, Interval]:
    """Return the intervals of `eer` and `auc`. `scores`, `is_genuine` and `groups` have the shape (N,)."""
    is_scored = ~np.isnan(np.asarray(scores))
    values, genuine = np.asarray(scores, float)[is_scored], np.asarray(is_genuine, bool)[is_scored]
    thresholds = sample_curve_thresholds(values[genuine], values[~genuine])
    size = len(thresholds)
    bins = genuine * size + np.searchsorted(thresholds, values, side="right") - 1
    group_indices = None if groups is None else np.unique(groups, return_inverse=True)[1][is_scored]
    counts = bootstrap_counts(bins, 2 * size, group_indices)
    accepted = counts.reshape(-1, 2, size)[..., ::-1].cumsum(axis=-1)[..., ::-1]  # (resamples, class, size)
    accepted = accepted[accepted[..., 0].all(axis=1)]  # a resample that lacks a class has no curve
    far, tar = (accepted / accepted[..., :1]).swapaxes(0, 1)
    frr = 1 - tar
    eers = ((far + frr) / 2)[np.arange(len(far)), np.abs(far - frr).argmin(axis=1)]
    aucs = -np.trapezoid(tar, far)
    return {"eer": compute_percentile_interval(eers), "auc": compute_percentile_interval(aucs)}


@lru_cache(maxsize=4)
def _sample_block_weights(block_count: int) -> np.ndarray:
    """Return how often each resample contains each block, (resamples, block_count)."""
    probabilities = np.full(block_count, 1 / block_count)
    return np.random.default_rng(1).multinomial(block_count, probabilities, _RESAMPLE_COUNT).astype(float)


def _sort_scores(scores: ArrayLike) -> np.ndarray:
    """Return `scores` in ascending order, without NaN."""
    values = np.asarray(scores, dtype=float)
    if not (values[:-1] <= values[1:]).all():  # callers with millions of scores sort them once
        values = np.sort(values)
    values = values[: np.searchsorted(values, np.nan)]  # NaN sorts last
    if not len(values):
        raise DataError("Error rates need at least one scored sample of each class.")
    return values


def _evaluate_candidates(
    genuine: ArrayLike, impostor: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the lowest score and the midpoints of adjacent scores, with the FAR and FRR at each."""
    distinct = np.union1d(_sort_scores(genuine), _sort_scores(impostor))
    lower, upper = distinct[:-1], distinct[1:]
    midpoints = lower / 2 + upper / 2
    # There is no midpoint above minus infinity, nor between adjacent floats.
    thresholds = np.concatenate([distinct[:1], np.where(midpoints > lower, midpoints, upper)])
    return thresholds, *compute_error_curve(genuine, impostor, thresholds)


def _select_min_cost(thresholds: np.ndarray, costs: np.ndarray) -> float:
    """Return the highest of the thresholds that tie for the minimum cost, up to rounding."""
    return float(thresholds[costs <= costs.min() + 1e-15][-1])
