"""Finds the similar pairs in a gallery without scoring all pairs.

Some people are drawn as pivots, and everyone joins the buckets of their nearest pivots. Two templates of one
face almost always share a bucket, so only the pairs within a bucket are scored: O(N^1.5) in all.
"""

from collections.abc import Iterator, Sequence
from heapq import nlargest
from math import sqrt
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from facevouch.progress import track_progress
from facevouch.recognition.encoded_templates import EncodedTemplates
from facevouch.recognition.matcher import Matcher

BUCKETS_PER_PERSON = 80
MAX_PAIRS_PER_PERSON = 20  # in one bucket, so that K copies of one face do not give K² / 2 pairs
_MIN_PAIR_LIMIT = 10_000
_BLOCK_SIZE = 1 << 23  # scores that are held at once
_CALIBRATION_SIZE = 2000  # people, who estimate the distribution of each pivot's similarities


class RowPairs(NamedTuple):
    """P distinct pairs of rows, each with the lower row first."""

    rows: np.ndarray  # (P, 2)
    scores: np.ndarray  # (P,)


def find_similar_pairs(
    matcher: Matcher, templates: EncodedTemplates, thresholds: Sequence[float]
) -> RowPairs:
    """Return the pairs of `templates` whose score by `matcher` reaches `thresholds`, by masked faces.

    Non-mated pairs grow quadratically in number, so only the best are kept: one for every two templates, or
    `_MIN_PAIR_LIMIT` if that is more.
    """
    buckets, size = _assign_buckets(templates.directions), len(templates.masked)
    scores_by_pair: dict[int, float] = {}
    pair_limit, min_scores = max(size // 2, _MIN_PAIR_LIMIT), np.array(thresholds)
    for bucket in track_progress(buckets, "Comparing people", len(buckets)):
        for first, second, scores in _score_bucket(matcher, templates.select(bucket), min_scores):
            first, second = bucket[first], bucket[second]
            pair_ids = np.minimum(first, second) * size + np.maximum(first, second)
            scores_by_pair.update(zip(pair_ids.tolist(), scores.tolist(), strict=True))
            if len(scores_by_pair) > 2 * pair_limit:
                scores_by_pair = _select_best_pairs(scores_by_pair, pair_limit)
                np.maximum(min_scores, min(scores_by_pair.values()), out=min_scores)
    scores_by_pair = _select_best_pairs(scores_by_pair, pair_limit)
    rows = np.column_stack(np.divmod(np.array(list(scores_by_pair), np.int64), size))
    return RowPairs(rows, np.array(list(scores_by_pair.values())))


def _select_best_pairs(scores_by_pair: dict[int, float], count: int) -> dict[int, float]:
    return dict(nlargest(count, scores_by_pair.items(), key=itemgetter(1)))


def _assign_buckets(directions: np.ndarray) -> list[np.ndarray]:
    """Return the rows of `directions` (N, D) in each bucket. A small gallery is one bucket."""
    size = len(directions)
    pivot_count = round(BUCKETS_PER_PERSON * sqrt(size))  # equalises the cost of assigning and of scoring
    if 2 * pivot_count >= size:
        return [np.arange(size)]
    rng = np.random.default_rng(0)
    sample = directions[rng.choice(size, min(size, _CALIBRATION_SIZE), replace=False)]
    mean = sample.mean(axis=0)
    # Standardising each pivot's similarities keeps the buckets of typical faces from growing large.
    pivots = directions[rng.choice(size, pivot_count, replace=False)] - mean
    variances = np.vecdot(pivots @ np.cov(sample.T, dtype=np.float32), pivots)
    pivots /= np.sqrt(variances.clip(1e-12))[:, None]
    nearest = np.empty((size, BUCKETS_PER_PERSON), np.int32)
    blocks = _split_rows(size, pivot_count)
    for rows in track_progress(blocks, "Grouping similar people", len(blocks)):
        similarities = (directions[rows] - mean) @ pivots.T
        nearest[rows] = np.argpartition(similarities, -BUCKETS_PER_PERSON)[:, -BUCKETS_PER_PERSON:]
    members = np.argsort(nearest, axis=None, kind="stable") // BUCKETS_PER_PERSON
    buckets = np.split(members, np.cumsum(np.bincount(nearest.ravel()))[:-1])
    # Copies of one face fill many buckets with the same people.
    return list({hash(bucket.tobytes()): bucket for bucket in buckets if len(bucket) > 1}.values())


def _score_bucket(
    matcher: Matcher, templates: EncodedTemplates, thresholds: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the first rows, the second rows and the scores of the pairs that reach `thresholds` (3,)."""
    size = len(templates.masked)
    for rows in _split_rows(size, size):
        block = templates.select(rows)
        scores = block.score_all(matcher, templates)
        np.fill_diagonal(scores[:, rows], -np.inf)
        is_match = scores >= thresholds[np.add.outer([0, 1], templates.masked)][block.masked.astype(int)]
        for row in np.flatnonzero(is_match.sum(axis=1) > MAX_PAIRS_PER_PERSON):
            columns = np.flatnonzero(is_match[row])
            order = np.argpartition(scores[row, columns], -MAX_PAIRS_PER_PERSON)
            is_match[row, columns[order[:-MAX_PAIRS_PER_PERSON]]] = False
        first, second = np.nonzero(is_match)
        yield first + rows.start, second, scores[first, second]


def _split_rows(row_count: int, column_count: int) -> list[slice]:
    step = max(1, _BLOCK_SIZE // column_count)
    return [slice(start, start + step) for start in range(0, row_count, step)]
