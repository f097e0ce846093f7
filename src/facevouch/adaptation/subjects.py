"""Assigning a subject to each of a user's samples, and dividing them into train and test data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from facevouch.card import ClipSpec
from facevouch.data.liveness.manifest import Sample
from facevouch.data.liveness.probing import probe_sample
from facevouch.data.liveness.selection import select_trainable
from facevouch.data.liveness.splits import check_disjoint
from facevouch.errors import DataError, MediaError
from facevouch.progress import track_progress
from facevouch.verifier import Verifier


def assign_subjects(verifier: Verifier, samples: Sequence[Sample]) -> list[Sample]:
    """Fill in the empty subjects of `samples`, by clustering faces with the recogniser of `verifier`.

    An attack is assigned to the subject that it depicts.
    """
    if all(sample.subject for sample in samples):
        return list(samples)
    vectors, embedder = {}, verifier.embedder
    for sample in track_progress(samples, "Clustering faces", len(samples)):
        try:
            track = probe_sample(sample, ClipSpec(frames=3), verifier.finder).track
        except (MediaError, DataError):
            continue  # `measure_samples` reports it
        if track.faces:
            vectors[sample] = embedder.average_embeddings(embedder.embed(track.images, track.faces)).vector
    if len(vectors) < 2:
        return list(samples)
    clustering = AgglomerativeClustering(
        None, metric="cosine", linkage="average", distance_threshold=1 - embedder.get_threshold(0)
    )
    clusters = dict(zip(vectors, clustering.fit_predict(np.stack(list(vectors.values()))), strict=True))
    names = {cluster: sample.subject for sample, cluster in clusters.items() if sample.subject}
    inferred = {sample: names.get(cluster, f"face {cluster + 1}") for sample, cluster in clusters.items()}
    return [replace(sample, subject=sample.subject or inferred.get(sample, "")) for sample in samples]


def split_train_test(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Return the `samples` to fit on, and those whose split is `test`."""
    train = [sample for sample in select_trainable(samples) if sample.split != "test"]
    if not train:
        raise DataError(
            "No row is available for training.",
            "Rows whose split is `test`, or whose use is `evaluate`, are excluded.",
        )
    test = [sample for sample in samples if sample.split == "test"]
    check_disjoint(train=train, test=test)
    return train, test
