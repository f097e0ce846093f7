"""Many people's templates, ready to be scored against one probe."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from facevouch.recognition.encoded_templates import EncodedTemplates, concatenate_templates
from facevouch.recognition.enrolment import compute_update_threshold
from facevouch.recognition.matcher import Matcher
from facevouch.recognition.non_mated_scores import (
    MIN_GALLERY_SIZE,
    MIN_ROUGH_ESTIMATE_SIZE,
    NonMatedScores,
    estimate_outlier_score,
)
from facevouch.recognition.scoring import MAX_FPIR
from facevouch.recognition.template import Template

_BLOCK_ROWS = 1 << 15  # A gallery grows by blocks, so that it never holds two copies of itself.
# The best candidate must lead a runner-up who also matches by the first, and any other by the second.
_MARGIN_OVER_MATCH, _MIN_MARGIN = 0.1, 0.05
_MAX_SAMPLE_SIZE = 1000  # people, whose pairs estimate the non-mated scores
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing, which spreads consecutive keys evenly


class Match(NamedTuple):
    """A person whom a search found."""

    person: str
    score: float


class RankedCandidate(NamedTuple):
    """A person near a probe, who `is_match` if their `score` reaches the search `threshold`."""

    person: str
    score: float
    threshold: float
    is_match: bool


class Query(NamedTuple):
    """The options of a search."""

    min_threshold: float = -1  # no threshold is lower
    nearest_count: int = 2  # this many people are returned even if they do not match
    is_duplicate_check: bool = False


_DEFAULT_QUERY = Query()


class Neighbour(NamedTuple):
    """One of the people nearest to a probe."""

    key: int
    score: float
    threshold: float  # what the score must reach, in a gallery of this size
    pair_threshold: float = 0  # the same for a 1:1 comparison
    baseline: float = 0  # its recogniser's own threshold, which aligns the scores of different recognisers

    @property
    def is_match(self) -> bool:
        return self.score >= self.threshold

    @property
    def aligned_score(self) -> float:
        return self.score - self.baseline


class GalleryStatistics(NamedTuple):
    """A gallery's measured false match rate, and its thresholds for pairs with 0, 1 and 2 masked faces."""

    size: int
    false_match_rate: float | None  # at the recogniser's own 1:1 thresholds; None under `MIN_GALLERY_SIZE`
    pair_thresholds: tuple[float, ...]
    search_thresholds: tuple[float, ...]


class CandidateScores(NamedTuple):
    """The scores of N people against one probe."""

    keys: Sequence[int]
    scores: np.ndarray  # (N,)
    masked: np.ndarray  # (N,) bool


