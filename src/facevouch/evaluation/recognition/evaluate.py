"""Evaluating a recognition model on a verification benchmark."""

import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from facevouch.data.recognition.pairs import Pairs
from facevouch.data.table import write_table
from facevouch.errors import DataError, MediaError
from facevouch.evaluation import plots
from facevouch.evaluation.formatting import strip_common_directory
from facevouch.evaluation.leakage import check_calibration_leakage
from facevouch.evaluation.output import SCORE_FILE, Summary, save_report
from facevouch.evaluation.recognition.clusters import WorstCluster, find_worst_cluster
from facevouch.evaluation.recognition.matching import score_pairs, select_thresholds
from facevouch.evaluation.recognition.summary import count_masks, fill_failed_scores, summarise_pairs
from facevouch.evaluation.result_cache import (
    RESUME_FILE,
    CachedResult,
    compute_model_fingerprint,
    map_with_cache,
)
from facevouch.files import compute_fingerprint, stage_files
from facevouch.media.source import open_media
from facevouch.recognition.crops import CROP_SIZE, align, select_central_face
from facevouch.recognition.embedder import Embedder
from facevouch.verifier import Verifier

_MAX_CLUSTERED_PHOTOS = 5000  # photos


def evaluate_pairs(
    verifier: Verifier,
    pairs: Pairs,
    output_directory: Path,
    name: str,
    mirror: bool = False,
    workers: int | None = None,
) -> Summary:
    """Write the scores and the report of `verifier` on the benchmark `pairs` to `output_directory`.

    The report calls the data `name`. `mirror` adds each face's mirror image. `workers` is a thread count.
    """
    embedder = verifier.embedder
    unreadable: list[int] = []
    vectors, masked = embed_photos(verifier, pairs, output_directory, mirror, workers, unreadable.append)
    scores = score_pairs(embedder.normalise(vectors), pairs.indices)
    pair_thresholds, names = embedder.card.pair_thresholds, _list_names(pairs, output_directory)
    display_names = strip_common_directory(names)
    summary = summarise_pairs(
        pairs, scores, masked, pair_thresholds, [display_names[index] for index in unreadable]
    )
    worst = _find_worst_cluster(embedder, pairs, vectors, masked)
    summary |= {"worst_cluster": worst and worst._asdict(), "worst_cluster_text": worst and str(worst)}
    summary["notes"] += check_calibration_leakage(
        verifier.models.recognition_directory, embedder.card, pairs.photos, name
    )
    summary |= {
        "model": {"name": embedder.card.name, "hash": embedder.model},
        "data": name,
        "mirror": mirror or embedder.card.mirror,
    }
    charts = {}
    if "auc" in summary:
        counted = fill_failed_scores(scores, pairs.is_mated)
        curve = plots.Curve(
            np.sort(counted[pairs.is_mated]), np.sort(counted[~pairs.is_mated]), summary["threshold"]
        )
        det, roc = plots.plot_error_curves(
            [curve],
            "Different people matched (FMR)",
            "Same person missed (FNMR)",
            "Same person matched (TAR)",
        )
        charts = {"det": det, "roc": roc, "histogram": plots.plot_histogram(curve)}
    with stage_files(output_directory) as scratch:
        _write_scores(pairs, names, scores, masked, pair_thresholds, scratch)
        save_report(scratch, summary, "recognition.html", charts=charts)
    (output_directory / RESUME_FILE).unlink()  # it holds face embeddings, which must not travel with a report
    return summary


