"""Writing a liveness report: report.json and report.html."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facevouch.evaluation import plots
from facevouch.evaluation.formatting import format_score
from facevouch.evaluation.liveness.comparison import compute_hter_change
from facevouch.evaluation.liveness.scores import UNREADABLE, ScoreTable
from facevouch.evaluation.output import Summary, save_report
from facevouch.reasons import Reason

_MAX_ERRORS_LISTED = 10  # of each class
_MIN_TSNE_SAMPLES = 8
_INFORMATIONAL_REASONS = (Reason.SINGLE_PHOTO, Reason.SHORT_CLIP)  # they never cause a failure to acquire


class Report(NamedTuple):
    """The test scores and their metrics."""

    test: ScoreTable
    summary: Summary


def write_report(
    report: Report,
    output_directory: Path,
    before: Report | None = None,
    read_image: Callable[[int], np.ndarray] | None = None,
) -> Summary:
    """Write `report` to `output_directory`, and return the content of report.json.

    Args:
        report: The report.
        output_directory: Receives report.json and report.html.
        before: The report of a baseline model on the same samples.
        read_image: Returns an RGB image (H, W, 3) of the test sample at an index. With None, none is shown.
    """
    test, summary = report
    curves = [plots.Curve(*test.classes, summary["threshold"])]
    if before:
        before_threshold = before.summary["threshold"]
        curves.insert(0, plots.Curve(*before.test.classes, before_threshold, plots.MUTED_COLOUR))
        change = compute_hter_change(before.test, before_threshold, test, summary["threshold"])
        summary = summary | {"hter_change": change, "before": before.summary}
    det, roc = plots.plot_error_curves(
        curves, "Attacks accepted (FAR)", "Live rejected (BPCER)", "Live accepted"
    )
    save_report(
        output_directory,
        summary,
        "liveness.html",
        det=det,
        roc=roc,
        histogram=plots.plot_histogram(curves[-1]),
        features=_plot_features(test),
        reasons={codes: _describe_reasons(codes) for codes in summary["failure_reasons"]},
        largest_errors=_list_largest_errors(test, summary["threshold"], read_image),
    )
    return summary


def _plot_features(test: ScoreTable) -> dict[str, object] | None:
    if test.features is None:
        return None
    has_features = np.isfinite(test.features).all(axis=1)
    if has_features.sum() < _MIN_TSNE_SAMPLES:
        return None
    names, species = test.species
    counts = np.bincount(species[has_features & ~test.live])
    by_frequency = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    *type_colours, fallback_colour = plots.SPECIES_COLOURS
    colours = np.full(len(test), fallback_colour)
    legend = [("live", plots.GENUINE_COLOUR)]
    for index, colour in zip(by_frequency, type_colours, strict=False):
        colours[species == index] = colour
        legend.append((f"attack: {names[index]}" if len(by_frequency) > 1 else "attack", colour))
    if len(by_frequency) > len(type_colours):
        legend.append(("other attacks", fallback_colour))
    colours[test.live] = plots.GENUINE_COLOUR
    return {"chart": plots.plot_tsne(test.features[has_features], colours[has_features]), "legend": legend}


def _describe_reasons(reasons: str) -> str:
    """Convert a `reasons` cell to sentences. In a third party's score file, it may hold any text."""
    if reasons == UNREADABLE:
        return "The file could not be read."
    codes = [code for code in reasons.split() if code not in _INFORMATIONAL_REASONS]
    if codes and set(codes) <= set(Reason):
        return " ".join(Reason(code).advice for code in codes)
    return reasons


def _list_largest_errors(
    test: ScoreTable, threshold: float, read_image: Callable[[int], np.ndarray] | None
) -> dict[str, dict[str, object]]:
    """Return the accepted attacks and the rejected live samples that are farthest from `threshold`."""
    attack_types = test.get_column("attack_type")
    errors: dict[str, dict[str, object]] = {}
    for label, is_error in (
        ("Attacks accepted", ~test.live & (test.values >= threshold)),
        ("Live samples scored below the threshold", test.live & (test.values < threshold)),
    ):
        indices = np.flatnonzero(is_error)
        by_distance = np.argsort(-abs(test.values[indices] - threshold), kind="stable")
        rows = [
            {
                "name": test.names[index],
                "attack_type": "" if test.live[index] else attack_types[index],
                "score": format_score(test.values[index], threshold),
                "image": read_image(index) if read_image else None,
            }
            for index in indices[by_distance[:_MAX_ERRORS_LISTED]]
        ]
        errors[label] = {"rows": rows, "count": len(indices)}
    return errors
