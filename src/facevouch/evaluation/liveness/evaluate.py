"""Evaluating a liveness model on labelled samples."""

import logging
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from facevouch.card import WEIGHTS_FILE
from facevouch.data.liveness.frames import open_sample
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.data.liveness.readers import import_dataset
from facevouch.data.liveness.selection import select_trainable
from facevouch.errors import DataError
from facevouch.evaluation.formatting import format_threshold
from facevouch.evaluation.leakage import check_calibration_leakage
from facevouch.evaluation.liveness.analysis import Analysis, get_dev_mask, get_split_masks
from facevouch.evaluation.liveness.measurement import measure_samples
from facevouch.evaluation.liveness.report import Report, write_report
from facevouch.evaluation.liveness.scores import write_scores
from facevouch.evaluation.liveness.summary import compute_error_rates, get_resampling_units
from facevouch.evaluation.output import REPORT_FILES, SCORE_FILE, Summary
from facevouch.files import stage_files
from facevouch.verifier import Verifier

_THUMBNAIL_SIZE = 256  # pixels


def read_samples(data: Path) -> list[Sample]:
    """Read `data`: a manifest, or a directory that contains `live/` and `attack/`."""
    if not data.is_dir():
        return read_manifest(data)
    imported = import_dataset("folders", data)
    logging.getLogger(__name__).info("\n".join(imported.format_summary()))
    return imported.samples


def read_dev_samples(data: Path) -> list[Sample]:
    """Read those samples of `data` that may set a threshold."""
    samples = select_trainable(read_samples(data))
    if not samples:
        raise DataError(f"Every row of {data} has `evaluate` as its use, so none may set a threshold.")
    return list(compress(samples, get_dev_mask([sample.split for sample in samples])))


def evaluate_liveness(
    verifier: Verifier,
    data: Path,
    output_directory: Path,
    analysis: Analysis,
    *,
    dev_data: Path | None = None,
    show_faces: bool = False,
    worker_count: int | None = None,
) -> Summary:
    """Write scores.csv, report.json and report.html, and return the content of report.json.

    Args:
        verifier: Provides the models.
        data: A manifest, or a directory that contains `live/` and `attack/`.
        output_directory: Receives the files, and caches the measurements.
        analysis: The report's options.
        dev_data: Replaces the dev rows of `data`.
        show_faces: Whether the page shows a frame of each of the largest errors.
        worker_count: The number of threads; by default one for each core.
    """
    samples = read_samples(data)
    split_masks = get_split_masks([sample.split for sample in samples])
    test_samples, dev_samples = (list(compress(samples, mask)) for mask in split_masks)
    if dev_data:
        dev_samples = [replace(sample, split="dev") for sample in read_dev_samples(dev_data)]
        test_samples = [replace(sample, split="test") for sample in test_samples]
    samples, card = test_samples + dev_samples, verifier.liveness_card
    measured = measure_samples(
        verifier,
        samples,
        output_directory,
        cache_directory=output_directory,
        verify=True,
        worker_count=worker_count,
    )
    scores, is_test = measured.decide(card.threshold), np.arange(len(samples)) < len(test_samples)
    if not any((output_directory / name).exists() for name in (SCORE_FILE, *REPORT_FILES)):
        write_scores(output_directory / SCORE_FILE, scores)  # kept even if the report fails

    model_test, dev = scores.select(is_test), scores.select(~is_test) if dev_samples else None
    model_test.require_both_classes("The test data")
    threshold = analysis.resolve_threshold(dev, card.threshold)
    if threshold.value != card.threshold:
        # The dev rows keep the scores that selected the threshold, so that `report` selects the same.
        scores = measured.decide(np.where(is_test, threshold.value, card.threshold))
    test = scores.select(is_test)
    summary = analysis.summarise_scores(test, threshold, dev)
    summary |= {"model": {"name": card.name, "hash": card.hashes.get(WEIGHTS_FILE, "")}, "data": data.name}
    test_files = [sample.path for sample in test_samples]
    summary["notes"][:0] = check_calibration_leakage(
        verifier.models.liveness_directory, card, test_files, data.name
    )
    if threshold.value != card.threshold:
        _, units = get_resampling_units(model_test, analysis.resample_column)
        rates, _ = compute_error_rates(model_test, card.threshold, model_test.is_scored, units)
        text = format_threshold(card.threshold, model_test.values)
        summary["at_model_threshold"] = {"threshold": card.threshold, "threshold_text": text, **rates}
    with stage_files(output_directory) as temporary_directory:  # the scores and the report change together
        write_scores(temporary_directory / SCORE_FILE, scores)
        read_image = (lambda index: _read_middle_frame(test_samples[index])) if show_faces else None
        return write_report(Report(test, summary), temporary_directory, read_image=read_image)


def _read_middle_frame(sample: Sample) -> np.ndarray:
    with open_sample(sample) as source:
        (image,) = source.read([len(source.seconds) // 2], _THUMBNAIL_SIZE)
    return image
