import numpy as np
import pytest

from facevouch.card import RecognitionCard
from facevouch.recognition import duplicate_pairs
from facevouch.recognition.duplicate_pairs import MAX_PAIRS_PER_PERSON, find_similar_pairs
from facevouch.recognition.encoded_templates import EncodedTemplates
from facevouch.recognition.matcher import Matcher

MATCHER = Matcher(RecognitionCard(name="custom", threshold=0.4), ["a" * 64])


def encode_vectors(vectors, masked=None):
    directions = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("f4")
    unset = np.zeros(len(vectors), bool)
    return EncodedTemplates(directions, unset.astype("f4"), unset if masked is None else masked, unset)


def to_dict(pairs):
    return dict(zip(map(tuple, pairs.rows.tolist()), pairs.scores, strict=True))


def test_small_gallery_gives_exactly_the_pairs_that_reach_their_threshold(monkeypatch):
    monkeypatch.setattr(duplicate_pairs, "_BLOCK_SIZE", 1000)
    rng, thresholds = np.random.default_rng(0), (0.5, 0.4, 0.6)
    templates = encode_vectors(rng.normal(size=(100, 16)), rng.random(100) < 0.5)
    expected = {
        (first, second): score
        for second in range(100)
        for first in range(second)
        if (score := templates.directions[first] @ templates.directions[second])
        >= thresholds[templates.masked[[first, second]].sum()]
    }

    assert to_dict(find_similar_pairs(MATCHER, templates, thresholds)) == pytest.approx(expected, abs=1e-6)
    assert len(expected) > 50


def test_large_gallery_finds_planted_pairs_from_a_fraction_of_all_pairs(monkeypatch):
    monkeypatch.setattr(duplicate_pairs, "BUCKETS_PER_PERSON", 8)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(3000, 128)) + 0.3  # a common component, as without a cohort
    vectors[100:200] = vectors[:100] + 0.5 * rng.normal(size=(100, 128))
    templates = encode_vectors(vectors)

    found = to_dict(find_similar_pairs(MATCHER, templates, (0.7,) * 3))

    assert len(found) >= 98
    assert set(found) <= {(row, row + 100) for row in range(100)}
    buckets = duplicate_pairs._assign_buckets(templates.directions)
    assert sum(len(bucket) ** 2 for bucket in buckets) < 0.2 * 3000**2


def test_many_copies_of_one_face_are_all_listed_in_a_linear_number_of_pairs():
    pairs = find_similar_pairs(MATCHER, encode_vectors(np.ones((300, 8))), (0.5,) * 3)

    assert len(pairs.rows) <= 300 * MAX_PAIRS_PER_PERSON
    assert set(pairs.rows.ravel()) == set(range(300))


def test_only_the_best_pairs_are_kept_beyond_the_limit(monkeypatch):
    templates = encode_vectors(np.random.default_rng(0).normal(size=(100, 16)))
    all_pairs = to_dict(find_similar_pairs(MATCHER, templates, (0.35,) * 3))
    monkeypatch.setattr(duplicate_pairs, "_MIN_PAIR_LIMIT", 1)
    monkeypatch.setattr(duplicate_pairs, "_BLOCK_SIZE", 1000)

    kept = to_dict(find_similar_pairs(MATCHER, templates, (0.35,) * 3))

    assert len(all_pairs) > 200
    assert set(kept) == set(sorted(all_pairs, key=all_pairs.get)[-50:])
