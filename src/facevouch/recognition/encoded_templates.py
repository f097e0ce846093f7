"""Templates as the arrays that a gallery scores."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from facevouch.recognition.cohort_normalisation import NormalisedEmbeddings
from facevouch.recognition.scoring import EmbeddingScorer


class EncodedTemplates(NamedTuple):
    """N templates, mapped and normalised by one matcher, which a `scorer` argument must be."""

    directions: np.ndarray  # (N, D), as in `NormalisedEmbeddings`
    cohort_offsets: np.ndarray  # (N,)
    masked: np.ndarray  # (N,) bool
    mapped: np.ndarray  # (N,) bool

    @property
    def embeddings(self) -> NormalisedEmbeddings:
        return NormalisedEmbeddings(self.directions, self.cohort_offsets)

    def select(self, rows: np.ndarray | slice) -> "EncodedTemplates":
        """Return the templates at `rows`."""
        return EncodedTemplates(*(column[rows] for column in self))

    def score_one(self, scorer: EmbeddingScorer, probe: "EncodedTemplates") -> np.ndarray:
        """Return the scores (N,) against the single template `probe`, less their penalties."""
        scores = self.embeddings.score_one(probe.embeddings)
        if probe.mapped.item() or self.mapped.any():
            scores -= scorer.compute_penalties(
                self.masked + int(probe.masked.item()), self.mapped + int(probe.mapped.item())
            )
        return scores

    def score_all(self, scorer: EmbeddingScorer, others: "EncodedTemplates") -> np.ndarray:
        """Return the scores (N, M) against the M `others`, less their penalties."""
        scores = self.embeddings.score_all(others.embeddings)
        if self.mapped.any() or others.mapped.any():
            scores -= scorer.compute_penalties(
                np.add.outer(self.masked, others.masked, dtype=int),
                np.add.outer(self.mapped, others.mapped, dtype=int),
            )
        return scores


def concatenate_templates(parts: Iterable[EncodedTemplates]) -> EncodedTemplates:
    """Return the rows of all `parts`, in order. There must be at least one part."""
    return EncodedTemplates(*map(np.concatenate, zip(*parts, strict=True)))