def embed_photos(
    verifier: Verifier,
    pairs: Pairs,
    output_directory: Path,
    mirror: bool,
    workers: int | None,
    on_unreadable: Callable[[int], None] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit vector (NaN with no usable face) and mask flag of each photo or template of `pairs`.

    `verifier`, `output_directory`, `mirror` and `workers` are as in `evaluate_pairs`. `on_unreadable`
    gets the index of each photo that cannot be read.
    """
    count, pooling = len(pairs.photos), pairs.pooling
    template_indices, weights = (
        (pooling.templates, pooling.weights) if pooling else (np.arange(count), np.ones(count))
    )
    model = compute_model_fingerprint(verifier.models.recognition_directory)

    def compute_key(index: int) -> str:
        return compute_fingerprint(
            model, mirror, pairs.photos[index], pooling and pooling.five_points[index].tolist()
        )

    embed = partial(_embed_photo, verifier, pairs, mirror)
    sums, masked = None, np.zeros(template_indices.max() + 1, dtype=bool)
    for index, (metadata, vector) in enumerate(
        map_with_cache(embed, compute_key, range(count), output_directory, workers, "Embedding")
    ):
        if "error" in metadata and on_unreadable:
            on_unreadable(index)
        if len(vector):
            sums = np.zeros((len(masked), len(vector)), dtype=np.float32) if sums is None else sums
            sums[template_indices[index]] += weights[index] * vector
            masked[template_indices[index]] |= metadata["masked"]
    if sums is None:
        raise DataError("No usable face was found in any photo.")
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    return sums / np.where(lengths > 0, lengths, np.nan), masked


def _embed_photo(verifier: Verifier, pairs: Pairs, mirror: bool, index: int) -> CachedResult:
    """Return the embedding unnormalised: IJB's protocol gives longer ones more weight."""
    size = verifier.embedder.card.input.size
    try:
        with open_media(pairs.photos[index]) as source:
            (image,) = source.read([0])
    except MediaError as error:
        logging.getLogger(__name__).warning("Counted as a face not found: %s", error.message)
        return CachedResult({"error": error.message})
    if pairs.pooling:
        crop = align(image, pairs.pooling.five_points[index], size)
    elif pairs.aligned or image.shape[:2] == (CROP_SIZE, CROP_SIZE):
        crop = cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
    elif face := select_central_face(image, verifier.finder.find_faces(image)):
        crop = align(image, face.five_points, size)
    else:
        return CachedResult({})
    embeddings = verifier.embedder.embed_crops(crop[None], mirror)
    if not embeddings.usable[0]:
        return CachedResult({})
    return CachedResult({"masked": bool(embeddings.masked[0])}, embeddings.vectors[0] * embeddings.lengths[0])


def _find_worst_cluster(
    embedder: Embedder, pairs: Pairs, vectors: np.ndarray, masked: np.ndarray
) -> WorstCluster | None:
    """Use all pairs of the photos, since a list has too few. That needs a directory for each person."""
    directories = np.array([str(photo.parent) if isinstance(photo, Path) else "" for photo in pairs.photos])
    if pairs.pooling or not np.array_equal(np.equal(*directories[pairs.indices.T]), pairs.is_mated):
        return None
    rows = np.flatnonzero(~np.isnan(vectors[:, 0]))[:_MAX_CLUSTERED_PHOTOS]
    thresholds = embedder.get_thresholds(masked[rows], masked[rows])
    return find_worst_cluster(
        vectors[rows], directories[rows], embedder.score_vectors(vectors[rows], vectors[rows]) >= thresholds
    )


def _list_names(pairs: Pairs, output_directory: Path) -> list[str]:
    return [
        os.path.relpath(photo, output_directory) if isinstance(photo, Path) else f"picture {index}"
        for index, photo in enumerate(pairs.photos)
    ]


def _write_scores(
    pairs: Pairs,
    names: list[str],
    scores: np.ndarray,
    masked: np.ndarray,
    pair_thresholds: tuple[float, ...],
    directory: Path,
) -> None:
    """Write the report's input: a table or, for millions of pairs, arrays in the list's order."""
    masks = count_masks(pairs, masked)
    if pairs.pooling:
        np.save(directory / "scores.npy", scores)
        np.save(directory / "masked_faces.npy", masks)
        return
    thresholds = select_thresholds(pairs.indices, masked, pair_thresholds)
    columns = {
        "first": [names[index] for index in pairs.indices[:, 0]],
        "second": [names[index] for index in pairs.indices[:, 1]],
        "label": np.where(pairs.is_mated, "same", "different").tolist(),
        "score": [None if np.isnan(score) else score for score in scores.tolist()],
        "threshold": thresholds.tolist(),
        "decision": np.select(
            [scores >= thresholds, scores < thresholds], ["match", "mismatch"], "retry"
        ).tolist(),
        "masked_faces": masks.tolist(),
    }
    if pairs.folds is not None:
        columns["fold"] = (pairs.folds + 1).tolist()
    write_table(directory / SCORE_FILE, list(columns), zip(*columns.values(), strict=True))
