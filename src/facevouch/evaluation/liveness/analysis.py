"""The options of a liveness report, and the division of rows into test and dev data."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path

import numpy as np

from facevouch.errors import DataError
from facevouch.evaluation.liveness.scores import ScoreTable, read_scores
from facevouch.evaluation.liveness.summary import summarise_scores
from facevouch.evaluation.liveness.threshold import Threshold, select_threshold
from facevouch.evaluation.output import Summary


@dataclass(frozen=True, slots=True)
class Analysis:
    """The options that `evaluate` and `report` share."""

    threshold: float | None = None
    criterion: str | None = None  # for `select_threshold`; None is the EER
    group_columns: Sequence[str] = ()
    resample_column: str | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and self.criterion:
            raise DataError("--threshold and --criterion were both given.", "Give one of them.")
        if self.threshold is not None and not isfinite(self.threshold):
            raise DataError(f"The threshold {self.threshold} is not a finite number.")

    def resolve_threshold(self, dev: ScoreTable | None, model_threshold: float | None = None) -> Threshold:
        """Return the requested threshold, or else one selected on `dev`, or else `model_threshold`."""
        if self.threshold is not None:
            return Threshold(self.threshold, "the requested one")
        if dev is not None:
            return select_threshold(dev, self.criterion or "eer")
        if model_threshold is not None and not self.criterion:
            return Threshold(model_threshold, "the model's own")
        raise DataError(
            "There is no dev data to set a threshold on.",
            "Pass --dev, mark rows as dev in a `split` column, or pass --threshold.",
        )

    def summarise_scores(self, test: ScoreTable, threshold: Threshold, dev: ScoreTable | None) -> Summary:
        """Return the report on `test` at `threshold`. `dev` sets the thresholds of `bpcer_at_apcer`."""
        return summarise_scores(test, threshold, dev, self.group_columns, self.resample_column)


def read_test_and_dev(path: Path, dev_path: Path | None = None) -> tuple[ScoreTable, ScoreTable | None]:
    """Return the test rows of the score file `path`, and the dev rows of `dev_path` or else of `path`."""
    scores = read_scores(path)
    is_test, is_dev = get_split_masks(scores.get_column("split"))
    if dev_path is None:
        return scores.select(is_test), scores.select(is_dev) if is_dev.any() else None
    dev = read_scores(dev_path)
    return scores.select(is_test), dev.select(get_dev_mask(dev.get_column("split")))


def get_dev_mask(splits: Sequence[str]) -> np.ndarray:
    """Return which of `splits` may set a threshold: those marked dev or, if none is, all except train."""
    names = np.array(splits, dtype=object)
    for mask in (names == "dev", names != "train"):
        if mask.any():
            return mask
    raise DataError("Every sample is marked as train.", "Set a threshold on samples held out of training.")


def get_split_masks(splits: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the test and dev masks of `splits`. With no test rows, the dev rows or else all are tested."""
    names = np.array(splits, dtype=object)
    is_dev = names == "dev"
    for is_test in (~is_dev & (names != "train"), is_dev):
        if is_test.any():
            return is_test, is_dev & ~is_test
    return np.ones(len(names), dtype=bool), is_dev
