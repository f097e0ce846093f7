"""From embeddings to pair scores, and from pair scores to the benchmarks' accuracy."""

from itertools import pairwise

import numpy as np

from facevouch import metrics
from facevouch.recognition.cohort_normalisation import NormalisedEmbeddings

_BLOCK_ROWS = 64


def score_pairs(embeddings: NormalisedEmbeddings, ends: np.ndarray) -> np.ndarray:
    """Return the scores (P,) of the pairs `ends` (P, 2) among `embeddings`. A NaN embedding gives NaN.

    A few first ends at a time are multiplied by all their partners. Long lists pair each face many times,
    so this is much faster than gathering two vectors for each pair, and never needs an N x N matrix.
    """
    scores = np.empty(len(ends), dtype=np.float32)
    blocks = ends[:, 0] // _BLOCK_ROWS
    order = np.argsort(blocks, kind="stable")
    for block, (start, stop) in enumerate(pairwise([0, *np.cumsum(np.bincount(blocks))])):
        first, second = ends[order[start:stop]].T
        partners, columns = np.unique(second, return_inverse=True)
        products = embeddings.select(np.s_[block * _BLOCK_ROWS : (block + 1) * _BLOCK_ROWS]).score_all(
            embeddings.select(partners)
        )
        scores[order[start:stop]] = products[first % _BLOCK_ROWS, columns]
    return scores


def is_correct(scores: np.ndarray, same: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return whether `scores` at `thresholds` agree with the labels `same`, all (P,). NaN is incorrect."""
    return np.where(same, scores >= thresholds, scores < thresholds)


def select_thresholds(ends: np.ndarray, masked: np.ndarray, thresholds: tuple[float, ...]) -> np.ndarray:
    """Return one of three `thresholds` for each pair of `ends` (P, 2), by how many are `masked` (N,)."""
    return np.array(thresholds)[masked[ends].sum(axis=1)]


def tune_thresholds(scores: np.ndarray, same: np.ndarray, folds: np.ndarray | None) -> np.ndarray:
    """Return each pair's threshold (P,) in a benchmark's protocol, from `scores` and the labels `same`.

    With `folds`, it is the one that is best on the other folds. Without, it is the best on these very pairs,
    which is optimistic: that is called best-threshold accuracy.
    """
    thresholds = np.empty(len(scores))
    if folds is None:
        thresholds[:] = metrics.find_accuracy_threshold(scores[same], scores[~same])
    else:
        for fold in np.unique(folds):
            others = folds != fold
            thresholds[~others] = metrics.find_accuracy_threshold(
                scores[others & same], scores[others & ~same]
            )
    return thresholds
