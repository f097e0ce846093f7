"""Clustering the people that a recogniser trained on into its cohort."""

import numpy as np
from sklearn.cluster import KMeans

from facevouch.data.recognition.crops import FaceCache
from facevouch.evaluation.recognition.trials import TrialFaces, embed_faces
from facevouch.recognition.cohort_normalisation import Cohort
from facevouch.recognition.embedder import Embedder

_MAX_FACES = 10_000
_FACES_PER_CLUSTER = 60  # on average, or there are fewer clusters
_MIN_CLUSTER_SIZE = 20  # faces, of at least half as many people, so that no centre is one person's embedding
_TEMPERATURE = 0.07
_MAX_SMALL_SOURCE = 240  # faces. K-means would scatter a source this small among other clusters.
_MAX_OFFSET = 0.4


def embed_cohort_faces(embedder: Embedder, cache: FaceCache, indices: np.ndarray) -> TrialFaces:
    """Embed each person's first bare and first masked face of `cache` at `indices`, with `embedder`."""
    _, firsts = np.unique(2 * cache.identities[indices] + cache.masked[indices], return_index=True)
    return embed_faces(embedder, cache, indices[firsts[:_MAX_FACES]])


def fit_cohort(vectors: np.ndarray, count: int, sources: np.ndarray | None = None) -> Cohort | None:
    """Fit clusters to the unit `vectors` (N, D). None if they are too few.

    Each small one of `sources` (N,) is a cluster, and the other faces form up to `count` more.
    """
    labels = _assign_clusters(vectors, count, np.zeros(len(vectors)) if sources is None else sources)
    sizes = np.bincount(labels)
    kept = np.flatnonzero(sizes >= _MIN_CLUSTER_SIZE)
    if len(vectors) < _FACES_PER_CLUSTER or not len(kept):
        return None
    centres = np.stack([vectors[labels == label].mean(axis=0) for label in kept])
    lengths = np.linalg.norm(centres, axis=1)
    densities = lengths**2 - 1 / sizes[kept]  # about the mean cosine between two members
    median_density = max(np.median(densities.repeat(sizes[kept])), np.finfo(np.float32).eps)
    # Subtracting a centre also lowers mated scores, so a cluster of ordinary density keeps its own.
    fractions = (densities / median_density - 1).clip(0, 1)
    return Cohort(
        keys=centres / lengths[:, None] / _TEMPERATURE,
        centres=(centres * fractions[:, None]).astype(vectors.dtype),
        discounts=(densities - median_density).clip(0, _MAX_OFFSET).astype(vectors.dtype),
    )


def _assign_clusters(vectors: np.ndarray, count: int, sources: np.ndarray) -> np.ndarray:
    """Return the cluster (N,) of each of `vectors`, with the arguments of `fit_cohort`."""
    _, labels, source_sizes = np.unique(sources, return_inverse=True, return_counts=True)
    if (is_pooled := source_sizes[labels] > _MAX_SMALL_SOURCE).any():
        kmeans = KMeans(min(count, is_pooled.sum() // _FACES_PER_CLUSTER), n_init=1, random_state=0)
        labels[is_pooled] = len(source_sizes) + kmeans.fit_predict(vectors[is_pooled])
    return labels
