import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from facevouch import Verifier
from facevouch.card import read_card, write_card
from facevouch.data.liveness.crops import cache_crops
from facevouch.data.liveness.manifest import Sample
from facevouch.decision import LivenessMeasurements
from facevouch.errors import DataError
from facevouch.evaluation.liveness.scores import read_scores
from facevouch.models.checkpoint import load_model
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.liveness.finetune import LivenessRecipe
from facevouch.training.liveness.run import plan_splits
from facevouch.training.liveness.scoring import (
    FAILURE_TO_ACQUIRE,
    compute_appearance_scores,
    compute_decided_scores,
    measure_cached_samples,
)
from facevouch.training.liveness.thresholds import build_calibrated_card
from tests.measurements import make_output
from tests.support import make_selfie_frames, write_video
from tests.training.commands import run_cli


def load_tiny_recipe(*overrides):
    return load_recipe(LivenessRecipe, "tiny_liveness", overrides)


def test_trained_model_scores_live_above_attack(trained_model, samples):
    verifier = Verifier(liveness=trained_model)

    live, attack = (verifier.check(sample.path).score for sample in samples[:2])

    assert live > attack


def test_each_sample_is_scored_once_in_the_fold_of_its_source(trained_model, samples):
    scores, card = read_scores(trained_model / "run" / "dev_scores.csv"), read_card(trained_model)

    assert len(set(scores.columns["path"])) == len(scores) == len(samples)
    assert len(set(zip(scores.columns["source"], scores.columns["fold"], strict=True))) == 3
    assert (card.calibration.genuine, card.calibration.impostor) == (10, 10)
    assert sum(read_card(fold).calibration.genuine for fold in trained_model.glob("run/fold-*/model")) == 10
    assert card.threshold > scores.classes[1].max()


def test_train_rejects_directory_with_finished_run(trained_model, manifest):
    before = (trained_model / "model.safetensors").read_bytes()

    result = run_cli("train", "tiny_liveness", "--data", manifest, "--out", trained_model)

    assert result.exit_code == 2
    assert "holds a finished run" in result.output
    assert (trained_model / "model.safetensors").read_bytes() == before


@pytest.mark.parametrize("folds", ["null", "2"])
def test_splits_exclude_test_and_evaluation_rows(samples, folds):
    excluded = [replace(samples[0], split="test"), replace(samples[2], columns={"use": "Evaluate"})]

    splits = plan_splits(load_tiny_recipe(f"threshold.folds={folds}"), excluded + samples[4:])

    for split in splits:
        assert set(split.train + split.dev) == set(samples[4:])
        assert {sample.subject for sample in split.train}.isdisjoint(sample.subject for sample in split.dev)


def test_splits_reject_subject_shared_by_train_and_test(samples):
    with pytest.raises(DataError, match="'person 0' is in both"):
        plan_splits(load_tiny_recipe(), [replace(samples[0], split="test"), *samples[1:]])


def create_dev_data(live, attacks, **columns):
    """Return samples, and measurements that give them the scores in `live` and `attacks`."""
    values = [*live, *attacks]
    cells = [{name: column[index] for name, column in columns.items()} for index in range(len(values))]
    samples = [Sample(Path(str(index)), index < len(live), columns=row) for index, row in enumerate(cells)]
    return samples, [
        FAILURE_TO_ACQUIRE if np.isnan(value) else LivenessMeasurements(appearance=(make_output(value),))
        for value in values
    ]


@pytest.mark.parametrize(
    ("live", "attacks", "threshold"),
    [
        ([0.8, 0.9, np.nan], [0.1, 0.2], 0.5),  # separable: the midpoint, not the highest attack score
        ([0.2, 0.3, 0.8, 0.9], [0.1, 0.4, 0.5, 0.6], 0.7),  # accepting the attack at 0.6 lowers no BPCER
    ],
)
def test_calibrated_threshold_meets_target_apcer(live, attacks, threshold):
    assert build_calibrated_card(
        load_tiny_recipe("threshold.far=0.25"), *create_dev_data(live, attacks)
    ).threshold == pytest.approx(threshold)


def test_calibration_uses_only_selected_rows():
    dev = create_dev_data([0.8, 0.1], [0.2, 0.9], framing=["full", "tight"] * 2)

    card = build_calibrated_card(load_tiny_recipe("threshold.rows={framing: full, absent: x}"), *dev)

    assert card.threshold == pytest.approx(0.5)
    assert card.calibration.data.endswith("(framing: full)")


@pytest.mark.parametrize("threshold", [0.0, 1.0])
def test_training_and_check_score_static_video_equally(trained_model, tmp_path, threshold):
    model, card = load_model(trained_model)
    directory = shutil.copytree(trained_model, tmp_path / "model")
    write_card(directory, card.model_copy(update={"threshold": threshold}))
    static_video = Sample(
        write_video(tmp_path / "frozen.mp4", make_selfie_frames(1).repeat(4, axis=0)), False
    )

    measurements = measure_cached_samples(
        model, cache_crops([static_video], tmp_path, card.input), card.input
    )

    check = Verifier(directory).check(static_video.path)
    assert check.decision == ("attack" if threshold else "retry")
    expected = check.score if threshold else np.nan
    assert compute_decided_scores(measurements, read_card(directory))[0] == pytest.approx(
        expected, abs=0.05, nan_ok=True
    )
    assert compute_appearance_scores(measurements, card)[0] == pytest.approx(check.score, abs=0.05)
