import numpy as np
import pytest
import torch

from facevouch import Verifier
from facevouch.card import read_card
from facevouch.errors import RecipeError
from facevouch.models.g2v2former.prototypes import PrototypeHead, PrototypeSettings
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.liveness.attack_type_heads import HeadSettings
from facevouch.training.liveness.finetune import LivenessRecipe
from facevouch.training.liveness.prototypes import fit_prototype_head
from facevouch.training.liveness.ridge import fit_ridge_head
from facevouch.training.liveness.thresholds import compute_head_threshold, compute_smoothed_quantile
from tests.training.commands import run_cli

SMALL_MODEL_OVERRIDES = [
    "architecture={size: 28, depth: 2, taps: [1]}",
    "input.size=28",
    "families={screen: {taps: [1]}, print: {taps: [1]}, paper_mask: {taps: [1]}}",
    "pool.draws=90",
    "threshold.folds=null",
]


def test_default_recipe_fits_head_and_threshold_per_attack_type(manifest, samples, tmp_path):
    settings = [f"--set={setting}" for setting in SMALL_MODEL_OVERRIDES]

    result = run_cli("train", "default_liveness", "--data", manifest, "--out", tmp_path, *settings)

    assert result.exit_code == 0, result.output
    assert list(read_card(tmp_path).families) == ["screen", "print", "paper_mask"]
    live, attack = (Verifier(tmp_path).check(sample.path) for sample in samples[:2])
    assert live.score == min(live.family_scores.values())
    assert attack.decision == "attack"
    assert live.score > attack.score


@pytest.mark.parametrize(
    "change",
    ["architecture.families=[screen]", "pool=null", "input.more_views=[]", "architecture.prototypes=null"],
)
def test_recipe_rejects_settings_inconsistent_with_families(change):
    with pytest.raises(RecipeError, match=r"families|views"):
        load_recipe(LivenessRecipe, "default_liveness", [change])


def test_prototype_head_fits_nonlinear_boundary_and_ignores_masked_features():
    train_features, test_features = np.random.default_rng(0).normal(size=(2, 600, 5)).astype(np.float32)
    head, feature_mask = (
        PrototypeHead(PrototypeSettings(count=40, width=4, sharpness=3), 5, 2),
        np.arange(5) < 3,
    )

    bias = fit_prototype_head(
        head, 1, train_features, feature_mask, train_features[:, 0] * train_features[:, 1] > 0, penalty=0.1
    )

    logits = head(torch.from_numpy(test_features)).numpy()
    assert ((logits[:, 1] + bias > 0) == (test_features[:, 0] * test_features[:, 1] > 0)).mean() > 0.9
    assert not logits[:, 0].any()
    np.testing.assert_array_equal(head(torch.from_numpy(test_features * feature_mask)), logits)


@pytest.mark.parametrize(
    ("attack_logit", "attack_count", "expected"),
    [(-5, 50, 0.4), (0.7, 50, 0.7), (3, 50, 1.16), (3, 5, 0.4)],
    ids=["easy attacks", "close attacks", "limited by live samples", "too few attacks"],
)
def test_real_attacks_raise_a_threshold_within_the_bpcer_limit(attack_logit, attack_count, expected):
    head = HeadSettings(taps=(1,), penalty=1, attacks_accepted=0.02, max_live_rejected=0.05)
    live_logits = np.random.default_rng(0).normal(3, 1, 20_000)

    threshold = compute_head_threshold(head, live_logits, np.full(attack_count, float(attack_logit)))

    assert threshold == pytest.approx(expected, abs=0.06)


def test_ridge_head_cancels_an_offset_that_its_features_predict():
    live, is_grey = np.arange(400) % 2 == 0, np.arange(400) % 4 < 2
    features, offsets = np.column_stack([live, is_grey]), -2.0 * is_grey

    weight, bias = fit_ridge_head(features, live, 1e-6, offsets=offsets)

    assert features @ weight + bias + offsets == pytest.approx(np.where(live, 3, -3), abs=0.01)


def test_threshold_quantile_is_robust_to_one_outlier():
    logits = np.random.default_rng(0).normal(3, 1, 170)
    with_outlier = np.append(logits, [-3])

    assert abs(compute_smoothed_quantile(with_outlier, 0.01) - compute_smoothed_quantile(logits, 0.01)) < 0.4
    assert compute_smoothed_quantile(logits, 0.5) == pytest.approx(np.median(logits), abs=0.1)
