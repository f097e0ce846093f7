"""The thresholds and requirements under which measurements are decided."""

from dataclasses import dataclass, replace
from math import inf
from typing import Self

import numpy as np

from facevouch.card import LivenessCard, MotionCard
from facevouch.liveness.appearance import AppearanceOutput, combine_outputs


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """Thresholds that belong to a model are read from its card."""

    liveness: LivenessCard
    motion: MotionCard | None = None  # needed only for measurements that include motion
    min_match_threshold: float = -inf  # a lower bound on every threshold of the matcher
    requires_video: bool = False  # whether only one continuous recording of a moving face can pass

    def with_liveness_threshold(self, threshold: float) -> Self:
        """Return a copy in which `threshold`, from 0 to 1, replaces the liveness card's."""
        return replace(self, liveness=self.liveness.model_copy(update={"threshold": threshold}))

    def is_conclusive(self, first_frame: AppearanceOutput, is_close_up: bool) -> bool:
        """Return whether the score of `first_frame` is far enough from every threshold for an early exit.

        Args:
            first_frame: The appearance model's output for the most frontal frame.
            is_close_up: Whether the card's `close_up_threshold` applies too.
        """
        card, margin = self.liveness, self.liveness.input.sure_margin
        thresholds = [card.threshold]
        if is_close_up and card.close_up_threshold:
            thresholds.append(card.close_up_threshold)
        logit = _to_logit(combine_outputs([first_frame], card.families).score)
        return margin is not None and all(abs(logit - _to_logit(value)) >= margin for value in thresholds)


def _to_logit(score: float) -> float:
    """Finite at 0 and 1. Importing SciPy's would slow the start of `facevouch check`."""
    return float(np.log((score + 1e-12) / (1 - score + 1e-12)))