class BaseGallery(ABC):
    """The thresholds and the ranking of one `matcher`'s templates, wherever a subclass keeps them."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def dimension(self) -> int | None:
        """The length of its vectors; None while it is empty."""

    @property
    @abstractmethod
    def mapped_count(self) -> int:
        """The number of templates that the matcher has mapped."""

    @property
    @abstractmethod
    def _estimate_cache(self) -> dict[object, NonMatedScores]:
        """At most one estimate, by its other inputs. Empty after a template is changed or removed."""

    @abstractmethod
    def _score_candidates(
        self, probe: EncodedTemplates, query: Query, thresholds: np.ndarray
    ) -> CandidateScores:
        """Score at least the people whom `query` asks for. `thresholds` (2,) is by their `masked`."""

    @abstractmethod
    def _read_sample(self, oldest_count: int, sample_size: int) -> EncodedTemplates:
        """Return, in key order, the `sample_size` with the lowest `hash_keys` of the `oldest_count` keys."""

    def find_nearest(
        self, template: Template, query: Query = _DEFAULT_QUERY, total_size: int | None = None
    ) -> list[Neighbour]:
        """Return the `query.nearest_count` nearest to `template` and all other matches, best first.

        See `compute_statistics` for `total_size`.
        """
        if not len(self):
            return []
        statistics = self.compute_statistics(total_size)
        thresholds = statistics.search_thresholds
        if query.is_duplicate_check:
            thresholds = self._raise_duplicate_thresholds(thresholds)
        probe_thresholds = np.maximum(query.min_threshold, thresholds)[int(template.masked) :][:2]
        keys, scores, masked = self._score_candidates(
            self.matcher.encode_templates([template]), query, probe_thresholds
        )
        count = min(query.nearest_count, len(scores))
        nearest_rows = set(np.argpartition(scores, -count)[-count:].tolist())
        neighbours = []
        for row in nearest_rows.union(np.flatnonzero(scores >= float(probe_thresholds.min())).tolist()):
            mask_count = template.masked + masked[row].item()
            neighbour = Neighbour(
                keys[row],
                float(scores[row]),
                max(query.min_threshold, thresholds[mask_count]),
                max(query.min_threshold, statistics.pair_thresholds[mask_count]),
                self.matcher.get_threshold(0),
            )
            if neighbour.is_match or row in nearest_rows:
                neighbours.append(neighbour)
        return sort_neighbours(neighbours)

    def compute_statistics(self, total_size: int | None = None) -> GalleryStatistics:
        """Return the matcher's thresholds, raised until its stated error rates hold among these people.

        `total_size` is the number of people whom a search covers, if other galleries hold some of them.
        """
        matcher, non_mated, size = self.matcher, self._estimate_non_mated_scores(), total_size or len(self)
        pair_thresholds, search_thresholds = [], []
        for mask_count, threshold in enumerate(matcher.card.pair_thresholds):
            pair, search = threshold, matcher.get_search_threshold(mask_count, size)
            if non_mated:
                pair = max(pair, non_mated.estimate_threshold(threshold, matcher.get_target_fmr()))
                search = max(search, pair, non_mated.estimate_threshold(threshold, MAX_FPIR / size))
            pair_thresholds.append(pair)
            search_thresholds.append(search)
        false_match_rate = non_mated.false_match_rate if non_mated else None
        return GalleryStatistics(size, false_match_rate, tuple(pair_thresholds), tuple(search_thresholds))

    def _raise_duplicate_thresholds(self, thresholds: tuple[float, ...]) -> tuple[float, ...]:
        """Raise the search `thresholds` of a small gallery, at most to the update thresholds.

        Among people who often match falsely, the duplicate check would otherwise reject most newcomers, and
        the gallery would never reach `MIN_GALLERY_SIZE`.
        """
        if not MIN_ROUGH_ESTIMATE_SIZE <= len(self) < MIN_GALLERY_SIZE:
            return thresholds
        everyone = self._read_sample(len(self), len(self))
        outlier_score = estimate_outlier_score(
            everyone.score_all(self.matcher, everyone), MAX_FPIR / len(self)
        )
        limits = map(compute_update_threshold, self.matcher.card.pair_thresholds)
        return tuple(
            max(threshold, min(outlier_score, limit))
            for threshold, limit in zip(thresholds, limits, strict=True)
        )

    def _estimate_non_mated_scores(self) -> NonMatedScores | None:
        """The result depends on the templates and their keys, but not on the row order, so replicas agree."""
        if len(self) < MIN_GALLERY_SIZE:
            return None
        # Keys only increase. So the oldest people, counted to 4 significant bits, change about once for
        # each 10% of growth, and most additions need no new estimate.
        step = 1 << (len(self).bit_length() - 4)
        oldest_count = len(self) // step * step
        matcher, cache = self.matcher, self._estimate_cache
        inputs = oldest_count, matcher.card.pair_thresholds, repr(matcher.card.template_mapping)
        if (estimate := cache.get(inputs)) is None:
            sample = self._read_sample(oldest_count, min(oldest_count, _MAX_SAMPLE_SIZE))
            thresholds = matcher.get_thresholds(sample.masked, sample.masked)
            cache.clear()
            estimate = cache[inputs] = NonMatedScores(sample.score_all(matcher, sample), thresholds)
        return estimate


class Gallery(BaseGallery):
    """Templates by key, in memory, for one `matcher`. A search is exhaustive. It takes no locks."""

    def __init__(self, matcher: Matcher) -> None:
        super().__init__(matcher)
        self._keys: list[int] = []
        self._rows: dict[int, int] = {}
        self._blocks: list[list[np.ndarray]] = []  # the columns of `EncodedTemplates`
        self._estimates: dict[object, NonMatedScores] = {}

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def dimension(self) -> int | None:
        return self._blocks[0][0].shape[1] if self._blocks else None

    @property
    def mapped_count(self) -> int:
        return sum(int(block[-1].sum()) for block in self._blocks)

    def extend(self, keys: Sequence[int], templates: Sequence[Template]) -> None:
        """Add `templates` under `keys`, which must be new."""
        columns = self.matcher.encode_templates(templates)
        for key, *values in zip(keys, *columns, strict=True):
            if len(self) == _BLOCK_ROWS * len(self._blocks):
                self._blocks.append(
                    [np.zeros((_BLOCK_ROWS, *column.shape[1:]), column.dtype) for column in columns]
                )
            self._write_row(len(self), values)
            self._rows[key] = len(self)
            self._keys.append(key)

    def discard(self, key: int) -> None:
        """Remove the template under `key`, if any. The last row moves into its row."""
        if key not in self._rows:
            return
        self._estimates.clear()
        row, last = self._rows[key], len(self) - 1
        self._write_row(row, self._read_row(last))
        self._write_row(last, [0] * len(self._blocks[-1]))
        self._keys[row] = self._keys[last]
        self._rows[self._keys.pop()] = row
        del self._rows[key]
        if last % _BLOCK_ROWS == 0:
            self._blocks.pop()

    def copy_rows(self) -> tuple[np.ndarray, EncodedTemplates]:
        """Return the keys (N,) and the templates of a gallery that is not empty."""
        return np.array(self._keys), concatenate_templates(self._list_blocks())

    @property
    def _estimate_cache(self) -> dict[object, NonMatedScores]:
        return self._estimates

    def _score_candidates(
        self, probe: EncodedTemplates, query: Query, thresholds: np.ndarray
    ) -> CandidateScores:
        blocks = self._list_blocks()
        scores = np.concatenate([block.score_one(self.matcher, probe) for block in blocks])
        return CandidateScores(self._keys, scores, np.concatenate([block.masked for block in blocks]))

    def _read_sample(self, oldest_count: int, sample_size: int) -> EncodedTemplates:
        keys = np.array(self._keys)
        rows = _find_smallest(keys, oldest_count)
        rows = rows[_find_smallest(hash_keys(keys[rows]), sample_size)]
        rows = rows[np.argsort(keys[rows])]
        return EncodedTemplates(*map(np.array, zip(*map(self._read_row, rows), strict=True)))

    def _list_blocks(self) -> list[EncodedTemplates]:
        return [
            EncodedTemplates(*block).select(slice(len(self) - index * _BLOCK_ROWS))
            for index, block in enumerate(self._blocks)
        ]

    def _read_row(self, row: int) -> list[np.ndarray]:
        return [column[row % _BLOCK_ROWS] for column in self._blocks[row // _BLOCK_ROWS]]

    def _write_row(self, row: int, values: Sequence) -> None:
        for column, value in zip(self._blocks[row // _BLOCK_ROWS], values, strict=True):
            column[row % _BLOCK_ROWS] = value


def hash_keys(keys: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the pseudo-random rank (N,) int64 of each of `keys`, by which a gallery is sampled."""
    return ((np.asarray(keys, np.uint64) * _HASH_MULTIPLIER) >> np.uint64(1)).astype(np.int64)


def _find_smallest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` smallest `values`, unordered."""
    return np.argpartition(values, count - 1)[:count]


def sort_neighbours(neighbours: Iterable[Neighbour]) -> list[Neighbour]:
    """Return `neighbours`, best first."""
    return sorted(neighbours, key=lambda neighbour: (-neighbour.aligned_score, neighbour.key))


def select_best_candidate(neighbours: Sequence[Neighbour]) -> tuple[Neighbour, bool]:
    """Return the best match among `neighbours`, or else the nearest, and whether a runner-up is too close."""
    best = next((neighbour for neighbour in neighbours if neighbour.is_match), neighbours[0])
    others = (neighbour for neighbour in neighbours if neighbour.key != best.key)
    return best, best.is_match and any(
        best.aligned_score - other.aligned_score < (_MARGIN_OVER_MATCH if other.is_match else _MIN_MARGIN)
        for other in others
    )
