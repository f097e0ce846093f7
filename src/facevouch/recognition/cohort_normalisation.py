"""Cohort normalisation, which equalises the false match rate between populations.

A recogniser puts people who look alike close together, and closest those of whom it has seen fewest. So an
embedding in a dense cluster of a cohort is measured from that cluster's centre, and its scores are lowered.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from safetensors.numpy import load_file, save

from facevouch.files import write_atomically


class NormalisedEmbeddings(NamedTuple):
    """N embeddings in the form in which they are scored.

    A pair with cosine `c` scores `(c - d) / (1 - d)`, where `d` is the product of their `cohort_offsets`.
    So a face scores 1 with itself.
    """

    directions: np.ndarray  # (N, D), unit length
    cohort_offsets: np.ndarray  # (N,), from 0 to under 1

    def select(self, rows: np.ndarray | slice) -> "NormalisedEmbeddings":
        """Return the embeddings at `rows`."""
        return NormalisedEmbeddings(*(column[rows] for column in self))

    def score_all(self, others: "NormalisedEmbeddings") -> np.ndarray:
        """Return the scores (N, M) of each embedding with each of the M `others`."""
        offsets = np.outer(self.cohort_offsets, others.cohort_offsets)
        return _apply_offsets(self.directions @ others.directions.T, offsets)

    def score_one(self, other: "NormalisedEmbeddings") -> np.ndarray:
        """Return the scores (N,) with one `other`. BLAS threads would spin on, and slow the networks."""
        offsets = self.cohort_offsets * other.cohort_offsets
        return _apply_offsets(np.vecdot(self.directions, other.directions), offsets)


def _apply_offsets(cosines: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return ((cosines - offsets) / (1 - offsets)).clip(-1, 1)


@dataclass(frozen=True, slots=True)
class Cohort:
    """K clusters, each the mean of many people. The field names are the tensor names in its file."""

    keys: np.ndarray  # (K, D): their product with an embedding is the logit of its membership in each
    centres: np.ndarray  # (K, D): what is subtracted from a member
    discounts: np.ndarray  # (K,): the cosine that scores 0 within each

    def normalise(self, vectors: np.ndarray) -> NormalisedEmbeddings:
        """Normalise the unit `vectors` (N, D)."""
        memberships = np.exp(vectors @ self.keys.T)
        memberships /= memberships.sum(axis=1, keepdims=True)
        residuals = vectors - memberships @ self.centres
        directions = residuals / np.linalg.norm(residuals, axis=1, keepdims=True)
        offsets = np.sqrt((memberships @ self.discounts).clip(0))
        return NormalisedEmbeddings(directions, offsets)

    def save(self, file: Path) -> None:
        """Write the clusters to `file` atomically."""
        write_atomically(file, save({name: value.astype(np.float32) for name, value in asdict(self).items()}))

    @classmethod
    def load(cls, file: Path) -> Self:
        """Read the clusters that `save` wrote to `file`."""
        return cls(**load_file(file))
