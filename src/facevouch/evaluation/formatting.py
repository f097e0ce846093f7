"""Formatting metrics for HTML pages and for the terminal."""

import os
from collections.abc import Callable, Sequence
from decimal import ROUND_CEILING, ROUND_HALF_EVEN, Context
from math import floor, log10
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_MIN_DIGITS = 6  # significant digits of a score or threshold
_MAX_UNREADABLE_LISTED = 5  # in the terminal

# Each metric's short name and definition.
METRIC_LABELS = {
    "apcer": ("APCER", "Attacks accepted, of the type accepted most often"),
    "bpcer": ("BPCER", "Live samples rejected"),
    "acer": ("ACER", "Mean of APCER and BPCER"),
    "far": ("FAR", "Attacks accepted, all types together"),
    "hter": ("HTER", "Mean of FAR and BPCER"),
    "model_accuracy": ("Accuracy", "Pairs classified correctly, at the model's threshold"),
    "fmr": ("FMR", "Different people matched, at the model's threshold"),
    "fnmr": ("FNMR", "Same person not matched, at the model's threshold"),
    "accuracy": ("Tuned accuracy", "Each fold at the other folds' best threshold, as papers report it"),
    "best_threshold_accuracy": ("Tuned accuracy", "At the threshold that is best on the test pairs"),
    "eer": ("EER", "Equal error rate, at a threshold selected on the test data"),
    "auc": ("AUC", "Area under the ROC curve; 50% is chance"),
    "fta": ("FTA", "Failures to acquire: samples with no score"),
}


def format_percent(fraction: float | None) -> str:
    """Format `fraction` with one decimal, or more near 0 and 100%, so that no error is rounded to zero."""
    if fraction is None:
        return "\N{EN DASH}"
    distance = round(100 * min(abs(fraction), abs(1 - fraction)), 9)
    decimals = 0 if distance == 0 else min(max(1, 1 - floor(log10(distance))), 6)
    return f"{fraction:z.{decimals}%}"


def format_count(count: int, singular: str, plural: str) -> str:
    """Format `count`, followed by the `singular` or the `plural` noun."""
    return f"{count:,} {singular if count == 1 else plural}"


def format_threshold(threshold: float, scores: ArrayLike) -> str:
    """Format `threshold` with enough digits to accept the same `scores`."""
    values = np.asarray(scores, dtype=float)
    count = np.count_nonzero(values >= threshold)
    return _format_shortest(threshold, lambda rounded: np.count_nonzero(values >= rounded) == count)


def format_score(score: float, threshold: float) -> str:
    """Format `score` with enough digits to stay on its side of `threshold`."""
    return _format_shortest(score, lambda rounded: (rounded >= threshold) == (score >= threshold))


def _format_shortest(value: float, is_equivalent: Callable[[float], bool | np.bool_]) -> str:
    for precision in range(_MIN_DIGITS, 17):
        for rounding in (ROUND_HALF_EVEN, ROUND_CEILING):
            rounded = float(Context(precision, rounding).create_decimal_from_float(float(value)))
            if is_equivalent(rounded):
                return f"{rounded:z.{precision}g}"
    return repr(float(value))


def format_error_counts(meaning: str, before: int, after: int, of: int) -> str:
    """Format the counts `before` and `after` a model change, in `of` trials, of the error named `meaning`."""
    direction = "no change" if after == before else "fewer errors" if after < before else "more errors"
    old, new = (f"{count:,} of {of:,} ({format_percent(count / of)})" for count in (before, after))
    return f"{meaning}: {old} before, {new} after: {direction}."


