"""What the calibration of both tasks shares: sample size requirements, the result, and the model copy."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, log, log1p
from pathlib import Path
from typing import NamedTuple

from facevouch.card import Card, write_card
from facevouch.errors import DataError
from facevouch.evaluation.formatting import format_percent
from facevouch.evaluation.leakage import record_calibration_files
from facevouch.files import stage_path
from facevouch.runtime.model_directory import list_model_files

MAX_RECOMMENDED_FRR = 0.2


class ErrorCounts(NamedTuple):
    """The error counts of the original model and the new model, on the same `of` trials."""

    meaning: str
    before: int
    after: int
    of: int


@dataclass(frozen=True, slots=True)
class CalibrationResult:
    """The result of a calibration. Its rates are optimistic, since their data set the threshold."""

    card: Card
    thresholds: dict[str, str]  # formatted for display
    rates: dict[str, float]
    false_accepts: list[ErrorCounts]
    false_rejects: list[ErrorCounts]  # the first entry decides `recommended`
    warnings: list[str]
    remark: str = ""  # an additional metric, as a sentence

    @property
    def recommended(self) -> bool:
        return all(errors.after <= MAX_RECOMMENDED_FRR * errors.of for errors in self.false_rejects[:1])


def compute_required_trials(target: float) -> int:
    """Return how many error-free trials bound the error rate below `target` with 95% confidence."""
    return ceil(log(0.05) / log1p(-target))


def require_trial_count(count: int, description: str, target: float) -> None:
    """Raise `DataError` if `count` trials, named by `description`, expect under one error at `target`."""
    if count * target < 1:
        raise DataError(
            f"Too few {description} for a target of {format_percent(target)}: {count:,}, where "
            f"{ceil(1 / target):,} are needed to measure it "
            f"and {compute_required_trials(target):,} to support it.",
            "Add data, or raise the target.",
        )


def copy_model(
    model_directory: Path, card: Card, output_directory: Path, calibration_files: Iterable[Path] = ()
) -> None:
    """Copy `model_directory` to `output_directory` with `card`, calibrated on `calibration_files`."""
    with stage_path(output_directory) as directory:
        write_card(directory, card)
        record_calibration_files(directory, calibration_files, model_directory)
        for name in list_model_files(model_directory):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(model_directory / name, directory / name)
