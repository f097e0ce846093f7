"""From a manifest to a liveness model directory: training, calibration on held-out subjects, and export."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from facevouch.card import read_card, write_card
from facevouch.data.liveness.crops import CachedSample
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.data.liveness.selection import get_resume_keys, select_trainable
from facevouch.data.liveness.splits import check_disjoint, create_manifest_split, create_source_folds
from facevouch.decision import LivenessMeasurements
from facevouch.errors import DataError, ModelError
from facevouch.evaluation.liveness.scores import ScoreTable, write_scores
from facevouch.export.onnx import export_model
from facevouch.models.checkpoint import save_model
from facevouch.training.engine.hardware import is_main_process
from facevouch.training.engine.run_directory import check_output_directory, open_run
from facevouch.training.liveness.clips import load_crops, select_crops
from facevouch.training.liveness.finetune import LivenessRecipe, build_feature_cache, fit_liveness
from facevouch.training.liveness.scoring import (
    build_uncalibrated_card,
    compute_decided_scores,
    measure_cached_samples,
)
from facevouch.training.liveness.thresholds import build_calibrated_card, select_calibration_rows

DEV_SCORES_FILE = "dev_scores.csv"
_CALIBRATION_FIELDS = ("threshold", "families", "close_up_threshold", "calibration")


@dataclass(frozen=True, slots=True)
class TrainingSplit:
    """The samples that train one model, and those that it scores for calibration."""

    train: list[Sample]
    dev: list[Sample]


def train_liveness(recipe: LivenessRecipe, manifest_path: Path, output_directory: Path) -> None:
    """Train, calibrate and export the model of `recipe` on `manifest_path`, into `output_directory`."""
    check_output_directory(output_directory)
    final = plan_splits(recipe, read_manifest(manifest_path))[-1]
    train_on_crops(recipe, load_crops(recipe, final.train + final.dev), output_directory)


def train_on_crops(recipe: LivenessRecipe, cached: Sequence[CachedSample], output_directory: Path) -> None:
    """Run `recipe` into `output_directory` as `train_liveness` does, from the extracted crops `cached`."""
    samples = [crop.sample for crop in cached]
    splits = plan_splits(recipe, samples)
    # This raises before training if it selects no usable rows.
    select_calibration_rows(recipe, [sample for split in splits for sample in split.dev])
    with open_run(output_directory, recipe, get_resume_keys(samples)) as work_directory:
        feature_cache = build_feature_cache(recipe, select_crops(cached, splits[-1].train))
        dev: list[Sample] = []
        measurements: list[LivenessMeasurements] = []
        for fold_number, split in enumerate(splits, start=1):
            directory = work_directory if split is splits[-1] else work_directory / f"fold-{fold_number}"
            model = fit_liveness(recipe, select_crops(cached, split.train), directory, feature_cache)
            if is_main_process():
                dev_crops = select_crops(cached, split.dev)
                fold_column = {"fold": str(fold_number)}
                dev += [replace(crop.sample, columns=crop.sample.columns | fold_column) for crop in dev_crops]
                measurements += measure_cached_samples(model, dev_crops, recipe.input)
                if directory != work_directory:
                    fold_card = build_uncalibrated_card(directory.name, model, recipe.input)
                    save_model(model, fold_card, directory / "model")
        if is_main_process():
            card = build_calibrated_card(recipe, dev, measurements)
            scores = ScoreTable.from_samples(dev, compute_decided_scores(measurements, card), work_directory)
            write_scores(work_directory / DEV_SCORES_FILE, scores)
            save_model(model, card, output_directory)
            export_model(output_directory)
            _calibrate_folds(recipe, dev, measurements, work_directory)


def _calibrate_folds(
    recipe: LivenessRecipe,
    dev: Sequence[Sample],
    measurements: Sequence[LivenessMeasurements],
    work_directory: Path,
) -> None:
    """Calibrate each fold's model on the other folds' scores, so that it can be evaluated on its own fold."""
    for fold_number in range(1, (recipe.threshold.folds or 0) + 1):
        directory = work_directory / f"fold-{fold_number}" / "model"
        is_other_fold = [sample.columns["fold"] != str(fold_number) for sample in dev]
        with suppress(DataError, ModelError):  # the others may lack a class, or there may be fewer folds
            card = build_calibrated_card(
                recipe, list(compress(dev, is_other_fold)), list(compress(measurements, is_other_fold))
            )
            calibration = {name: getattr(card, name) for name in _CALIBRATION_FIELDS}
            write_card(directory, read_card(directory).model_copy(update=calibration))


def plan_splits(recipe: LivenessRecipe, samples: Sequence[Sample]) -> list[TrainingSplit]:
    """Split `samples` for each fold of `recipe.threshold`, if any, and last for the final model.

    Test samples are in no split.
    """
    test = [sample for sample in samples if sample.split == "test"]
    usable = [sample for sample in select_trainable(samples) if sample.split != "test"]
    if not usable:
        raise DataError("Every row of the manifest is test data, or has `evaluate` as its use.")
    check_disjoint(train=usable, test=test)
    if not recipe.threshold.folds:
        holdout = create_manifest_split(usable, seed=recipe.schedule.seed)
        return [TrainingSplit(holdout.train, holdout.dev)]
    # Photos only add variety, so they are in every fold's training and set no threshold.
    photos = [sample for sample in usable if sample.columns.get("framing") == "photo"]
    recordings = [sample for sample in usable if sample.columns.get("framing") != "photo"]
    folds = create_source_folds(recordings, recipe.threshold.folds, seed=recipe.schedule.seed)
    fold_splits = [TrainingSplit(fold.train + fold.dev + photos, fold.test) for fold in folds]
    return [*fold_splits, TrainingSplit(usable, [])]
