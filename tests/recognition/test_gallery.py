import numpy as np
import pytest

from facevouch.card import Calibration, RecognitionCard
from facevouch.recognition.gallery import Gallery, Neighbour, Query, select_best_candidate
from facevouch.recognition.matcher import Matcher, get_matcher
from tests.storage.templates import create_similar_template, create_template

MATCHER = get_matcher(create_template(0))


@pytest.mark.parametrize("min_threshold", [-1, 0.6])
@pytest.mark.parametrize("masked", [False, True])
def test_search_equals_pairwise_scoring(monkeypatch, masked, min_threshold):
    monkeypatch.setattr("facevouch.recognition.gallery._BLOCK_ROWS", 8)
    monkeypatch.setattr("facevouch.recognition.gallery.MIN_GALLERY_SIZE", 100)  # or these would not match
    probe, gallery = create_template(0, masked=masked), Gallery(MATCHER)
    enrolled = {key: create_similar_template(probe, key / 70, key, masked=key % 2 == 1) for key in range(65)}
    gallery.extend(list(enrolled), list(enrolled.values()))
    for key in (64, 0, 50, 51, 7, 8, 62, 30, 31, 999):
        gallery.discard(key)
        enrolled.pop(key, None)

    thresholds = gallery.compute_statistics().search_thresholds
    expected = {
        key: score
        for key, template in enrolled.items()
        if (score := MATCHER.score(probe, template))
        >= max(min_threshold, thresholds[masked + template.masked])
    }

    nearest = gallery.find_nearest(probe, Query(min_threshold))
    assert 5 < len(expected) < 45
    assert [neighbour.key for neighbour in nearest] == sorted(expected, key=expected.get, reverse=True)
    assert {neighbour.key: neighbour.score for neighbour in nearest} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("masked", [False, True])
def test_the_threshold_rises_from_that_of_a_pair_and_stays_under_one(masked):
    thresholds = [
        MATCHER.get_search_threshold(2 * masked, gallery_size)
        for gallery_size in (0, 1, 200, 1000, 10**6, 10**9)
    ]

    assert thresholds[0] == thresholds[1] == MATCHER.get_threshold(2 * masked)
    assert (np.diff([*thresholds[1:], 1]) > 0).all()


def test_search_threshold_follows_the_curves_in_the_card():
    curves = {
        "search": {"scale": 0.7784, "power": 0.0482},
        "masked_search": {"scale": 0.7149, "power": 0.073},
    }
    matcher = Matcher(RecognitionCard(name="custom", threshold=0.3, **curves), ["c"])

    assert [matcher.get_search_threshold(mask_count, 1000) for mask_count in (0, 2)] == pytest.approx(
        [0.442, 0.568], abs=5e-4
    )


@pytest.mark.parametrize("width", [16, 512])
def test_default_search_threshold_holds_fpir_to_one_percent(width):
    vectors = np.random.default_rng(0).normal(size=(6000, width)).astype("f4")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = vectors[:4000] @ vectors[4000:].T
    record = Calibration(criterion="fmr", target=0.01, data="made up", genuine=0, impostor=200_000)
    card = RecognitionCard(name="custom", threshold=np.quantile(scores[:100], 0.99), calibration=record)

    for gallery_size in (10, 100, 2000):
        threshold = Matcher(card, ["c"]).get_search_threshold(0, gallery_size)
        assert (scores[:, :gallery_size].max(axis=1) >= threshold).mean() <= 0.01


@pytest.mark.parametrize(
    ("scores", "thresholds", "key", "is_ambiguous"),
    [
        ([0.8], [0.5], 0, False),
        ([0.8, 0.6], [0.5, 0.5], 0, False),
        ([0.8, 0.72], [0.5, 0.5], 0, True),
        ([0.55, 0.47], [0.5, 0.5], 0, False),
        ([0.52, 0.48], [0.5, 0.5], 0, True),
        ([0.55, 0.52], [0.6, 0.5], 1, True),
        ([0.4, 0.39], [0.5, 0.5], 0, False),
    ],
)
def test_best_candidate_needs_a_margin_over_the_runner_up(scores, thresholds, key, is_ambiguous):
    nearest = list(map(Neighbour, range(2), scores, thresholds))

    assert select_best_candidate(nearest) == (nearest[key], is_ambiguous)
