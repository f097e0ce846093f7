"""The metrics of a liveness report, in the terms of ISO/IEC 30107-3 and of the research literature."""

from collections.abc import Sequence

import numpy as np

from facevouch import metrics
from facevouch.data.table import normalise_column_name
from facevouch.errors import DataError
from facevouch.evaluation.formatting import format_count, format_threshold
from facevouch.evaluation.intervals import (
    Proportion,
    average_proportions,
    compute_curve_metrics,
    compute_group_proportions,
    compute_proportion,
)
from facevouch.evaluation.liveness.scores import UNREADABLE, ScoreTable, factorise_cells
from facevouch.evaluation.liveness.threshold import Threshold
from facevouch.evaluation.output import Summary

_APCER_TARGETS = (0.1, 0.05, 0.01)
_MIN_RESAMPLING_UNITS = 5
_MIN_DEV_SAMPLES = 20  # of each class
_MAX_DEFAULT_GROUPS = 50
_UNGROUPED_COLUMNS = {"path", "attack_type", "split", "landmarks", "seconds_per_frame", "reference"}
_UNGROUPED_COLUMNS |= {"decision", "reasons", "family", "verify"}


def summarise_scores(
    test: ScoreTable,
    threshold: Threshold,
    dev: ScoreTable | None = None,
    group_columns: Sequence[str] = (),
    resample_column: str | None = None,
) -> Summary:
    """Return the content of report.json. Rates are fractions of the scored samples, unless named otherwise.

    Args:
        test: The scores to report on.
        threshold: The operating point.
        dev: The scores that set the thresholds for BPCER at a given APCER.
        group_columns: The columns to tabulate by. By default, each that has a few repeated values.
        resample_column: The column whose groups the intervals resample. By default `source`, else `subject`.
    """
    test.require_both_classes("The test data")
    resample_column, units = get_resampling_units(test, resample_column)
    failed, all_rows = ~test.is_scored, np.ones(len(test), dtype=bool)
    estimates, apcer_by_type = compute_error_rates(test, threshold.value, ~failed, units)
    estimates |= compute_curve_metrics(test.values, test.live, units)
    estimates["fta"] = compute_proportion(failed, all_rows, units)
    with_failures, _ = compute_error_rates(test, threshold.value, all_rows, units)
    if failed.any():
        with_failures |= compute_curve_metrics(metrics.as_rejections(test.values), test.live, units)
    fta_by_type = compute_group_proportions(failed, ~test.live, units, test.species)
    notes = _collect_notes(test, dev, estimates["auc"]["value"], resample_column)
    notes += [
        f"No attack of type {name!r} got a score ({rate['of']:,} tried), so APCER excludes that type."
        for name, rate in fta_by_type.items()
        if name not in apcer_by_type
    ]
    has_worst_type = len(apcer_by_type) > 1 and estimates["apcer"]["count"]
    unit_count = len(test) if units is None else int(units.max()) + 1
    return {
        "format_version": 1,
        "task": "liveness",
        "threshold": threshold.value,
        "threshold_text": format_threshold(threshold.value, test.values),
        "threshold_origin": threshold.origin,
        **{name: estimate["value"] for name, estimate in estimates.items()},
        "figures": estimates,
        "failures_as_rejections": estimates | with_failures,
        "counts": {
            "live": int(test.live.sum()),
            "attack": int((~test.live).sum()),
            "live_failed": int((failed & test.live).sum()),
            "attack_failed": int((failed & ~test.live).sum()),
        },
        "resampled": {"column": resample_column, "units": unit_count},
        "apcer_by_type": apcer_by_type,
        "fta_by_type": fta_by_type,
        "worst_attack_type": _find_worst_type(apcer_by_type) if has_worst_type else None,
        "bpcer_at_apcer": [_compute_bpcer_at_apcer(test, dev, target, units) for target in _APCER_TARGETS],
        **_summarise_verification(test, units),
        "failure_reasons": _count_failure_reasons(test.select(failed)),
        "unreadable": _list_unreadable(test),
        "groups": {
            normalise_column_name(name): _summarise_groups(test, name, threshold.value, units)
            for name in group_columns or _list_group_columns(test)
        },
        "notes": [*notes, *threshold.warnings],
    }


