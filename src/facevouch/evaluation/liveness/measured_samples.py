"""Labelled samples with their measurements, which can be decided at any threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from facevouch.decision import LivenessMeasurements, Policy, decide
from facevouch.evaluation.liveness.scores import UNREADABLE, ScoreTable
from facevouch.liveness.appearance import combine_outputs


@dataclass(frozen=True)
class MeasuredSamples:
    """N samples that were measured with no early exit."""

    table: ScoreTable  # the labels and columns; its values are not used
    measurements: Sequence[LivenessMeasurements | None]  # None for an unreadable file
    policy: Policy

    def select(self, mask: np.ndarray) -> Self:
        """Return the samples for which `mask` (N,) is true."""
        return type(self)(self.table.select(mask), list(compress(self.measurements, mask)), self.policy)

    def decide(self, thresholds: float | np.ndarray) -> ScoreTable:
        """Return the results of `check` at `thresholds`: one for all samples, or (N,). A retry is NaN."""
        values = np.full(len(self.table), np.nan)
        features, verdicts = {}, []
        per_sample = np.broadcast_to(np.clip(thresholds, 0, np.nextafter(1, 2)), len(values)).tolist()
        policies = {
            threshold: self.policy.with_liveness_threshold(threshold) for threshold in set(per_sample)
        }
        for index, (measurements, threshold) in enumerate(zip(self.measurements, per_sample, strict=True)):
            if measurements is None:
                verdicts.append(("error", UNREADABLE, ""))
                continue
            check = decide(measurements, policies[threshold])
            verdicts.append((check.decision, " ".join(check.reasons), check.family or ""))
            if check.counted_score is not None and check.features is not None:
                values[index], features[index] = check.counted_score, check.features
        columns = dict(self.table.columns)
        for name, cells in zip(("decision", "reasons", "family"), zip(*verdicts, strict=True), strict=False):
            if any(cells) or name in columns:
                columns[name] = list(cells)
        return ScoreTable(values, self.table.live, columns, _stack_features(features, len(values)))

    @cached_property
    def appearance_scores(self) -> ScoreTable:
        """The appearance model's scores and features on all measured frames, with no rule applied."""
        values, features = np.full(len(self.table), np.nan), {}
        for index, measurements in enumerate(self.measurements):
            if measurements and not measurements.failure_reasons:
                appearance = combine_outputs(measurements.appearance, self.policy.liveness.families)
                values[index], features[index] = appearance.score, appearance.features
        return replace(self.table, values=values, features=_stack_features(features, len(values)))

    @cached_property
    def first_frame_scores(self) -> np.ndarray:
        """The score that an early exit would return, (N,); NaN where none applies."""
        outputs = (measurements.first_frame if measurements else None for measurements in self.measurements)
        families = self.policy.liveness.families
        return np.array([combine_outputs([item], families).score if item else np.nan for item in outputs])

    @cached_property
    def calibration_scores(self) -> ScoreTable:
        """`appearance_scores`, with NaN for each live sample that a rule other than appearance rejects.

        No threshold makes such a sample pass. An attack keeps its score, since another presentation of it
        may pass that rule.
        """
        scores = self.appearance_scores
        passing_thresholds = np.nan_to_num(np.fmin(scores.values, self.first_frame_scores))
        is_excluded = scores.live & ~self.decide(passing_thresholds).match_column("decision", "live")
        return replace(scores, values=np.where(is_excluded, np.nan, scores.values))


def _stack_features(features: dict[int, np.ndarray], row_count: int) -> np.ndarray:
    """Return (row_count, F), with NaN in the rows that `features` lacks."""
    stacked = np.full((row_count, max(map(len, features.values()), default=1)), np.nan, dtype=np.float32)
    for index, row in features.items():
        stacked[index] = row
    return stacked
