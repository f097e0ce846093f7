"""A gallery raises its thresholds until the stated error rates hold among its people."""

from contextlib import suppress

import numpy as np
import pytest

from facevouch import People
from facevouch.card import RecognitionCard
from facevouch.errors import DuplicateError
from facevouch.recognition import gallery as gallery_module
from facevouch.recognition.gallery import Gallery, Query
from facevouch.recognition.matcher import Matcher
from facevouch.recognition.scoring import MAX_FPIR
from tests.storage.templates import create_similar_template

MATCHER = Matcher(RecognitionCard(name="custom", threshold=0.35, masked_threshold=0.45), ["c" * 64])


def sample_population(count, seed=0, mean_score=0.25):
    """Return `count` people. With the default `mean_score`, about 10% of their pairs are false matches."""
    vectors = np.random.default_rng(seed).normal(size=(count, 128)) * np.sqrt((1 - mean_score) / 128)
    vectors[:, 0] = np.sqrt(mean_score)
    return [MATCHER.create_template(vector / np.linalg.norm(vector), False) for vector in vectors]


def create_gallery(templates):
    gallery = Gallery(MATCHER)
    gallery.extend(range(len(templates)), templates)
    return gallery


def score_templates(first, second):
    return MATCHER.encode_templates(first).embeddings.score_all(MATCHER.encode_templates(second).embeddings)


@pytest.mark.parametrize("size", [30, 100, 1500])
def test_search_holds_fpir_in_a_population_with_high_non_mated_scores(size):
    enrolled, probes = sample_population(size), sample_population(1000, seed=1)
    gallery = create_gallery(enrolled)

    fpir = np.mean([gallery.find_nearest(probe)[0].is_match for probe in probes])

    assert fpir <= 1.5 * MAX_FPIR  # allows for the sampling error of 1,000 probes
    assert gallery.find_nearest(create_similar_template(enrolled[7], 0.7))[0].is_match


def test_pair_threshold_holds_the_target_fmr_and_the_measured_rate_is_reported():
    enrolled = sample_population(128)
    scores = score_templates(enrolled, sample_population(1000, seed=1))

    statistics = create_gallery(enrolled).compute_statistics()

    assert 0.1 < (scores >= statistics.pair_thresholds[0]).mean() / MATCHER.get_target_fmr() <= 1
    assert statistics.false_match_rate == pytest.approx((scores >= MATCHER.get_threshold(0)).mean(), rel=0.2)
    assert statistics.pair_thresholds[0] < statistics.pair_thresholds[2] < 1


@pytest.mark.parametrize(("size", "mean_score"), [(29, 0.25), (100, 0)])
def test_small_or_well_separated_gallery_keeps_the_thresholds_of_the_matcher(size, mean_score):
    statistics = create_gallery(sample_population(size, mean_score=mean_score)).compute_statistics()

    assert statistics.pair_thresholds == MATCHER.card.pair_thresholds
    assert statistics.search_thresholds == tuple(MATCHER.get_search_threshold(n, size) for n in range(3))
    assert (statistics.false_match_rate is None) == (size < 30)


@pytest.mark.parametrize("seed", range(3))
def test_duplicate_check_does_not_stall_a_small_gallery(seed):
    people, population = People(":memory:"), sample_population(45, seed, mean_score=0.28)

    for index, template in enumerate(population):
        with suppress(DuplicateError):
            people.add(str(index), template)
        if len(people) == 20:
            with pytest.raises(DuplicateError):
                people.add("duplicate", create_similar_template(population[0], 0.6))

    assert len(people) >= 32


def test_small_well_separated_gallery_checks_duplicates_at_the_search_threshold():
    enrolled = sample_population(20, mean_score=0)

    (nearest, _) = create_gallery(enrolled).find_nearest(enrolled[0], Query(is_duplicate_check=True))

    assert nearest.threshold == MATCHER.get_search_threshold(0, 20)


def test_duplicates_and_twins_do_not_move_the_thresholds():
    enrolled = sample_population(121)
    twins = [create_similar_template(template, 0.9, seed) for seed, template in enumerate(enrolled[1:4])]

    actual = create_gallery(enrolled + twins + [enrolled[0]] * 4).compute_statistics()

    expected = create_gallery(enrolled + sample_population(7, seed=1)).compute_statistics()
    assert actual.search_thresholds == pytest.approx(expected.search_thresholds, abs=0.015)


def test_minority_with_high_non_mated_scores_raises_the_thresholds():
    gallery = create_gallery(sample_population(160, mean_score=0) + sample_population(96, 1, mean_score=0.4))

    assert (
        np.mean([gallery.find_nearest(probe)[0].is_match for probe in sample_population(300, 2, 0.4)]) < 0.02
    )


def test_statistics_do_not_depend_on_row_order_or_history(monkeypatch):
    monkeypatch.setattr(gallery_module, "_MAX_SAMPLE_SIZE", 35)
    monkeypatch.setattr(gallery_module, "_BLOCK_ROWS", 16)
    gallery, enrolled, rng = Gallery(MATCHER), {}, np.random.default_rng(0)

    for key, template in enumerate(sample_population(120)):
        gallery.extend([key], [template])
        enrolled[key] = template
        if key % 5 == 4:
            removed_key = rng.choice(list(enrolled)).item()
            gallery.discard(removed_key)
            del enrolled[removed_key]
        replica = Gallery(MATCHER)
        replica.extend(list(enrolled)[::-1], list(enrolled.values())[::-1])
        assert gallery.compute_statistics() == replica.compute_statistics()


def test_estimate_uses_a_bounded_sample_and_is_not_repeated_for_each_addition(monkeypatch):
    sample_sizes, estimate = [], gallery_module.NonMatedScores

    def record_sample_size(scores, thresholds):
        sample_sizes.append(len(scores))
        return estimate(scores, thresholds)

    monkeypatch.setattr(gallery_module, "NonMatedScores", record_sample_size)
    gallery = create_gallery(sample_population(2000))

    for key, template in enumerate(sample_population(100, seed=1), start=2000):
        gallery.find_nearest(template)
        gallery.extend([key], [template])

    assert sample_sizes == [1000, 1000]