def compute_error_rates(
    test: ScoreTable, threshold: float, mask: np.ndarray, units: np.ndarray | None
) -> tuple[Summary, Summary]:
    """Return the error rates of `test` at `threshold`, and each attack type's APCER.

    Args:
        test: The scores. A failure to acquire is a rejection.
        threshold: The operating point.
        mask: The samples to count, (N,) bool. It must include both classes.
        units: Each sample's resampling unit, (N,), or None for independent samples.
    """
    accepted = test.values >= threshold
    by_type = compute_group_proportions(accepted, mask & ~test.live, units, test.species)
    far = compute_proportion(accepted, mask & ~test.live, units)
    bpcer = compute_proportion(~accepted, mask & test.live, units)
    if far is None or bpcer is None:
        raise ValueError("`mask` must include a live sample and an attack.")
    apcer = by_type[_find_worst_type(by_type)]
    acer, hter = average_proportions(apcer, bpcer), average_proportions(far, bpcer)
    return {"apcer": apcer, "bpcer": bpcer, "acer": acer, "far": far, "hter": hter}, by_type


def get_resampling_units(test: ScoreTable, column: str | None = None) -> tuple[str | None, np.ndarray | None]:
    """Return the name of the column that groups correlated samples of `test`, and each one's unit, (N,).

    `column` defaults to `source`, else `subject`. A sample with an empty cell is its own unit.
    """
    for name in [column] if column else [name for name in ("source", "subject") if name in test.columns]:
        values, units = factorise_cells(test.require_column(name))
        named_count = len(set(values) - {""})
        if named_count >= (2 if column else _MIN_RESAMPLING_UNITS):
            if "" in values:  # it sorts first
                units = np.where(units > 0, units - 1, named_count - 1 + np.cumsum(units == 0))
            return normalise_column_name(name), units
    if column:
        raise DataError(f"The column {column!r} has fewer than two values, so it cannot be resampled.")
    return None, None


def _find_worst_type(by_type: dict[str, Proportion]) -> str:
    """Return the type with the highest rate. A tie goes to the type with the fewest samples."""
    return max(by_type, key=lambda name: (by_type[name]["value"], -by_type[name]["of"]))


def _list_unreadable(test: ScoreTable) -> list[str]:
    """Return the names of the samples whose file or reference could not be read."""
    if not {"reasons", "verify"} & test.columns.keys():
        return []
    is_unreadable = test.match_column("reasons", UNREADABLE)
    return [
        test.names[index] if is_unreadable[index] else f"the reference of {test.names[index]}"
        for index in np.flatnonzero(is_unreadable | test.match_column("verify", "error"))
    ]


def _compute_bpcer_at_apcer(
    test: ScoreTable, dev: ScoreTable | None, target: float, units: np.ndarray | None
) -> Summary:
    """Return the test rates at the thresholds that meet the APCER `target` on `test` and on `dev`."""
    row: Summary = {"target": target}
    for name, scores in (("test", test), ("dev", dev)):
        if scores is not None:
            is_attack = ~scores.live & scores.is_scored
            species = scores.species[1][is_attack]
            threshold = metrics.find_apcer_threshold(scores.values[is_attack], species, target)
            rates, _ = compute_error_rates(test, threshold, test.is_scored, units)
            row[f"set_on_{name}"] = {
                "threshold": threshold,
                "apcer": rates["apcer"],
                "bpcer": rates["bpcer"],
                "bpcer_with_failures": compute_proportion(~(test.values >= threshold), test.live, units),
                "too_few_attacks": bool(np.unique_counts(species).counts.min() * target < 1),
            }
    return row