def format_hter_change(change: dict[str, Any]) -> str:
    """Format `change`, a result of `compute_hter_change`."""

    def format_points(value: float) -> str:
        return f"{100 * abs(value):.1f} points {'worse' if value > 0 else 'better'}"

    value, direction = change["value"], "did not change"
    if value:
        direction = f"{'rose' if value > 0 else 'fell'} by {100 * abs(value):.1f} points"
    sentence = f"HTER, the mean of the two error rates, {direction}; lower is better."
    if not change["interval"]:
        return f"{sentence} There are too few people for a confidence interval."
    low, high = map(format_points, change["interval"])
    return f"{sentence} The 95% interval, from {change['people']} people, is {low} to {high}."


def format_summary(summary: dict[str, Any]) -> list[str]:
    """Return the main metrics of the report `summary`, as lines for the terminal."""
    is_liveness = summary["task"] == "liveness"
    lines = _format_liveness_header(summary) if is_liveness else _format_recognition_header(summary)
    estimates = summary["figures"]
    rows = [(*label, estimates[key]) for key, label in METRIC_LABELS.items() if key in estimates]
    rows += [
        ("TAR", f"Same person matched, at a FAR of {100 * point['far']:g}%", point["tar"])
        for point in summary.get("tar_at_far", ())
    ]
    by_type = summary.get("verify", {}).get("iapar_by_type", {})
    rows += [
        ("IAPAR", f"Attacks that verify accepts, of type {name}", rate) for name, rate in by_type.items()
    ]
    if summary["counts"].get("live_failed"):
        bpcer = summary["failures_as_rejections"]["bpcer"]
        rows.append(("BPCER", "With no score counted as a rejection", bpcer))
    width = max(len(name) for name, _, _ in rows)
    for name, definition, estimate in rows:
        bounds = estimate["interval"]
        interval = "({} to {})".format(*map(format_percent, bounds)) if bounds else ""
        lines.append(f"  {name:<{width}} {format_percent(estimate['value']):>8}  {interval:<22} {definition}")
    if worst_cluster := summary.get("worst_cluster_text"):
        lines.append(worst_cluster)
    if unreadable := summary["unreadable"]:
        omitted_count = len(unreadable) - _MAX_UNREADABLE_LISTED
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        lines.append(f"Could not be read: {', '.join(unreadable[:_MAX_UNREADABLE_LISTED])}{suffix}.")
    return lines + summary["notes"]


def _format_liveness_header(summary: dict[str, Any]) -> list[str]:
    counts, bpcer = summary["counts"], summary["failures_as_rejections"]["bpcer"]
    failures = f", of which {counts['live_failed']:,} got no score" if counts["live_failed"] else ""
    lines = [
        f"{counts['live']:,} live samples and {counts['attack']:,} attacks. "
        f"The threshold, {summary['threshold_text']}, is {summary['threshold_origin']}.",
        f"Live samples rejected: {bpcer['count']:,} ({format_percent(bpcer['value'])}){failures}.",
    ]
    if summary["worst_attack_type"]:
        lines.append(f"The attack type accepted most often is {summary['worst_attack_type']}.")
    return lines


def _format_recognition_header(summary: dict[str, Any]) -> list[str]:
    counts, default = summary["counts"], summary["threshold_text"]
    masked_thresholds = {
        "one masked face": summary["one_mask_threshold_text"],
        "two masked faces": summary["masked_threshold_text"],
    }
    masked = "".join(
        f", and {text} for {name}" for name, text in masked_thresholds.items() if text != default
    )
    lines = [
        f"{counts['same']:,} pairs of one person and {counts['different']:,} of two. "
        f"The model's threshold is {default}{masked}."
    ]
    if tuned := summary["tuned_thresholds"]:
        lines.append(f"The tuned accuracy uses {', '.join(dict.fromkeys(tuned))}, which the model does not.")
    return lines


def strip_common_directory(paths: Sequence[str]) -> list[str]:
    """Return `paths` without their common directory prefix, which a report should not disclose."""
    prefix_length = os.path.commonprefix(list(paths)).rfind("/") + 1  # noqa: RUF071 - cut at a separator
    return [path[prefix_length:] for path in paths]
