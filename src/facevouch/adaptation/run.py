"""From a user's samples to an adapted model directory, with a report on the candidates."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from facevouch.adaptation.candidates import CandidateModel, Targets, build_candidates
from facevouch.adaptation.correction import Correction
from facevouch.adaptation.messages import (
    CANDIDATE_TITLES,
    CLOSE_UP_NOTE,
    format_conclusion,
    format_missed_targets,
)
from facevouch.adaptation.selection import CandidateResult, CandidateSelection, select_candidate
from facevouch.adaptation.subjects import assign_subjects, split_train_test
from facevouch.adaptation.synthetic_attacks import score_synthetic_attacks
from facevouch.card import WEIGHTS_FILE, LivenessCard, write_card
from facevouch.data.liveness.manifest import Sample
from facevouch.evaluation.calibration import copy_model, require_trial_count
from facevouch.evaluation.liveness.comparison import compare_error_counts, compute_hter_change
from facevouch.evaluation.liveness.evaluate import read_samples
from facevouch.evaluation.liveness.measured_samples import MeasuredSamples
from facevouch.evaluation.liveness.measurement import measure_samples
from facevouch.evaluation.liveness.report import Report, write_report
from facevouch.evaluation.liveness.scores import ScoreTable, write_scores
from facevouch.evaluation.liveness.summary import summarise_scores
from facevouch.evaluation.liveness.threshold import Threshold, build_calibration_record, check_attack_count
from facevouch.evaluation.output import SCORE_FILE, Summary
from facevouch.files import compute_sha256, require_empty_directory, stage_path
from facevouch.runtime.model_directory import verify_file_hash
from facevouch.verifier import Verifier


def adapt_model(verifier: Verifier, data: Path, output_directory: Path, targets: Targets) -> Summary:
    """Write the best of three models: unchanged, with a new threshold, or with a refitted head.

    Args:
        verifier: Provides the original model.
        data: A manifest, or a directory that contains `live/` and `attack/`.
        output_directory: Receives the model and the report. It must be absent or empty.
        targets: The error rates for which a new threshold is set.

    Returns:
        The content of report.json, including `hter_change` and `adaptation`.
    """
    require_empty_directory(output_directory)
    card = verifier.liveness_card
    verify_file_hash(verifier.models.liveness_directory, card, WEIGHTS_FILE)
    train_samples, test_samples = split_train_test(assign_subjects(verifier, read_samples(data)))
    require_trial_count(sum(not sample.live for sample in train_samples), "attacks", targets.apcer)

    train = measure_samples(verifier, train_samples, output_directory)
    train.appearance_scores.require_both_classes("The data")
    warnings = check_attack_count(train.calibration_scores, targets.apcer)
    synthetic = score_synthetic_attacks(verifier, train_samples, train.appearance_scores)
    selection = select_candidate(build_candidates(train, synthetic, targets))
    test = measure_samples(verifier, test_samples, output_directory) if test_samples else None
    if test:
        test.appearance_scores.require_both_classes("The test data")
        if compute_hter_change(*_decide_before_and_after(selection, test))["value"] > 0:
            selection = replace(selection, selected=selection.results[0])

    candidate = selection.selected.candidate
    if candidate.removes_close_up_threshold:
        warnings.insert(0, CLOSE_UP_NOTE.format(threshold=card.close_up_threshold))
    with stage_path(output_directory) as directory:
        _save_model(verifier, candidate, train_samples, data.name, targets.apcer, directory)
        return _write_report(selection, test, targets, warnings, data.name, directory)


def _decide_before_and_after(
    selection: CandidateSelection, test: MeasuredSamples | None
) -> tuple[ScoreTable, float, ScoreTable, float]:
    """Return the scores and threshold of the original and the selected model, on `test` or out of fold."""
    old, new = selection.results[0].candidate, selection.selected.candidate
    before, after = (model.decide(test) if test else model.out_of_fold for model in (old, new))
    return before, old.threshold, after, new.threshold


def _write_report(
    selection: CandidateSelection,
    test: MeasuredSamples | None,
    targets: Targets,
    warnings: list[str],
    data_name: str,
    directory: Path,
) -> Summary:
    pair = before, old_threshold, after, threshold = _decide_before_and_after(selection, test)
    candidate, errors = selection.selected.candidate, compare_error_counts(*pair)
    is_changed = candidate.kind != "unchanged"
    notes = format_missed_targets(errors, targets, is_changed=is_changed) + (warnings if is_changed else [])
    origin = "set on out-of-fold scores" if is_changed else "the model's own"
    summary = summarise_scores(after, Threshold(threshold, origin, tuple(notes)))
    summary["data"] = data_name
    summary["adaptation"] = {
        "written": candidate.kind,
        "conclusion": format_conclusion(selection, compute_hter_change(*pair)["verdict"]),
        "more_people": selection.additional_subjects,
        "close_up_threshold_removed": candidate.removes_close_up_threshold,
        "tested_on": "the test rows" if test else "each person in turn",
        "errors": [counts._asdict() for counts in errors],
        "candidates": {result.candidate.kind: _summarise_candidate(result) for result in selection.results},
    }
    write_scores(directory / SCORE_FILE, after)
    baseline = summarise_scores(before, Threshold(old_threshold, "the model's own"))
    return write_report(Report(after, summary), directory, before=Report(before, baseline))


def _summarise_candidate(result: CandidateResult) -> Summary:
    bpcer, far = (counts.after / counts.of for counts in result.errors[:2])
    rates = {"far": far, "bpcer": bpcer, "hter": (far + bpcer) / 2}
    return {"title": CANDIDATE_TITLES[result.candidate.kind], **rates, "hter_change": result.hter_change}


def _save_model(
    verifier: Verifier,
    candidate: CandidateModel,
    train_samples: Sequence[Sample],
    data_name: str,
    apcer: float,
    directory: Path,
) -> None:
    card, original_directory = verifier.liveness_card, verifier.models.liveness_directory
    if candidate.kind == "unchanged":
        copy_model(original_directory, card, directory)
        return
    record = build_calibration_record(candidate.out_of_fold, apcer, f"out-of-fold scores on {data_name}")
    changes = {"name": f"{card.name}-adapted", "threshold": candidate.threshold, "calibration": record}
    if candidate.removes_close_up_threshold:
        changes["close_up_threshold"] = None
    if candidate.correction:
        addition = f"Adapted on {len(train_samples)} clips of {data_name}."
        changes["training_data"] = f"{card.training_data} {addition}".strip()
    card = card.model_copy(update=changes)
    copy_model(original_directory, card, directory, [sample.path for sample in train_samples])
    if candidate.correction:
        _correct_head(directory, card, candidate.correction)


def _correct_head(directory: Path, card: LivenessCard, correction: Correction) -> None:
    """The exported graph reads its weights from the tensor file, so it needs no new export."""
    weights = {name: np.array(tensor) for name, tensor in load_file(directory / WEIGHTS_FILE).items()}
    weights["head.weight"][1::2] += correction.weight
    weights["head.bias"][1::2] += correction.bias  # every head shifts equally, and so does their minimum
    (directory / WEIGHTS_FILE).write_bytes(save(weights))  # `save_file` would set the mode to 0600
    hashes = card.hashes | {WEIGHTS_FILE: compute_sha256(directory / WEIGHTS_FILE)}
    write_card(directory, card.model_copy(update={"hashes": hashes}))