def _summarise_verification(test: ScoreTable, units: np.ndarray | None) -> Summary:
    """Return the IAPAR, from the decisions of `verify` on the samples that have a reference."""
    if not {"accept", "reject", "retry", "error"}.intersection(test.columns.get("verify", ())):
        return {}
    has_reference, accepted = ~test.match_column("verify", ""), test.match_column("verify", "accept")
    undecided = ~accepted & ~test.match_column("verify", "reject")
    by_type = compute_group_proportions(accepted, has_reference & ~test.live, units, test.species)
    return {
        "iapar": max((rate["value"] for rate in by_type.values()), default=None),
        "verify": {
            "iapar_by_type": by_type,
            "live_not_accepted": compute_proportion(~accepted, has_reference & test.live, units),
            "attacks_undecided": compute_proportion(undecided, has_reference & ~test.live, units),
        },
    }


def _count_failure_reasons(failed: ScoreTable) -> Summary:
    if "reasons" not in failed.columns:
        return {}
    names, indices = failed.group_by("reasons")
    counts = np.bincount(2 * indices + failed.live, minlength=2 * len(names)).reshape(-1, 2).tolist()
    return {
        name: {"live": live, "attack": attack} for name, (attack, live) in zip(names, counts, strict=True)
    }


def _list_group_columns(test: ScoreTable) -> list[str]:
    max_groups = min(_MAX_DEFAULT_GROUPS, len(test) // 2)
    return [
        name
        for name, cells in test.columns.items()
        if name not in _UNGROUPED_COLUMNS and 1 < len(set(cells)) <= max_groups
    ]


def _summarise_groups(test: ScoreTable, column: str, threshold: float, units: np.ndarray | None) -> Summary:
    groups = names, group_indices = test.group_by(column)
    accepted, is_scored = test.values >= threshold, test.is_scored
    rates = {
        "far": compute_group_proportions(accepted, is_scored & ~test.live, units, groups),
        "bpcer": compute_group_proportions(~accepted, is_scored & test.live, units, groups),
        "bpcer_with_failures": compute_group_proportions(~accepted, test.live, units, groups),
        "fta": compute_group_proportions(~is_scored, np.ones(len(test), dtype=bool), units, groups),
    }
    table = {}
    for index, name in enumerate(names):
        mask = group_indices == index
        live, attacks = test.values[mask & test.live], test.values[mask & ~test.live]
        has_both_classes = name in rates["far"] and name in rates["bpcer"]
        table[name] = {
            "live": len(live),
            "attack": len(attacks),
            **{key: by_group.get(name) for key, by_group in rates.items()},
            "eer": metrics.eer(live, attacks) if has_both_classes else None,
            "auc": metrics.auc(live, attacks) if has_both_classes else None,
        }
    return table


def _collect_notes(
    test: ScoreTable, dev: ScoreTable | None, auc: float, resample_column: str | None
) -> list[str]:
    """Return warnings about the validity of the metrics."""
    notes = []
    if dev is not None and np.array_equal(dev.values, test.values, equal_nan=True):
        notes.append(
            "The dev and test scores are the same, so the error rates at the threshold are optimistic."
        )
    elif dev is not None:
        for name in ("subject", "path"):
            if shared := (set(dev.columns.get(name, ())) - {""}).intersection(test.columns.get(name, ())):
                notes.append(
                    f"The dev and test data have {len(shared):,} of their {name}s in common, "
                    "so the error rates at the threshold may be optimistic."
                )
    if dev is not None and min(np.isfinite(scores).sum() for scores in dev.classes) < _MIN_DEV_SAMPLES:
        notes.append(
            f"The dev data has under {_MIN_DEV_SAMPLES} samples of a class, so its thresholds are imprecise."
        )
    if "train" in test.columns.get("split", ()):
        notes.append("The samples are marked as train. If they trained the model, every rate is optimistic.")
    if "test" in test.columns.get("split", ()) and (empty_count := test.columns["split"].count("")):
        rows = format_count(empty_count, "row", "rows")
        notes.append(f"The test data includes {rows} whose split is empty.")
    if auc < 0.5:
        notes.append("Attacks tend to score higher than live samples. Check that a higher score means live.")
    if resample_column is None:
        notes.append(
            f"No source or subject column names {_MIN_RESAMPLING_UNITS} or more groups, so intervals treat "
            "samples as independent. They are too narrow if samples share a person or a recording."
        )
    return notes
