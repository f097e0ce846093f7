"""The metrics of a recognition report.

A failure to acquire never improves a metric: its pair is incorrect in accuracy, rejected if it is mated,
and excluded if it is non-mated.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from facevouch import metrics
from facevouch.data.recognition.pairs import Pairs
from facevouch.evaluation.formatting import format_threshold
from facevouch.evaluation.intervals import compute_curve_metrics, compute_proportion
from facevouch.evaluation.output import Summary
from facevouch.evaluation.recognition.matching import is_correct, select_thresholds, tune_thresholds

_FAR_TARGETS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
_MAX_IMBALANCE = 10  # past it, accuracy only tells how common the larger class is


def summarise_pairs(
    pairs: Pairs,
    scores: np.ndarray,
    masked: np.ndarray,
    thresholds: tuple[float, ...],
    unreadable: Sequence[str] = (),
) -> Summary:
    """Return the content of report.json.

    Args:
        pairs: The benchmark.
        scores: (P,), NaN where a face was not subset.
        masked: For each photo or template, whether the model saw a mask.
        thresholds: The model's, for pairs with 0, 1 and 2 masked faces.
        unreadable: The names of the photos that could not be read.
    """
    pair_thresholds = select_thresholds(pairs.indices, masked, thresholds)
    accepted, masks = scores >= pair_thresholds, count_masks(pairs, masked)
    tuned = _tune_if_balanced(pairs, scores)
    accuracy = "best_threshold_accuracy" if pairs.folds is None else "accuracy"
    thresholds_by_metric = {} if tuned is None else {"model_accuracy": pair_thresholds, accuracy: tuned}
    correct = {
        name: is_correct(scores, pairs.is_mated, metric_thresholds)
        for name, metric_thresholds in thresholds_by_metric.items()
    }
    people = _infer_people(pairs, len(masked))[pairs.indices[:, 0]]

    def summarise_subset(members: np.ndarray | slice) -> Summary:
        same, units = pairs.is_mated[members], people[members]
        subset = _summarise_scores(scores[members], same, accepted[members], units)
        for name, is_hit in correct.items():
            subset["figures"][name] = compute_proportion(
                is_hit[members], np.ones(len(same), dtype=bool), units
            )
        return subset

    overall = summarise_subset(slice(None))
    kinds = np.flatnonzero(np.bincount(masks)).tolist()
    summary = {
        "format_version": 1,
        "task": "recognition",
        "threshold": thresholds[0],
        "one_mask_threshold": thresholds[1],
        "masked_threshold": thresholds[2],
        "threshold_text": format_threshold(thresholds[0], scores),
        "one_mask_threshold_text": format_threshold(thresholds[1], scores),
        "masked_threshold_text": format_threshold(thresholds[2], scores),
        "tuned_thresholds": [] if tuned is None else _format_fold_thresholds(tuned, scores, pairs.folds),
        **{name: metric["value"] for name, metric in overall["figures"].items()},
        **overall,
        "skipped": pairs.skipped,
        "unreadable": list(unreadable),
        "masks_from": "the model" if pairs.masked is None else "the benchmark's labels",
        "by_masked_faces": {
            str(kind): summarise_subset(masks == kind) if len(kinds) > 1 else overall for kind in kinds
        },
        "notes": [f"{pairs.skipped:,} pairs were skipped because a photo is absent."]
        if pairs.skipped
        else [],
    }
    if correct and pairs.folds is not None:
        is_hit = correct[accuracy]
        summary["fold_accuracies"] = [is_hit[pairs.folds == fold].mean() for fold in np.unique(pairs.folds)]
    return summary


def count_masks(pairs: Pairs, masked: np.ndarray) -> np.ndarray:
    """Return the masks (P,) in each of `pairs`: by their labels, or else by the model's `masked` (N,)."""
    is_masked = (masked if pairs.masked is None else pairs.masked).astype(np.int8)
    return is_masked[pairs.indices[:, 0]] + is_masked[pairs.indices[:, 1]]


def fill_failed_scores(scores: np.ndarray, same: np.ndarray) -> np.ndarray:
    """Return `scores` (P,) with each NaN of a mated pair, as labelled by `same`, replaced by a rejection."""
    return np.where(same, metrics.as_rejections(scores), scores)


def _summarise_scores(
    scores: np.ndarray, same: np.ndarray, accepted: np.ndarray, people: np.ndarray
) -> Summary:
    failed = np.isnan(scores)
    counted = fill_failed_scores(scores, same)
    rates = {
        "fmr": compute_proportion(accepted, ~same & ~failed, people),
        "fnmr": compute_proportion(~accepted, same, people),
        "fta": compute_proportion(failed, np.ones(len(same), dtype=bool), people),
    }
    impostor = np.sort(scores[~same & ~failed]).astype(float)
    thresholds = {
        far: metrics.find_lowest_far_threshold(impostor, far)
        for far in _FAR_TARGETS
        if far * len(impostor) >= 1
    }
    return {
        "counts": {"same": int(same.sum()), "different": int((~same).sum())},
        "figures": {name: rate for name, rate in rates.items() if rate}
        | compute_curve_metrics(counted, same, people),
        "tar_at_far": [
            {
                "far": far,
                "threshold": threshold,
                "tar": compute_proportion(counted >= np.float64(threshold), same, people),
            }
            for far, threshold in thresholds.items()
            if same.any()
        ],
    }


def _format_fold_thresholds(
    thresholds: np.ndarray, scores: np.ndarray, folds: np.ndarray | None
) -> list[str]:
    firsts = [0] if folds is None else np.unique(folds, return_index=True)[1]
    return [format_threshold(thresholds[index], scores) for index in firsts]


def _tune_if_balanced(pairs: Pairs, scores: np.ndarray) -> np.ndarray | None:
    """Return each pair's threshold for the benchmark's accuracy, if the list allows an accuracy."""
    classes = [np.flatnonzero(~np.isnan(scores) & kind) for kind in (pairs.is_mated, ~pairs.is_mated)]
    fewer, more = sorted(map(len, classes))
    in_one_fold = pairs.folds is not None and any(len(np.unique(pairs.folds[kind])) < 2 for kind in classes)
    if not fewer or more > _MAX_IMBALANCE * fewer or in_one_fold:
        return None
    return tune_thresholds(scores, pairs.is_mated, pairs.folds)


def _infer_people(pairs: Pairs, count: int) -> np.ndarray:
    """Return the person of each photo or template, from the mated pairs. Intervals resample people."""
    first, second = pairs.indices[pairs.is_mated].T
    links = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1]
