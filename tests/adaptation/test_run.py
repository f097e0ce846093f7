import json
import shutil
from dataclasses import replace

import pytest

from facevouch import Verifier
from facevouch.card import read_card, write_card
from facevouch.data.liveness.crops import cache_crops
from facevouch.data.liveness.manifest import write_manifest
from facevouch.evaluation.liveness.scores import read_scores
from facevouch.faces.track import FaceTrack
from facevouch.models.checkpoint import load_model
from facevouch.training.liveness.scoring import compute_appearance_scores, measure_cached_samples
from tests.training.commands import run_cli


def invert_labels(samples):
    return [replace(sample, live=not sample.live) for sample in samples]


def run_adapt(samples, model, directory, far="10%"):
    write_manifest(directory / "clips.csv", samples)
    options = "--out", directory / "adapted", "--liveness", model, "--far", far
    return run_cli("adapt", directory / "clips.csv", *options)


def test_adapt_learns_a_misclassified_domain(trained_model, samples, tmp_path):
    output_directory = tmp_path / "adapted"

    result = run_adapt(invert_labels(samples), trained_model, tmp_path)

    report, adapted = (
        json.loads((output_directory / "report.json").read_text()),
        Verifier(liveness=output_directory),
    )
    assert "The adapted model is better" in result.stdout
    assert "Live samples rejected: 10 of 10 (100%) before, 0 of 10 (0%) after" in result.stdout
    assert (report["before"]["auc"], report["auc"], report["hter"]) == (0, 1, 0)
    assert [adapted.check(sample.path).decision for sample in samples[:2]] == ["attack", "live"]
    assert all(
        (output_directory / path).is_file()
        for path in read_scores(output_directory / "scores.csv").columns["path"]
    )
    assert len({file.stat().st_mode for file in output_directory.iterdir()}) == 1
    spec = adapted.liveness_card.input
    (torch_score,) = compute_appearance_scores(
        measure_cached_samples(
            load_model(output_directory)[0], cache_crops(samples[:1], tmp_path, spec), spec
        ),
        adapted.liveness_card,
    )
    assert torch_score == pytest.approx(adapted.check(samples[0].path).score, abs=0.05)


def test_removal_of_the_close_up_threshold_is_reported(trained_model, samples, tmp_path, monkeypatch):
    model = shutil.copytree(trained_model, tmp_path / "model")
    write_card(model, read_card(model).model_copy(update={"close_up_threshold": 0.62}))
    get_quality = FaceTrack.assess_quality
    monkeypatch.setattr(
        FaceTrack, "assess_quality", lambda self: get_quality(self)._replace(is_close_up=True)
    )

    result = run_adapt(invert_labels(samples), model, tmp_path)

    assert read_card(tmp_path / "adapted").close_up_threshold is None
    assert "no close_up_threshold (the original's is 0.62)" in result.stdout
    assert "no close_up_threshold" in (tmp_path / "adapted/report.html").read_text()
    assert json.loads((tmp_path / "adapted/report.json").read_text())["adaptation"][
        "close_up_threshold_removed"
    ]


def test_model_without_errors_is_copied_unchanged(trained_model, manifest, tmp_path):
    result = run_cli("adapt", manifest, "--out", tmp_path, "--liveness", trained_model, "--far=10%")

    assert "The model was left unchanged" in result.stdout
    assert "Use it" not in result.stdout
    assert read_card(tmp_path) == read_card(trained_model)


def test_two_subjects_are_too_few_regardless_of_clip_count(trained_model, samples, tmp_path):
    relabelled = [
        replace(clip, subject=str(index // 10)) for index, clip in enumerate(invert_labels(samples))
    ]

    result = run_adapt(relabelled, trained_model, tmp_path)

    assert "better" not in result.stdout.partition("HTER")[2]
    assert "at least 2 more people" in result.stdout
    assert read_card(tmp_path / "adapted") == read_card(trained_model)


def test_change_that_increases_test_hter_is_not_written(trained_model, samples, tmp_path):
    rows = invert_labels(samples[:12]) + [replace(clip, split="test") for clip in samples[12:]]

    result = run_adapt(rows, trained_model, tmp_path, far="20%")

    assert "but more on the test rows" in result.stdout
    assert read_card(tmp_path / "adapted") == read_card(trained_model)


def test_too_few_attacks_for_the_target_is_an_error(trained_model, samples, tmp_path):
    result = run_adapt(samples, trained_model, tmp_path, far="0.1%")

    assert (result.exit_code, (tmp_path / "adapted").exists()) == (2, False)
    assert "10, where 1,000 are needed" in result.output


def test_an_existing_model_is_not_overwritten(trained_model, manifest):
    result = run_cli("adapt", manifest, "--out", trained_model, "--liveness", trained_model)

    assert result.exit_code == 2
    assert "already exists" in result.output
