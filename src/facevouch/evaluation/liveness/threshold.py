"""Selecting a liveness threshold on dev scores."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from facevouch import metrics
from facevouch.card import Calibration
from facevouch.errors import DataError
from facevouch.evaluation.calibration import compute_required_trials, require_trial_count
from facevouch.evaluation.formatting import format_percent
from facevouch.evaluation.liveness.measured_samples import MeasuredSamples
from facevouch.evaluation.liveness.scores import ScoreTable


@dataclass(frozen=True, slots=True)
class Threshold:
    """A report's threshold, and how it was selected."""

    value: float
    origin: str  # completes the sentence "The threshold is ..."
    warnings: tuple[str, ...] = ()


def select_threshold(dev: ScoreTable, criterion: str = "eer") -> Threshold:
    """Select a threshold on `dev`. The `criterion` is `eer`, `min-hter`, `apcer=RATE` or `far=RATE`."""
    dev.require_both_classes("The dev data")
    live, attacks = dev.classes
    warnings = []
    match criterion.lower().replace("_", "-").replace(" ", "").split("="):
        case ["eer"]:
            value, objective = metrics.eer_threshold(live, attacks), "the equal error rate"
        case ["min-hter"]:
            value, objective = metrics.find_min_hter_threshold(live, attacks), "the lowest HTER"
        case ["apcer", rate]:
            target = parse_rate(rate)
            warnings = check_attack_count(dev, target)
            value = metrics.find_apcer_threshold(attacks, dev.species[1][~dev.live], target)
            objective = f"an APCER of at most {100 * target:g}%"
        case ["far", rate]:
            target = parse_rate(rate)
            warnings = check_attack_count(dev, target, by_type=False)
            value, objective = metrics.far_threshold(attacks, target), f"a FAR of at most {100 * target:g}%"
        case _:
            remedy = "Use eer, min-hter, apcer=RATE or far=RATE."
            raise DataError(f"There is no criterion {criterion!r}.", remedy)
    return Threshold(value, f"set for {objective} on {len(dev):,} dev samples", tuple(warnings))


def check_attack_count(dev: ScoreTable, target: float, *, by_type: bool = True) -> list[str]:
    """Raise `DataError` if `dev` has too few attacks to measure the rate `target`.

    Returns a warning if they are too few to support it: for each attack type, with `by_type`.
    """
    attacks = _group_attack_scores(dev)
    total = sum(map(len, attacks.values()))
    require_trial_count(total, "scored attacks", target)
    counts = {"": total}
    if by_type and len(attacks) > 1:
        counts = {f" of type {name!r}": len(scores) for name, scores in attacks.items()}
    required_count = compute_required_trials(target)
    return [
        f"Too few attacks{qualifier} to support {format_percent(target)}: {count}, "
        f"where {required_count:,} are needed. Their true rate may be higher."
        for qualifier, count in counts.items()
        if count < required_count
    ]


def compute_model_threshold(dev: ScoreTable, apcer: float | None) -> float:
    """Return the lowest threshold that holds each attack type in `dev` to `apcer`, or with None the EER's.

    It is then raised to the midpoint between the lowest accepted live score and the next lower attack score,
    which rejects no further live sample.
    """
    dev.require_both_classes("The dev data")
    threshold = _find_min_threshold(dev, apcer) if apcer else select_threshold(dev).value
    live, attacks = dev.classes
    if len(accepted := live[live >= threshold]):
        threshold = max(threshold, _find_midpoint_below(accepted.min(), attacks))
    return threshold


def enforce_apcer(samples: MeasuredSamples, threshold: float, apcer: float) -> float:
    """Raise `threshold` if needed, so that the decisions on `samples` hold each attack type to `apcer`.

    The decisions depend on the threshold in two ways that fixed scores do not show: a rejected attack of
    poor image quality is a retry, which leaves the denominator, and an early exit scores a single frame.
    """
    attacks = samples.select(~samples.table.live)

    def meets_target(candidate: float) -> bool:
        by_type = _group_attack_scores(attacks.decide(candidate))
        return all(np.mean(scores >= candidate) <= apcer for scores in by_type.values())

    if meets_target(threshold):
        return threshold
    scores = np.union1d(samples.appearance_scores.values, samples.first_frame_scores)
    scores = scores[scores >= threshold]
    midpoints = (scores[:-1] + scores[1:]) / 2
    candidates = [*midpoints.tolist(), float(np.nextafter(scores[-1], np.inf))]  # the last accepts nothing
    return candidates[bisect_left(candidates, True, key=meets_target)]


def constrain_threshold(dev: ScoreTable, current: float, apcer: float, max_bpcer: float) -> float:
    """Return `current`, unless it misses `apcer` or `max_bpcer` on `dev`. `max_bpcer` has priority.

    The extreme scores of a few subjects predict little, so a threshold that meets both targets is kept.
    """
    live, attacks = (np.sort(scores[~np.isnan(scores)]) for scores in dev.classes)
    lower_bound, upper_bound = _find_min_threshold(dev, apcer), live[int(max_bpcer * len(live))]
    if upper_bound < current:
        return _find_midpoint_below(upper_bound, attacks)
    if lower_bound <= current:
        return current
    return max(current, _find_midpoint_below(live[live >= min(lower_bound, upper_bound)].min(), attacks))


def build_calibration_record(dev: ScoreTable, apcer: float | None, data_name: str) -> Calibration:
    """Return a card's record of a threshold set on `dev`, named `data_name`, for `apcer` or the EER."""
    live, attacks = (int(np.isfinite(scores).sum()) for scores in dev.classes)
    criterion = "apcer" if apcer else "eer"
    return Calibration(criterion=criterion, target=apcer, data=data_name, genuine=live, impostor=attacks)


def parse_rate(text: str) -> float:
    """Parse `text`, such as `0.05` or `5%`, as a fraction between 0 and 1."""
    try:
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        rate = -1
    if not 0 < rate < 1:
        raise DataError(f"{text!r} is not a rate between 0 and 1.", "Write it as 0.05 or as 5%.")
    return rate


def _group_attack_scores(dev: ScoreTable) -> dict[str, np.ndarray]:
    """Return the scores of each attack type that has any."""
    names, species = dev.species
    mask = ~dev.live & dev.is_scored
    return {names[index]: dev.values[mask & (species == index)] for index in np.unique(species[mask])}


def _find_min_threshold(dev: ScoreTable, apcer: float) -> float:
    by_type = _group_attack_scores(dev)
    return max(metrics.find_lowest_far_threshold(scores, apcer) for scores in by_type.values())


def _find_midpoint_below(live_score: float, attacks: np.ndarray) -> float:
    """Return the midpoint between `live_score` and the next lower attack score."""
    lower_scores = attacks[attacks < live_score]
    return float((lower_scores.max() + live_score) / 2 if len(lower_scores) else live_score)
