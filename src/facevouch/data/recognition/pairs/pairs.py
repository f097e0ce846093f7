"""The format-independent representation of a verification benchmark's pairs."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

BENCHMARK_FOLD_COUNT = 10


@dataclass(frozen=True, slots=True)
class Pooling:
    """The weighted aggregation of N photos into templates, for benchmarks that pair templates."""

    templates: np.ndarray  # (N,) the template index of each photo
    weights: np.ndarray  # (N,)
    five_points: np.ndarray  # (N, 5, 2) the benchmark's landmarks, in pixels


@dataclass(frozen=True, slots=True)
class Pairs:
    """P pairs among N photos."""

    photos: Sequence[Path | bytes]  # files, or encoded images
    indices: np.ndarray  # (P, 2) indices of photos or, with `pooling`, of templates
    is_mated: np.ndarray  # (P,) bool, True for a mated pair
    folds: np.ndarray | None = None  # (P,)
    masked: np.ndarray | None = None  # (N,) bool, if the benchmark has mask labels
    pooling: Pooling | None = None
    aligned: bool = False  # the photos are already ArcFace crops
    skipped: int = 0  # the number of pairs omitted because a file is missing

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[Path, Path, bool]], folds: np.ndarray | None = None) -> Self:
        """Create pairs from `rows` of (path, path, is_mated) and `folds` (P,). Each path is stored once."""
        indices: dict[Path, int] = {}
        records = []
        for *paths, is_mated in rows:
            records.append([*(indices.setdefault(path, len(indices)) for path in paths), is_mated])
        table = np.array(records, dtype=np.int32).reshape(-1, 3)
        return cls(list(indices), table[:, :2], table[:, 2].astype(bool), folds)

    def drop_missing_files(self) -> Self:
        """Return a copy without the pairs that need a missing file, with their count in `skipped`."""
        missing = np.array([isinstance(photo, Path) and not os.path.isfile(photo) for photo in self.photos])  # noqa: PTH113 - Path.is_file raises on an overlong name
        if not missing.any():
            return self
        templates = self.pooling.templates if self.pooling else np.arange(len(missing))
        is_complete = np.bincount(templates, weights=missing) == 0
        new_indices = np.cumsum(is_complete, dtype=np.int32) - 1
        photos, pairs = np.flatnonzero(is_complete[templates]), is_complete[self.indices].all(axis=1)
        pooling = self.pooling and Pooling(
            new_indices[templates[photos]], self.pooling.weights[photos], self.pooling.five_points[photos]
        )
        return replace(
            self,
            photos=[self.photos[index] for index in photos.tolist()],
            indices=new_indices[self.indices[pairs]],
            is_mated=self.is_mated[pairs],
            folds=None if self.folds is None else self.folds[pairs],
            masked=None if self.masked is None else self.masked[photos],
            pooling=pooling,
            skipped=int((~pairs).sum()),
        )


def assign_consecutive_folds(pair_count: int, fold_count: int = BENCHMARK_FOLD_COUNT) -> np.ndarray:
    """Return the fold indices (P,) that divide `pair_count` pairs into `fold_count` consecutive ranges."""
    return np.arange(pair_count) * fold_count // max(pair_count, 1)
