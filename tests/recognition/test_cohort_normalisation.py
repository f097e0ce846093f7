import shutil

import numpy as np
import pytest

from facevouch.card import DEFAULT_RECOGNITION, NEIGHBOURHOODS_FILE
from facevouch.errors import ModelError
from facevouch.evaluation.recognition.clusters import find_worst_cluster
from facevouch.recognition.embedder import Embedder
from facevouch.training.recognition.cohort import fit_cohort

GROUP_WEIGHTS = np.array([0.3, 0.3, 0.3, 0.8])  # of the direction that each group's embeddings share


def normalise_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def sample_people(count, seed):
    groups, directions = np.arange(count) % 4, normalise_rows(np.random.default_rng(0).normal(size=(4, 128)))
    own = normalise_rows(np.random.default_rng(seed).normal(size=(count, 128)))
    return normalise_rows(own + (GROUP_WEIGHTS[:, None] * directions)[groups])


@pytest.fixture(scope="module")
def cohort():
    return fit_cohort(sample_people(1200, seed=1), 6)


def test_normalisation_lowers_the_fmr_of_a_dense_group(cohort):
    vectors = sample_people(600, seed=2)
    normalised = cohort.normalise(vectors)

    before, after = (
        find_worst_cluster(vectors, np.arange(600), scores >= 0.3)
        for scores in (vectors @ vectors.T, normalised.score_all(normalised))
    )

    assert before.fmr > 0.5
    assert after.fmr < 0.025


def test_normalisation_leaves_a_group_of_ordinary_density_alone(cohort):
    vectors = sample_people(600, seed=2)[::4]
    normalised = cohort.normalise(vectors)

    assert np.median(np.abs(normalised.score_all(normalised) - vectors @ vectors.T)) < 0.005


def test_small_source_is_a_cluster_of_its_own():
    people = sample_people(1200, seed=1)
    vectors = np.vstack([people[np.arange(1200) % 4 < 3], small := people[3::4][:30]])

    cohort = fit_cohort(vectors, 1, np.repeat(["press", "selfies"], [900, 30]))

    assert np.abs(cohort.centres - small.mean(axis=0)).max(axis=1).min() < 1e-6


def test_scores_follow_the_rule_pair_by_pair(cohort):
    def normalised(vector):
        weights = [np.exp(key @ vector) for key in cohort.keys]
        centre, discount = (np.average(x, 0, weights) for x in (cohort.centres, cohort.discounts))
        return normalise_rows(vector - centre), max(discount, 0)

    vectors = sample_people(8, seed=3)
    scores = cohort.normalise(vectors).score_all(cohort.normalise(vectors))

    for row, column in np.ndindex(8, 8):
        (first, own), (second, others) = normalised(vectors[row]), normalised(vectors[column])
        discount = np.sqrt(own * others)
        assert scores[row, column] == pytest.approx((first @ second - discount) / (1 - discount), abs=1e-5)
    np.testing.assert_allclose(scores.diagonal(), 1, atol=1e-5)


def test_no_cluster_centre_is_one_persons_embedding():
    outlier = normalise_rows(np.random.default_rng(5).normal(size=128))
    crowd = normalise_rows(sample_people(200, seed=4) + 3 * np.eye(128)[0])

    cohort = fit_cohort(np.vstack([crowd, [outlier] * 3]), 4)

    assert (normalise_rows(cohort.keys) @ outlier).max() < 0.5


def test_worst_cluster_counts_only_its_non_mated_pairs():
    vectors, identities = np.eye(2).repeat(40, axis=0), np.arange(80) // 2
    matched = identities[:, None] == identities
    matched[0, 5] = matched[5, 0] = matched[0, 79] = matched[79, 0] = True

    assert find_worst_cluster(vectors, identities, matched) == (1 / 760, 1, 760, 20, 2, 2 / 3120)
    assert find_worst_cluster(vectors[:40], identities[:40], matched[:40, :40]) is None


def test_model_with_missing_cohort_file_does_not_open(tmp_path):
    directory = shutil.copytree(DEFAULT_RECOGNITION, tmp_path / "model")
    (directory / NEIGHBOURHOODS_FILE).unlink()

    with pytest.raises(ModelError, match=NEIGHBOURHOODS_FILE):
        Embedder.open(directory)
