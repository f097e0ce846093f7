"""The messages of `adapt`: which model it wrote, why, and which targets that model misses."""

from facevouch.adaptation.candidates import Targets
from facevouch.adaptation.selection import CandidateSelection
from facevouch.evaluation.calibration import ErrorCounts
from facevouch.evaluation.formatting import format_count, format_percent
from facevouch.evaluation.liveness.comparison import MIN_SUBJECTS

CANDIDATE_TITLES = {"unchanged": "Unchanged model", "threshold": "New threshold", "refit": "Refitted head"}
CLOSE_UP_NOTE = (
    "The adapted model has no close_up_threshold (the original's is {threshold:g}), because most of the live "
    "samples are close-ups. A close-up now passes at the ordinary threshold."
)

_CHANGE_NAMES = {"threshold": "a new threshold", "refit": "a refitted head"}
_UNCHANGED = "The model was left unchanged."


def format_conclusion(selection: CandidateSelection, verdict: str) -> str:
    """Explain `selection`. `verdict` is that of `compute_hter_change` for the model that was written."""
    best, unchanged = selection.best, selection.results[0]
    subjects = format_count(best.hter_change["people"], "person", "people")
    additional = format_count(selection.additional_subjects or 0, "more person", "more people")
    if len(selection.results) == 1:
        return (
            f"{_UNCHANGED} A change cannot be tested on {subjects}: the minimum is {MIN_SUBJECTS}. "
            f"Add live clips and attacks of at least {additional}."
        )
    if not any(errors.before for errors in unchanged.errors):
        return f"{_UNCHANGED} It makes no error on these clips, so no improvement can be measured."
    if best is unchanged:
        return (
            f"{_UNCHANGED} Neither a new threshold nor a refitted head made fewer errors without rejecting "
            f"too many live samples. Add about {best.hter_change['people']} more people before you try again."
        )
    change = _CHANGE_NAMES[best.candidate.kind]
    if selection.selected is not best and selection.additional_subjects:
        return (
            f"{_UNCHANGED} With {change} there were fewer errors, but among {subjects} that could be chance. "
            f"About {additional} would show whether the improvement is significant."
        )
    if selection.selected is not best:
        return f"{_UNCHANGED} With {change} there were fewer out-of-fold errors, but more on the test rows."
    if verdict == "better":
        return f"The adapted model is better. It has {change}."
    return (
        f"The adapted model has {change}, which is likely to make fewer errors. "
        "There are too few people for 95% confidence, so evaluate it on others."
    )


def format_missed_targets(errors: list[ErrorCounts], targets: Targets, *, is_changed: bool) -> list[str]:
    """Return a note on the `targets` that `errors` miss, if any. `is_changed` is false for a plain copy."""
    live, *attacks = errors
    worst = max(attacks, key=lambda counts: counts.after / counts.of)
    sentences = [
        f"{counts.meaning}: {format_percent(rate)}, above the target of {100 * target:g}%."
        for counts, target in ((live, targets.max_bpcer), (worst, targets.apcer))
        if (rate := counts.after / counts.of) > target
    ]
    if sentences and is_changed:
        sentences.append("This model cannot meet both targets for new people.")
    if is_changed and worst.after / worst.of > targets.apcer:
        sentences.append("--max-bpcer has priority: raise it to accept fewer attacks.")
    return [" ".join(sentences)] if sentences else []
