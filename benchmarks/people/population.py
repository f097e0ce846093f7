"""Galleries of any size: real people from LFW, among synthetic people who are distributed like them."""

from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from faces import MAX_PHOTO_COUNT, Faces, embed_photos, list_lfw_photos, load_or_compute
from sklearn.cluster import KMeans

from facevouch import People, Verifier
from facevouch.progress import track_progress
from facevouch.recognition.matcher import Matcher
from facevouch.storage.importer import Importer
from facevouch.storage.person import Person

CLUSTER_COUNT, BATCH_SIZE = 12, 5000
QUANTILES = (0.5, 0.99, 0.999, 0.9999)


class RealPeople(NamedTuple):
    """LFW DevTest, whom no shipped model was trained on."""

    references: Faces  # each person's first photo
    probes: Faces  # their other photos
    masked_probes: Faces  # the same, with synthetic masks


def load_real_people(verifier: Verifier, data_directory: Path, cache_directory: Path) -> RealPeople:
    """Embed the photos under `data_directory` with `verifier`, unless `cache_directory` has them."""

    def load_faces(name: str, photo_count: int, is_masked: bool) -> Faces:
        photos = list_lfw_photos(data_directory, photo_count)
        return load_or_compute(
            cache_directory, name, verifier, lambda: embed_photos(verifier, photos, is_masked)
        )

    unmasked, masked = load_faces("lfw-bare", MAX_PHOTO_COUNT, False), load_faces("lfw-masked", 2, True)
    references = unmasked.select_rows(np.unique(unmasked.people, return_index=True)[1])
    probes = (
        faces.select_rows(
            ~np.isin(faces.photos, references.photos) & np.isin(faces.people, references.people)
        )
        for faces in (unmasked, masked)
    )
    return RealPeople(references, *probes)


def sample_synthetic_people(real: np.ndarray, count: int) -> np.ndarray:
    """Return `count` unit vectors from a Gaussian mixture that is fitted to the `real` ones (N, D).

    A component's covariance is a quarter its own cluster's, whose rank is low, and the rest all clusters'.
    """
    rng = np.random.default_rng(0)
    clustering = KMeans(CLUSTER_COUNT, random_state=0).fit(real)
    residuals = real - clustering.cluster_centers_[clustering.labels_]
    labels, vectors = rng.choice(clustering.labels_, count), np.empty((count, real.shape[1]), np.float32)
    for label, centre in enumerate(clustering.cluster_centers_):
        covariance = 0.25 * np.cov(residuals[clustering.labels_ == label].T) + 0.75 * np.cov(residuals.T)
        rows = np.flatnonzero(labels == label)
        vectors[rows] = rng.multivariate_normal(centre, covariance, len(rows), method="eigh")
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def fill_database(people: People, matcher: Matcher, real: dict[str, Faces], size: int, fitted: Faces) -> None:
    """Enroll `size` people in random order into the empty `people`, with no duplicate check.

    They are the faces of `real`, named KEY/PERSON, and synthetic people like `fitted`.
    """
    if len(people):
        raise SystemExit(f"{people.database.name} is not empty.")
    rows = [
        (f"{prefix}/{name}", vector, bool(masked))
        for prefix, faces in real.items()
        for name, vector, masked in zip(faces.people, faces.vectors, faces.masked, strict=True)
    ]
    synthetic = sample_synthetic_people(fitted.vectors, size - len(rows))
    for name, vectors in (("real", fitted.vectors), ("synthetic", synthetic[: len(fitted.vectors)])):
        scores = matcher.score_vectors(vectors, vectors)[np.triu_indices(len(vectors), 1)]
        print(f"Non-mated scores, {name}, at {QUANTILES}: {np.quantile(scores, QUANTILES).round(3)}")
    rows += [(f"synthetic/{index}", vector, False) for index, vector in enumerate(synthetic)]
    importer, now = Importer(people, matcher), datetime.now(UTC)
    batches = np.array_split(np.random.default_rng(0).permutation(size), -(-size // BATCH_SIZE))
    for batch in track_progress(batches, "Enrolling", len(batches)):
        importer.write_batch(
            [
                Person(name, now, matcher.create_template(vector, masked).to_bytes())
                for name, vector, masked in (rows[index] for index in batch)
            ]
        )
