"""Setting a recogniser's thresholds by the worst group of people."""

from collections.abc import Iterator, Mapping
from math import comb

import numpy as np
from scipy.special import ndtri

from facevouch.card import Calibration, RecognitionCard
from facevouch.evaluation.recognition.clusters import cluster_people
from facevouch.evaluation.recognition.trials import TrialFaces, score_trials
from facevouch.metrics import far_threshold
from facevouch.recognition.scoring import EmbeddingScorer

# A group may have five times the overall false match rate. Its few people estimate that rate roughly, so
# the calibration leaves a margin.
_GROUP_FMR_FACTOR = 3
_MAX_GROUP_FMR = 0.5
_MIN_PEOPLE_PER_SOURCE = 5
_MIN_EXPECTED_FALSE_MATCHES = 2  # among a group's pairs of people, for its empirical quantile to be used


def calibrate_card(
    scorer: EmbeddingScorer,
    faces: TrialFaces,
    fmr: float,
    description: str,
    left_out: Mapping[str, EmbeddingScorer] | None = None,
) -> RecognitionCard:
    """Return the card of `scorer` with a threshold for pairs with 0, 1 and 2 masks.

    Args:
        scorer: The model's.
        faces: People whom it never trained on.
        fmr: The false match rate over all of them. Each source and cluster is held to three times that.
        description: Of `faces`, for the card.
        left_out: For each source, a scorer whose cohort lacks it. The source is held to the same rate under
            that scorer, since it then stands for a population that the cohort does not cover.
    """
    bare, one_mask, two_masks = compute_thresholds(scorer, faces, fmr, left_out).tolist()
    thresholds: dict[str, float | None]
    if scorer.card.architecture.get("cal"):
        thresholds = {"threshold": bare, "one_mask_threshold": one_mask, "masked_threshold": two_masks}
    else:  # The model does not detect masks, so one threshold must serve all pairs.
        highest = max(bare, one_mask, two_masks)
        thresholds = {"threshold": highest, "one_mask_threshold": None, "masked_threshold": None}
    photo_counts = np.bincount(faces.people[faces.mask_styles == 0]).tolist()
    mated_count = sum(comb(count, 2) for count in photo_counts)
    non_mated_count = comb(sum(photo_counts), 2) - mated_count
    calibration = Calibration(
        criterion="fmr", target=fmr, data=description, genuine=mated_count, impostor=non_mated_count
    )
    # A search law that was fitted on other people gives way to the one that follows from these thresholds.
    update = {**thresholds, "calibration": calibration, "search": None, "masked_search": None}
    return scorer.card.model_copy(update=update)


def compute_thresholds(
    scorer: EmbeddingScorer,
    faces: TrialFaces,
    fmr: float,
    left_out: Mapping[str, EmbeddingScorer] | None = None,
) -> np.ndarray:
    """Return the thresholds (3,) of pairs with 0, 1 and 2 masks. The arguments are as in `calibrate_card`."""
    trials = score_trials(scorer, faces)
    candidates = [[far_threshold(kind.non_mated, fmr) if len(kind.non_mated) else -1 for kind in trials]]
    group_fmr = min(_GROUP_FMR_FACTOR * fmr, max(fmr, _MAX_GROUP_FMR))
    for group_scorer, group in _list_groups(scorer, faces, left_out or {}):
        # Pairs with synthetic masks are many, and would hide the rate of those with real ones.
        for members in (group, group.select(group.mask_styles == 0)):
            kinds, count = score_trials(group_scorer, members), len(np.unique(members.people))
            candidates.append([_estimate_threshold(kind.non_mated, group_fmr, count) for kind in kinds])
    highest = np.max(candidates, axis=0)
    return np.where(highest > -1, highest, highest.max())


def _list_groups(
    scorer: EmbeddingScorer, faces: TrialFaces, left_out: Mapping[str, EmbeddingScorer]
) -> Iterator[tuple[EmbeddingScorer, TrialFaces]]:
    for source in filter(None, np.unique(faces.sources).tolist()):
        group = faces.select(faces.sources == source)
        if len(np.unique(group.people)) >= _MIN_PEOPLE_PER_SOURCE:
            yield scorer, group
            if source in left_out:
                yield left_out[source], group
    as_taken = faces.select(faces.mask_styles == 0)
    for people in cluster_people(as_taken.vectors, as_taken.people):
        yield scorer, faces.select(np.isin(faces.people, people))


def _estimate_threshold(non_mated: np.ndarray, fmr: float, person_count: int) -> float:
    """Return the threshold for `fmr` among `person_count` people, or -1 if there are too few scores."""
    if len(non_mated) * fmr < 1:
        return -1
    if comb(person_count, 2) * fmr >= _MIN_EXPECTED_FALSE_MATCHES:
        return far_threshold(non_mated, fmr)
    # The empirical quantile would be the score of one or two pairs of people, so fit a normal distribution.
    # Scores end at 1, so the estimate stops halfway between the highest score and that.
    return float(min(non_mated.mean() - ndtri(fmr) * non_mated.std(), (non_mated.max() + 1) / 2))
