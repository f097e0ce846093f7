"""Metrics in the form that a report stores: with their counts and 95% confidence intervals."""

from math import hypot
from typing import TypedDict

import numpy as np

from facevouch import metrics
from facevouch.metrics import Interval


class Estimate(TypedDict):
    value: float
    interval: Interval | None


class Proportion(TypedDict):
    value: float
    interval: Interval
    count: int
    of: int


def compute_proportion(events: np.ndarray, mask: np.ndarray, units: np.ndarray | None) -> Proportion | None:
    """Return the proportion of `events` among the samples that `mask` selects, or None if it selects none.

    The interval depends only on the selected samples, so it is the same in every table that shows them.

    Args:
        events: Which samples count, (N,) bool.
        mask: A boolean mask (N,), or an array of indices.
        units: Each sample's resampling unit, (N,). With None, the samples are independent.
    """
    events = events[mask]
    count, total = int(events.sum()), len(events)
    if not total:
        return None
    low, high = metrics.compute_wilson_interval(count, total)
    if units is not None:  # never narrower than Wilson's: a bootstrap gives 0 of 10 an empty interval
        bootstrap_low, bootstrap_high = _bootstrap_proportion(events, units[mask])
        low, high = min(low, bootstrap_low), max(high, bootstrap_high)
    return Proportion(value=count / total, interval=(low, high), count=count, of=total)


def compute_group_proportions(
    events: np.ndarray, mask: np.ndarray, units: np.ndarray | None, groups: tuple[list[str], np.ndarray]
) -> dict[str, Proportion]:
    """Return the proportion of `events` within `mask` for each group that has samples there.

    `groups` holds the groups' names and each sample's group index, and `units` each sample's resampling unit.
    All arrays have the shape (N,).
    """
    names, group_indices = groups
    rows = np.flatnonzero(mask)
    rows = rows[np.argsort(group_indices[rows], kind="stable")]
    rows_by_group = np.split(rows, np.searchsorted(group_indices[rows], np.arange(1, len(names))))
    return {
        name: proportion
        for name, group_rows in zip(names, rows_by_group, strict=True)
        if (proportion := compute_proportion(events, group_rows, units))
    }


def average_proportions(first: Proportion, second: Proportion) -> Estimate:
    """Return the mean of `first` and `second`, with margins added in quadrature (Newcombe's method)."""
    value = (first["value"] + second["value"]) / 2
    below, above = (
        hypot(*(rate["interval"][side] - rate["value"] for rate in (first, second))) / 2 for side in (0, 1)
    )
    return Estimate(value=value, interval=(value - below, value + above))


def compute_curve_metrics(
    scores: np.ndarray, genuine: np.ndarray, units: np.ndarray | None
) -> dict[str, Estimate]:
    """Return `eer` and `auc`, or nothing if a class has no score. Separable classes get no interval.

    `scores`, the class mask `genuine` and the resampling `units` have the shape (N,).
    """
    classes = np.sort(scores[genuine]), np.sort(scores[~genuine])
    if any(np.isnan(class_scores).all() for class_scores in classes):
        return {}
    values = {"eer": metrics.eer(*classes), "auc": metrics.auc(*classes)}
    intervals = metrics.bootstrap_intervals(scores, genuine, units)
    return {
        name: Estimate(value=value, interval=intervals[name] if np.ptp(intervals[name]) > 1e-12 else None)
        for name, value in values.items()
    }


def _bootstrap_proportion(events: np.ndarray, units: np.ndarray) -> Interval:
    """Units are numbered by their counts, so that the interval does not depend on their names."""
    ranks = np.argsort(np.lexsort((np.bincount(units, events), np.bincount(units))))
    counts = metrics.bootstrap_counts(events.astype(int), 2, ranks[units])
    return metrics.compute_percentile_interval(counts[:, 1] / counts.sum(axis=1))
