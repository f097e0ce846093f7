"""False matches among people who look alike, which an overall rate hides. No group labels are needed."""

from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from facevouch.evaluation.formatting import format_percent

_MAX_CLUSTERS = 12
_PEOPLE_PER_CLUSTER = 20  # on average, or there are fewer clusters
_MIN_CLUSTER_SIZE = 15  # people: with fewer, one pair is over 1%


class WorstCluster(NamedTuple):
    fmr: float
    matched: int
    pairs: int  # non-mated, within it
    people: int
    clusters: int  # that it is the worst of
    overall_fmr: float  # over all non-mated pairs

    def __str__(self) -> str:
        return (
            f"In the worst of {self.clusters} clusters of similar faces, {format_percent(self.fmr)} of "
            f"strangers match ({self.matched:,} of {self.pairs:,} pairs, among {self.people:,} people), "
            f"against {format_percent(self.overall_fmr)} of all pairs of strangers."
        )


def cluster_people(vectors: np.ndarray, people: np.ndarray) -> list[np.ndarray]:
    """Cluster `people` (N,) by the mean of their unit `vectors` (N, D), and return each cluster's people.

    Small clusters are left out. The list is empty if there are too few people for two.
    """
    names, rows = np.unique(people, return_inverse=True)
    if (cluster_count := _count_clusters(len(names))) < 2:
        return []
    means = np.zeros((len(names), vectors.shape[1]))
    np.add.at(means, rows, vectors)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    labels = KMeans(cluster_count, n_init=3, random_state=0).fit_predict(means)
    return [names[labels == label] for label in np.flatnonzero(np.bincount(labels) >= _MIN_CLUSTER_SIZE)]


def find_worst_cluster(vectors: np.ndarray, people: np.ndarray, matched: np.ndarray) -> WorstCluster | None:
    """Return the cluster with the highest false match rate, or None if there are too few people.

    Args:
        vectors: (N, D), a unit vector for each photo.
        people: (N,), whose it is.
        matched: (N, N) bool.
    """
    is_non_mated, results = people[:, None] < people, []
    for members in cluster_people(vectors, people):
        is_member = np.isin(people, members)
        matches = matched[is_non_mated & np.outer(is_member, is_member)]
        results.append((float(matches.mean()), int(matches.sum()), len(matches), len(members)))
    if not results:
        return None
    return WorstCluster(*max(results), _count_clusters(len(set(people))), float(matched[is_non_mated].mean()))


def _count_clusters(person_count: int) -> int:
    return min(_MAX_CLUSTERS, person_count // _PEOPLE_PER_CLUSTER)
