import numpy as np
import pytest

from facevouch.card import RecognitionCard
from facevouch.evaluation.recognition.thresholds import calibrate_card
from facevouch.evaluation.recognition.trials import TrialFaces, score_trials
from facevouch.recognition.cohort_normalisation import Cohort
from facevouch.recognition.scoring import EmbeddingScorer

FMR = 0.01
AXES = np.eye(128)


def make_scorer(cohort=None, cal=True):
    return EmbeddingScorer(
        RecognitionCard(name="test", threshold=0, architecture={"cal": cal}), ["a"], cohort
    )


@pytest.fixture(scope="module")
def faces():
    """400 people, bare and masked. The 14 of `door` share one direction, and all masked faces another."""
    people, masked = np.arange(800) // 2, np.arange(800) % 2 == 1
    vectors = np.random.default_rng(0).normal(0, 128**-0.5, (800, 128))
    vectors += 0.5 * np.outer(people < 14, AXES[0]) + 0.4 * np.outer(masked, AXES[1])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    sources = np.where(people < 14, "door", "press")
    return TrialFaces(vectors, vectors, masked, np.arange(800), people, sources, np.zeros(800, int))


def measure_fmr(scorer, faces, card):
    trials = zip(score_trials(scorer, faces), card.pair_thresholds, strict=True)
    return [np.mean(scores.non_mated >= threshold) for scores, threshold in trials]


def test_trials_count_each_pair_once_and_pair_only_equal_synthetic_masks():
    photos, styles = np.array([0, 1, 2, 0, 1, 2]), np.array([0, 0, 0, 1, 1, 2])
    faces = TrialFaces(AXES[:6], AXES[:6], styles > 0, photos, photos // 2, np.full(6, ""), styles)

    counts = [tuple(map(len, scores)) for scores in score_trials(make_scorer(), faces)]

    assert counts == [(1, 2), (2, 4), (1, 0)]


@pytest.mark.parametrize("cal", [True, False])
def test_thresholds_hold_a_small_dense_source_to_three_times_the_rate(faces, cal):
    scorer = make_scorer(cal=cal)

    card = calibrate_card(scorer, faces, FMR, "test")

    assert max(measure_fmr(scorer, faces, card)) <= FMR
    assert max(measure_fmr(scorer, faces.select(faces.sources == "door"), card)) <= 3 * FMR
    assert len(set(card.pair_thresholds)) == (3 if cal else 1)
    assert (card.calibration.genuine, card.calibration.impostor) == (400, 800 * 798 // 2)


def test_left_out_source_sets_the_margin(faces):
    cohort = Cohort(
        keys=40 * np.outer([1, 0], AXES[0]), centres=0.2 * np.outer([1, 0], AXES[0]), discounts=np.zeros(2)
    )
    covered, uncovered = make_scorer(cohort), make_scorer()

    optimistic = calibrate_card(covered, faces, FMR, "test")
    card = calibrate_card(covered, faces, FMR, "test", left_out={"door": uncovered})

    door = faces.select(faces.sources == "door")
    assert max(measure_fmr(uncovered, door, card)) <= 3 * FMR < max(measure_fmr(uncovered, door, optimistic))
