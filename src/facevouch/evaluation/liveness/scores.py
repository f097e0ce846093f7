"""Liveness scores with their labels and metadata: the content of a score file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from facevouch.data.liveness.manifest import Sample, read_labels, read_normalised_columns, to_manifest_rows
from facevouch.data.table import normalise_column_name, read_table, write_table
from facevouch.errors import DataError
from facevouch.evaluation.formatting import strip_common_directory

UNSPECIFIED = "(not given)"
UNREADABLE = "unreadable"  # in the `reasons` column

_MAX_GROUPS = 1000
_MAX_ABSOLUTE_SCORE = 1e12


@dataclass(frozen=True)
class ScoreTable:
    """The scores of N samples. NaN is a failure to acquire: a retry, or an unreadable file."""

    values: np.ndarray  # (N,) float64
    live: np.ndarray  # (N,) bool
    columns: dict[str, list[str]]  # every column except `label` and `score`
    features: np.ndarray | None = None  # (N, F), NaN where there is no score

    @classmethod
    def from_samples(
        cls, samples: Sequence[Sample], values: Sequence[float] | np.ndarray, directory: Path
    ) -> Self:
        """Join `samples` to their scores `values` (N,), with paths relative to `directory`."""
        rows = to_manifest_rows(samples, directory)
        names = dict.fromkeys(name for row in rows for name in row if name not in ("label", "score"))
        columns = {name: [row.get(name, "") for row in rows] for name in names}
        live = np.array([sample.live for sample in samples], dtype=bool)
        non_empty_columns = {name: cells for name, cells in columns.items() if any(cells)}
        return cls(np.asarray(values, dtype=float), live, non_empty_columns)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores of the live samples, and those of the attacks."""
        return self.values[self.live], self.values[~self.live]

    @property
    def is_scored(self) -> np.ndarray:
        """Which samples have a score, (N,) bool."""
        return ~np.isnan(self.values)

    @cached_property
    def species(self) -> tuple[list[str], np.ndarray]:
        """The result of `group_by` for the attack types. A group may contain only live samples."""
        if "attack_type" in self.columns:
            return self.group_by("attack_type")
        return [UNSPECIFIED], np.zeros(len(self), dtype=int)

    @cached_property
    def names(self) -> list[str]:
        """Each sample's name in a report."""
        if "path" in self.columns:
            return strip_common_directory(self.columns["path"])
        return [f"sample {index + 1}" for index in range(len(self))]

    def select(self, mask: np.ndarray) -> Self:
        """Return the samples for which `mask` (N,) is true."""
        if mask.all():
            return self
        flags = mask.tolist()
        columns = {name: list(compress(cells, flags)) for name, cells in self.columns.items()}
        features = None if self.features is None else self.features[mask]
        return type(self)(self.values[mask], self.live[mask], columns, features)

    def get_column(self, name: str) -> list[str]:
        """Return the cells of the column `name`, which are empty if it is absent."""
        return self.columns.get(name) or [""] * len(self)

    def require_column(self, name: str) -> list[str]:
        """Return the cells of the column `name`. Raise `DataError` if it is absent."""
        if (cells := self.columns.get(normalise_column_name(name))) is None:
            raise DataError(f"There is no column {name!r}.", f"The columns are: {', '.join(self.columns)}.")
        return cells

    def match_column(self, name: str, value: str) -> np.ndarray:
        """Return which samples have `value` in the column `name`, (N,) bool."""
        return np.array(self.get_column(name), dtype=object) == value

    def group_by(self, name: str) -> tuple[list[str], np.ndarray]:
        """Return the sorted distinct values of the column `name`, and each sample's index into them, (N,)."""
        values, indices = factorise_cells(self.require_column(name))
        if len(values) > _MAX_GROUPS:
            raise DataError(f"The column {name!r} has {len(values)} values; the maximum is {_MAX_GROUPS}.")
        return [value or UNSPECIFIED for value in values], indices

    def require_both_classes(self, data_name: str) -> None:
        """Raise a `DataError` that begins with `data_name` if a class has no score."""
        for scores, label in zip(self.classes, ("live sample", "attack"), strict=True):
            if np.isnan(scores).all():
                raise DataError(f"{data_name} has no {label} with a score.", "Error rates need both classes.")


def factorise_cells(cells: list[str]) -> tuple[list[str], np.ndarray]:
    """Return `np.unique` of `cells` with its inverse, without a fixed-width copy of the text."""
    indices = {value: index for index, value in enumerate(sorted(set(cells)))}
    return list(indices), np.fromiter(map(indices.__getitem__, cells), int, len(cells))


def read_scores(path: Path) -> ScoreTable:
    """Read the score file `path`, with the columns `label` and `score`. The files it lists need not exist."""
    table = read_table(path, ("label", "score"))
    values = table.parse_numbers("score")
    if len(invalid_rows := np.flatnonzero(abs(values) > _MAX_ABSOLUTE_SCORE)):
        remedy = "Leave the score of a failed sample empty."
        raise table.create_error(int(invalid_rows[0]), "the score is out of range.", remedy)
    all_columns = read_normalised_columns(table)
    columns = {name: cells for name, cells in all_columns.items() if name not in ("label", "score")}
    return ScoreTable(values, np.array(read_labels(table), dtype=bool), columns)


def write_scores(path: Path, scores: ScoreTable) -> None:
    """Write `scores` to the CSV file `path`, with an empty cell for each NaN."""
    columns = {
        "path": scores.columns["path"],
        "label": ["live" if live else "attack" for live in scores.live],
        "score": [None if np.isnan(value) else value for value in scores.values.tolist()],
    } | scores.columns
    write_table(path, list(columns), zip(*columns.values(), strict=True))
