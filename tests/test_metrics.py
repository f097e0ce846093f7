from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from facevouch import metrics
from facevouch.errors import DataError

tied_scores = st.lists(st.integers(-4, 4).map(float), min_size=1, max_size=12)
seeded = settings(derandomize=True, max_examples=60, deadline=None)


def compute_exact_rates(genuine, impostor, threshold):
    far = Fraction(sum(score >= threshold for score in impostor), len(impostor))
    return far, Fraction(sum(score < threshold for score in genuine), len(genuine))


@seeded
@given(tied_scores, tied_scores, st.integers(-5, 5))
def test_rates_accept_ties_and_exclude_nan(genuine, impostor, threshold):
    rates = metrics.error_rates([*genuine, np.nan], [np.nan, *impostor], threshold)
    assert rates == tuple(map(float, compute_exact_rates(genuine, impostor, threshold)))


@seeded
@given(tied_scores, tied_scores)
def test_thresholds_are_the_highest_best_candidates(genuine, impostor):
    distinct = sorted({*genuine, *impostor})
    candidates = [distinct[0], *((a + b) / 2 for a, b in pairwise(distinct))][::-1]
    rates = {threshold: compute_exact_rates(genuine, impostor, threshold) for threshold in candidates}

    assert metrics.eer_threshold(genuine, impostor) == min(
        rates, key=lambda t: abs(rates[t][0] - rates[t][1])
    )
    assert metrics.find_min_hter_threshold(genuine, impostor) == min(rates, key=lambda t: sum(rates[t]))


@seeded
@given(tied_scores, tied_scores)
def test_auc_counts_ranked_pairs(genuine, impostor):
    wins = [
        (genuine_score > impostor_score) + (genuine_score == impostor_score) / 2
        for genuine_score, impostor_score in product(genuine, impostor)
    ]
    assert metrics.auc(genuine, impostor) == pytest.approx(np.mean(wins))


@seeded
@given(tied_scores, st.sampled_from([0, 0.05, 0.1, 0.25, 0.5, 1]))
def test_far_threshold_is_the_lowest_score_that_meets_the_target(impostor, target):
    qualified = [t for t in impostor if float(compute_exact_rates([0], impostor, t)[0]) <= target]
    assert metrics.far_threshold(impostor, target) == min(qualified, default=np.nextafter(max(impostor), 9))


def test_apcer_threshold_follows_the_hardest_species():
    attacks, species = [0, 1, 2, 3, 7, 8, np.nan], ["print"] * 4 + ["replay"] * 2 + ["mask"]
    assert metrics.find_apcer_threshold(attacks, species, 0.5) == 8


def test_failures_can_count_as_rejections():
    genuine, impostor = (
        metrics.as_rejections([np.nan, 2, 3, 4]),
        metrics.as_rejections([np.nan, np.nan, 1, 5]),
    )
    assert metrics.error_rates(genuine, impostor, 2) == (0.25, 0.25)
    assert metrics.eer(genuine, impostor) == 0.25
    assert metrics.far_threshold(impostor, 1) == 1


def test_adjacent_floats_are_separated():
    assert metrics.eer([np.nextafter(1, 2)], [1.0]) == 0


def test_an_empty_class_is_an_error():
    with pytest.raises(DataError, match="each class"):
        metrics.eer([np.nan], [0.1])


def test_wilson_interval():
    assert metrics.compute_wilson_interval(0, 100) == pytest.approx((0, 0.0370), abs=1e-4)
    assert metrics.compute_wilson_interval(50, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)


@pytest.mark.parametrize(("groups", "size"), [(30, 10), (2500, 2)])
def test_intervals_match_a_literal_bootstrap_of_groups(groups, size):
    rng = np.random.default_rng(1)
    live = np.tile(np.arange(size) % 2 == 0, (groups, 1))
    scores = 2 * live + rng.normal(size=(groups, 1)) + rng.normal(0, 0.4, (groups, size))
    resampled = []
    for _ in range(400):
        indices = rng.integers(groups, size=groups)
        classes = scores[indices][live], scores[indices][~live]
        resampled.append([metrics.eer(*classes), metrics.auc(*classes)])

    intervals = metrics.bootstrap_intervals(scores.ravel(), live.ravel(), np.arange(groups).repeat(size))

    expected = np.percentile(resampled, [2.5, 97.5], axis=0).T
    for name, (low, high) in zip(["eer", "auc"], expected, strict=True):
        assert intervals[name] == pytest.approx((low, high), abs=(high - low) / 6), name
