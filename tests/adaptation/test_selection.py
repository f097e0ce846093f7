"""Selecting a model, on simulated measurements of 10 live clips and 10 attacks for each subject."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from facevouch import metrics
from facevouch.adaptation.candidates import Targets, build_candidates
from facevouch.adaptation.correction import fit_correction, to_logits
from facevouch.adaptation.messages import format_conclusion, format_missed_targets
from facevouch.adaptation.selection import select_candidate
from facevouch.adaptation.synthetic_attacks import SyntheticAttacks
from facevouch.card import LivenessCard
from facevouch.decision import LivenessMeasurements, Policy
from facevouch.evaluation.liveness.measured_samples import MeasuredSamples
from facevouch.evaluation.liveness.scores import ScoreTable
from facevouch.evaluation.liveness.threshold import constrain_threshold
from facevouch.faces.quality import TrackQuality
from facevouch.liveness.appearance import AppearanceOutput

TARGETS = Targets(apcer=0.05, max_bpcer=0.05)
FEATURE_COUNT = 40
NO_SYNTHETIC = SyntheticAttacks(np.empty(0), np.empty((0, FEATURE_COUNT)), np.empty(0, int))
POLICY = Policy(liveness=LivenessCard(name="simulated", threshold=0.5))


def simulate_samples(subjects=8, logit_gap=2.0, shift=0.0, recording_std=0.0, feature_gap=0.0, seed=0):
    """Separate the classes' logits by `logit_gap` and their features by `feature_gap`."""
    rng = np.random.default_rng(seed)
    recording = np.arange(20 * subjects) // 10
    live = recording % 2 == 0
    sign = np.where(live, 1, -1)
    logits = shift + logit_gap * sign + recording_std * rng.normal(size=2 * subjects)[recording]
    logits += rng.normal(0, 0.3, len(live))
    features = rng.normal(size=(2 * subjects, FEATURE_COUNT))[recording]
    features += rng.normal(0, 0.3, features.shape) + feature_gap * sign[:, None]
    measurements = [
        LivenessMeasurements(appearance=(AppearanceOutput(np.array([[value]]), np.zeros((1, 1)), row[None]),))
        for value, row in zip(logits, features, strict=True)
    ]
    table = ScoreTable(expit(logits), live, {"subject": list(map(str, recording // 2))})
    return MeasuredSamples(table, measurements, POLICY)


def override_scores(samples, indices, score):
    measurements = list(samples.measurements)
    for index in indices:
        output = replace(measurements[index].appearance[0], logits=logit([[score]]))
        measurements[index] = LivenessMeasurements(appearance=(output,))
    return replace(samples, measurements=measurements)


def run_selection(samples):
    return select_candidate(build_candidates(samples, NO_SYNTHETIC, TARGETS))


def compute_hter(candidate, samples):
    return metrics.error_rates(*candidate.decide(samples).classes, candidate.threshold).hter


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "unchanged"),
        ({"logit_gap": 1, "shift": -5}, "threshold"),
        ({"logit_gap": 0, "feature_gap": 1}, "refit"),
    ],
)
def test_best_candidate_is_selected_and_generalises(parameters, expected):
    candidate = run_selection(simulate_samples(**parameters)).selected.candidate

    assert candidate.kind == expected
    assert compute_hter(candidate, simulate_samples(**parameters, seed=1)) < 0.02


def test_four_noisy_subjects_rarely_increase_hter_on_others():
    others, increases = simulate_samples(40, logit_gap=1.2, recording_std=0.7, seed=99), []
    baseline = metrics.error_rates(*others.decide(0.5).classes, 0.5).hter
    for seed in range(20):
        selection = run_selection(simulate_samples(4, logit_gap=1.2, recording_std=0.7, seed=seed))
        increases.append(compute_hter(selection.selected.candidate, others) - baseline)

    assert np.count_nonzero(np.array(increases) > 0.03) <= 2


def test_out_of_fold_scores_exclude_the_subject_from_the_fit():
    samples = simulate_samples(10, logit_gap=0)  # the features identify the recording, but not its class

    refit = run_selection(samples).results[2].candidate

    assert metrics.auc(*refit.decide(samples).classes) > 0.99
    assert metrics.auc(*refit.out_of_fold.classes) < 0.75


def test_improvement_on_one_subject_requests_more_subjects():
    samples = override_scores(simulate_samples(4, logit_gap=1.2, feature_gap=1), range(10), 0.45)

    selection = run_selection(samples)

    assert (selection.selected.candidate.kind, selection.best.hter_change["value"]) == ("unchanged", -1 / 8)
    assert "among 4 people that could be chance. About 2 more people" in format_conclusion(selection, "")


def test_bpcer_target_has_priority_and_the_missed_target_is_reported():
    samples = override_scores(simulate_samples(logit_gap=1, shift=-5), range(10, 20), 0.99)

    live, attacks = errors = run_selection(samples).selected.errors

    assert (live.before, attacks.after) == (80, 10)
    assert live.after <= 8
    assert "cannot meet both targets" in format_missed_targets(errors, TARGETS, is_changed=True)[0]


@pytest.mark.parametrize(
    ("current", "apcer", "max_bpcer", "expected"),
    [(3.2, 0.5, 0.25, 3.2), (0, 0.5, 0.01, 3), (9, 0.5, 0.01, 3), (0, 0.01, 0.01, 3), (0, 0.01, 0.5, 7.5)],
)
def test_threshold_moves_only_to_meet_a_target(current, apcer, max_bpcer, expected):
    dev = ScoreTable(np.array([4.0, 6, 8, 9, 1, 2, 5, 7]), np.arange(8) < 4, {})
    assert constrain_threshold(dev, current, apcer, max_bpcer) == expected


def test_correction_is_zero_if_every_sample_has_the_margin():
    scores = simulate_samples(logit_gap=4, feature_gap=1).appearance_scores
    corrected = fit_correction(scores, NO_SYNTHETIC, 0.5).compute_logits(scores)
    assert corrected == pytest.approx(to_logits(scores.values), abs=1e-6)


def test_synthetic_attacks_cover_an_unrecorded_attack_type():
    def simulate_new_type(scores):
        """Return the live samples, with an offset in the features that no real attack has."""
        live = scores.select(scores.live)
        return replace(live, features=live.features + 3 * (np.arange(FEATURE_COUNT) < 10))

    scores = simulate_samples().appearance_scores
    attacks, sources = (
        simulate_new_type(simulate_samples(seed=1).appearance_scores),
        simulate_new_type(scores),
    )
    synthetic = SyntheticAttacks(sources.values, sources.features, np.flatnonzero(scores.live))

    assert (fit_correction(scores, NO_SYNTHETIC, 0.5).compute_logits(attacks) > 0).all()
    assert (fit_correction(scores, synthetic, 0.5).compute_logits(attacks) > 0).mean() < 0.3


@pytest.mark.parametrize("is_close_up", [True, False])
def test_close_up_threshold_is_removed_only_if_live_samples_are_close_ups(is_close_up):
    samples = simulate_samples(logit_gap=0, feature_gap=1)
    measurements = [
        replace(item, quality=TrackQuality(is_close_up=is_close_up)) for item in samples.measurements
    ]
    policy = Policy(liveness=POLICY.liveness.model_copy(update={"close_up_threshold": 0.62}))

    selection = run_selection(MeasuredSamples(samples.table, measurements, policy))

    assert selection.selected.candidate.removes_close_up_threshold == is_close_up
