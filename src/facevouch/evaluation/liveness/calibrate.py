"""Setting a liveness model's threshold on the user's samples."""

from pathlib import Path

import numpy as np

from facevouch.evaluation.calibration import CalibrationResult, copy_model, require_trial_count
from facevouch.evaluation.formatting import format_threshold
from facevouch.evaluation.liveness.comparison import compare_error_counts
from facevouch.evaluation.liveness.evaluate import read_dev_samples
from facevouch.evaluation.liveness.measurement import measure_samples
from facevouch.evaluation.liveness.summary import compute_error_rates
from facevouch.evaluation.liveness.threshold import (
    build_calibration_record,
    check_attack_count,
    compute_model_threshold,
    enforce_apcer,
)
from facevouch.files import require_empty_directory
from facevouch.verifier import Verifier


def calibrate_liveness(
    verifier: Verifier, data: Path, output_directory: Path, apcer: float, worker_count: int | None = None
) -> CalibrationResult:
    """Copy the liveness model of `verifier`, with a threshold that holds each attack type to `apcer`.

    Args:
        verifier: Provides the original model.
        data: A manifest, or a directory that contains `live/` and `attack/`.
        output_directory: The new model's directory, which must be absent or empty.
        apcer: The target, as a fraction.
        worker_count: The number of threads; by default one for each core.
    """
    require_empty_directory(output_directory)
    samples = read_dev_samples(data)
    require_trial_count(sum(not sample.live for sample in samples), "attacks", apcer)
    measured = measure_samples(verifier, samples, worker_count=worker_count)
    dev, original = measured.calibration_scores, verifier.liveness_card
    warnings = check_attack_count(dev, apcer)

    threshold = enforce_apcer(measured, compute_model_threshold(dev, apcer), apcer)
    record = build_calibration_record(dev, apcer, data.name)
    card = original.model_copy(update={"threshold": threshold, "calibration": record})
    before, after = measured.decide(original.threshold), measured.decide(threshold)
    calibration_files = [sample.path for sample in samples]
    copy_model(verifier.models.liveness_directory, card, output_directory, calibration_files)

    mask = after.is_scored
    for class_mask in (after.live, ~after.live):
        if not mask[class_mask].any():  # all are retries, which then count as rejections
            mask |= class_mask
    estimates, _ = compute_error_rates(after, threshold, mask, None)
    rates = {name: estimates[name]["value"] for name in ("apcer", "bpcer")}
    rates["fta"] = float(np.mean(~after.is_scored))
    false_rejects, *false_accepts = compare_error_counts(before, original.threshold, after, threshold)
    scores = np.concatenate([dev.values, measured.first_frame_scores])
    thresholds = {"threshold": format_threshold(threshold, scores)}
    return CalibrationResult(card, thresholds, rates, false_accepts, [false_rejects], warnings)
