"""Setting a recogniser's thresholds on the user's photos. The result is a new directory."""

from contextlib import closing
from math import ceil, sqrt
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from facevouch import metrics
from facevouch.card import RecognitionCard
from facevouch.data.recognition.crops import cache_faces
from facevouch.data.recognition.identities import list_photos
from facevouch.evaluation.calibration import (
    CalibrationResult,
    ErrorCounts,
    compute_required_trials,
    copy_model,
    require_trial_count,
)
from facevouch.evaluation.formatting import format_percent, format_threshold
from facevouch.evaluation.recognition.clusters import find_worst_cluster
from facevouch.evaluation.recognition.thresholds import calibrate_card
from facevouch.evaluation.recognition.trials import PairScores, embed_trial_faces, score_trials
from facevouch.files import require_empty_directory
from facevouch.recognition.scoring import EmbeddingScorer
from facevouch.verifier import Verifier

_PAIR_KINDS = ("bare faces", "one mask", "two masks")
_THRESHOLD_NAMES = ("threshold", "one-mask threshold", "masked threshold")


def calibrate_recognition(
    verifier: Verifier, data: Path, output_directory: Path, fmr: float
) -> CalibrationResult:
    """Copy `verifier`'s recogniser to `output_directory`, calibrated for `fmr` on the photos in `data`."""
    require_empty_directory(output_directory)
    embedder = verifier.embedder
    with TemporaryDirectory() as scratch, closing(cache_faces(data, Path(scratch))) as cache:
        photo_counts = np.bincount(cache.identities)
        require_trial_count(
            int(len(cache) ** 2 - photo_counts @ photo_counts) // 2, "pairs of different people", fmr
        )
        faces = embed_trial_faces(embedder, cache, range(len(cache)))
    card, trials = calibrate_card(embedder, faces, fmr, data.name), score_trials(embedder, faces)
    false_matches, false_non_matches = _count_errors(trials, embedder.card, card)
    rates = {"fmr": false_matches[0].after / false_matches[0].of}
    if false_non_matches:
        rates["fnmr"] = false_non_matches[0].after / false_non_matches[0].of

    # More photos of the same two people repeat one trial rather than add another.
    person_count, required_count = (
        np.count_nonzero(photo_counts),
        ceil(0.5 + sqrt(2 * compute_required_trials(fmr) + 0.25)),
    )
    warnings = []
    if person_count < required_count:
        warnings.append(
            f"Too few people to support {format_percent(fmr)}: {person_count}, "
            f"where {required_count:,} are needed. The true rate may be higher."
        )
    if not false_non_matches:
        warnings.append("Nobody has two photos, so the false non-match rate is not known.")

    photos, scorer = (
        faces.select(faces.mask_styles == 0),
        EmbeddingScorer(card, embedder.tags, embedder.cohort),
    )
    scores = scorer.score_vectors(photos.vectors, photos.vectors)
    matched = scores >= scorer.get_thresholds(photos.masked, photos.masked)
    if worst := find_worst_cluster(photos.vectors, photos.people, matched):
        rates["worst_cluster_fmr"] = worst.fmr
    files = [photo.path for photo in list_photos(data)] if data.is_file() else data.rglob("*")
    copy_model(
        verifier.models.recognition_directory, card, output_directory, filter(Path.is_file, set(files))
    )
    thresholds = _format_thresholds(card, trials)
    return CalibrationResult(
        card, thresholds, rates, false_matches, false_non_matches, warnings, str(worst or "")
    )


def _format_thresholds(card: RecognitionCard, trials: list[PairScores]) -> dict[str, str]:
    thresholds = card.threshold, card.one_mask_threshold, card.masked_threshold
    return {
        name: format_threshold(threshold, np.concatenate(scores))
        for name, threshold, scores in zip(_THRESHOLD_NAMES, thresholds, trials, strict=True)
        if threshold is not None
    }


def _count_errors(
    trials: list[PairScores], original: RecognitionCard, calibrated: RecognitionCard
) -> tuple[list[ErrorCounts], list[ErrorCounts]]:
    """Return the false matches and the false non-matches of each kind of pair, under both cards."""
    false_matches, false_non_matches = [], []
    rows = zip(_PAIR_KINDS, trials, original.pair_thresholds, calibrated.pair_thresholds, strict=True)
    for kind, scores, *thresholds in rows:
        if len(scores.non_mated):
            (before, after), total = metrics.count_accepted(scores.non_mated, thresholds)
            false_matches.append(
                ErrorCounts(f"Different people matched, {kind}", int(before), int(after), total)
            )
        if len(scores.mated):
            (before, after), total = metrics.count_accepted(scores.mated, thresholds)
            counts = total - int(before), total - int(after), total
            false_non_matches.append(ErrorCounts(f"Same person missed, {kind}", *counts))
    return false_matches, false_non_matches
