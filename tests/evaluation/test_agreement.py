"""`check`, `evaluate`, `calibrate` and `adapt` agree, also on blurred samples and early exits."""

import csv

import cv2
import numpy as np
import pytest
from safetensors.numpy import save_file

from facevouch import Verifier
from facevouch.card import WEIGHTS_FILE, ClipSpec, read_card, write_card
from tests.support import make_selfie_frames, write_video

# Each clip's label, the red shift of its first and last frame, and whether it is blurred. A shift of 20 adds
# 1 to the logit, so a shift of 3 is too near the threshold for an early exit.
CLIPS = [
    ("live", 60, 60, False),
    ("live", 20, 50, False),
    ("live", -50, -50, True),
    ("attack", -50, -50, False),
    ("attack", -20, 3, False),
    ("attack", -30, 10, False),
    ("attack", 3, -20, False),
    ("attack", 30, 30, False),
    ("attack", -60, -60, True),
    ("attack", -40, -40, True),
]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("clips"), ["path,label,subject"]
    for index, (label, first_shift, last_shift, is_blurred) in enumerate(CLIPS):
        frames = make_selfie_frames(4).mean(axis=-1, keepdims=True).repeat(3, axis=-1) * 0.5 + 64
        if is_blurred:
            frames = np.stack([cv2.GaussianBlur(frame, (0, 0), 4.5) for frame in frames])
        shifts = np.linspace(first_shift, last_shift, 4)[:, None, None, None] * [0.5, 0, -0.5]
        write_video(directory / f"{index}.mp4", (frames + shifts).clip(0, 255).astype(np.uint8))
        rows.append(f"{index}.mp4,{label},one subject")
    (directory / "m.csv").write_text("\n".join(rows))
    return directory / "m.csv"


@pytest.fixture
def model(liveness):
    """The stub model, with an early exit."""
    spec = ClipSpec(frames=4, size=32, judged=2, sure_margin=0.3)
    write_card(liveness, read_card(liveness).model_copy(update={"input": spec}))
    save_file({}, liveness / WEIGHTS_FILE)  # `adapt` requires the file
    return liveness


def read_results(directory):
    rows = csv.DictReader((directory / "scores.csv").read_text().splitlines())
    return [(float(row["score"]) if row["score"] else None, row["decision"], row["reasons"]) for row in rows]


def get_error_counts(report):
    return [report["failures_as_rejections"][name]["count"] for name in ("bpcer", "far")]


def test_adapt_and_evaluate_report_the_results_of_check(run, manifest, model, tmp_path):
    evaluated = run("evaluate", manifest, "--liveness", model, "--out", tmp_path / "evaluated")
    adapted = run("adapt", manifest, "--liveness", model, "--far=50%", "--out", tmp_path / "adapted")

    verifier = Verifier(model)
    checks = [verifier.check(manifest.with_name(f"{index}.mp4")) for index in range(len(CLIPS))]
    assert {len(check.seconds) for check in checks} == {0, 1, 2}  # blurred, early exit, and both frames
    for key in ("counts", "eer", "auc", "figures"):
        assert adapted[key] == adapted["before"][key] == evaluated[key], key
    expected = [(check.counted_score, check.decision, " ".join(check.reasons)) for check in checks]
    assert read_results(tmp_path / "evaluated") == read_results(tmp_path / "adapted") == expected


def test_calibrated_model_meets_its_target_in_evaluate(run, manifest, model, tmp_path):
    calibrated, target = tmp_path / "calibrated", 0.15  # 1 of 7 attacks, but the 2 blurred ones are retries
    result = run("calibrate", manifest, "--liveness", model, "--apcer", target, "--out", calibrated)
    after = run("evaluate", manifest, "--liveness", calibrated, "--out", tmp_path / "after")
    options = "--liveness", model, "--threshold", result["threshold"]
    overridden = run("evaluate", manifest, *options, "--out", tmp_path / "overridden")

    assert after["apcer"] <= target
    for key in ("apcer", "bpcer", "fta"):
        assert result[key] == after[key] == overridden[key], key
    assert [errors["after"] for errors in result["errors"]] == get_error_counts(after)
    assert read_results(tmp_path / "overridden") == read_results(tmp_path / "after")
