"""Running a protocol from training to its result table. Finished runs are skipped on resumption."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facevouch import metrics
from facevouch.data.liveness.crops import CachedSample
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.data.liveness.protocols import PROTOCOLS, RUNS, create_protocol_splits, create_run_split
from facevouch.data.liveness.selection import get_resume_keys, select_trainable
from facevouch.data.liveness.splits import Split, create_manifest_split
from facevouch.data.table import write_table
from facevouch.decision import LivenessMeasurements
from facevouch.errors import DataError, RecipeError
from facevouch.evaluation.liveness.scores import ScoreTable, read_scores, write_scores
from facevouch.evaluation.liveness.threshold import select_threshold
from facevouch.evaluation.output import TABLE_FILE
from facevouch.models.checkpoint import save_model
from facevouch.models.g2v2former import G2V2former
from facevouch.training.engine.hardware import is_main_process
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.engine.run_directory import WORK_DIRECTORY, is_finished, open_run
from facevouch.training.liveness.clips import load_crops, select_crops
from facevouch.training.liveness.finetune import LivenessRecipe, fit_liveness
from facevouch.training.liveness.pretrain import PretrainRecipe, pretrain_on_crops
from facevouch.training.liveness.scoring import (
    FAILURE_TO_ACQUIRE,
    compute_decided_scores,
    measure_cached_samples,
)
from facevouch.training.liveness.tables import TABLES, Variant
from facevouch.training.liveness.thresholds import build_calibrated_card

log = logging.getLogger(__name__)

_PRETRAIN_PREFIX = "pretrain."
_DEV_EER_OVERRIDE = "threshold={far: null, folds: null}"


class ProtocolResult(NamedTuple):
    """One row of a result table. Rates are fractions, and a test sample with no score counts as rejected."""

    variant: str
    run: str
    hter: float  # at the threshold of the dev data's equal error rate
    auc: float
    hter_tuned_on_test: float  # what the literature reports
    live: int
    attack: int
    unscored: int


@dataclass(frozen=True, slots=True)
class _ProtocolRun:
    variant: Variant
    recipe: LivenessRecipe
    split: Split
    directory: Path


def run_protocol(
    name: str,
    manifests: Sequence[Path],
    output_directory: Path,
    *,
    recipe: str | Path = "paper_finetune",
    pretrain: str | Path | None = "paper_pretrain",
    overrides: Sequence[str] = (),
    on: str | None = None,
) -> list[ProtocolResult]:
    """Train and test every run of a result table, and return its rows in the main process.

    Args:
        name: A key of `TABLES`.
        manifests: The manifest of each data set.
        output_directory: Receives the runs and table.csv.
        recipe: The name or path of the fine-tuning recipe.
        pretrain: Pre-trains `recipe`'s architecture on each run's training data first.
        overrides: For `recipe`; those that start with `pretrain.` are for `pretrain`.
        on: The data of an ablation: a protocol, or "manifest" for the `split` column. By default O&C&I to M.
    """
    if name not in TABLES:
        raise RecipeError(f"There is no protocol named {name!r}.", f"Choose from: {', '.join(TABLES)}.")
    own_overrides = [override for override in overrides if not override.startswith(_PRETRAIN_PREFIX)]
    own_overrides.append(_DEV_EER_OVERRIDE)
    base = load_recipe(LivenessRecipe, recipe, own_overrides)
    pretrain = None if base.start_from else pretrain
    pretrain_recipe = _load_pretrain_recipe(pretrain, overrides, base) if pretrain else None
    samples = [sample for manifest in manifests for sample in read_manifest(manifest)]
    # Validate every run before any training starts.
    jobs = [
        _ProtocolRun(
            variant,
            _load_variant_recipe(recipe, own_overrides, variant),
            split,
            output_directory / _slugify(f"{index} {split.name}") / _slugify(variant.name),
        )
        for variant in TABLES[name]
        for index, split in enumerate(_build_splits(variant, on, samples, base.schedule.seed), start=1)
    ]
    used = {sample for job in jobs for sample in (*job.split.train, *job.split.dev, *job.split.test)}
    cached = load_crops(base, [sample for sample in samples if sample in used])
    results = []
    for job in jobs:
        log.info("%s: %s", job.variant.name, job.split.name)
        if pretrain_recipe and job.variant.pretrained:
            job = _attach_pretrained(job, pretrain_recipe, cached)
        _train_and_score(job, cached)
        results += _read_results(job) if is_main_process() else []
    if is_main_process():
        write_table(output_directory / TABLE_FILE, ProtocolResult._fields, results)
    return results


def _load_pretrain_recipe(
    pretrain: str | Path, overrides: Sequence[str], base: LivenessRecipe
) -> PretrainRecipe:
    own_overrides = [
        item.removeprefix(_PRETRAIN_PREFIX) for item in overrides if item.startswith(_PRETRAIN_PREFIX)
    ]
    recipe = load_recipe(PretrainRecipe, pretrain, own_overrides)
    regularisation = recipe.architecture.model_dump(include={"dropout", "drop_path"})
    schedule = recipe.schedule.model_copy(update={"hardware": base.schedule.hardware})
    architecture = base.architecture.model_copy(update=regularisation)
    return recipe.model_copy(update={"architecture": architecture, "input": base.input, "schedule": schedule})


def _load_variant_recipe(recipe: str | Path, overrides: Sequence[str], variant: Variant) -> LivenessRecipe:
    variant_recipe = load_recipe(LivenessRecipe, recipe, [*overrides, *variant.overrides])
    if not variant.lengths:
        return variant_recipe
    lengths = tuple(length for length in variant.lengths if length <= variant_recipe.input.frames)
    return variant_recipe.model_copy(update={"frame_counts": lengths})


def _build_splits(variant: Variant, on: str | None, samples: Sequence[Sample], seed: int) -> list[Split]:
    if on and (variant.protocol or on not in (*PROTOCOLS, "manifest")):
        raise RecipeError(
            f"Cannot run on {on!r}.", f"--on is for ablations: manifest, {', '.join(PROTOCOLS)}."
        )
    if on == "manifest":
        splits = [replace(create_manifest_split(samples, seed=seed), name="manifest")]
        if not splits[0].test:
            raise DataError("The manifest has no test data.", "Write `test` in some rows' `split` column.")
    elif protocol := variant.protocol or on:
        splits = create_protocol_splits(protocol, samples, seed=seed)
    else:
        splits = [create_run_split(RUNS["ocim"][0], samples, seed=seed)]
    return [
        replace(split, train=select_trainable(split.train), dev=select_trainable(split.dev))
        for split in splits
    ]


def _attach_pretrained(
    job: _ProtocolRun, recipe: PretrainRecipe, cached: Sequence[CachedSample]
) -> _ProtocolRun:
    """The variants of an ablation share one pre-training run, since they share their training data."""
    directory = job.directory.with_name(_slugify(f"pretrained {job.variant.protocol or ''}")).resolve()
    crops = select_crops(cached, job.split.train)
    if not is_finished(directory, recipe, get_resume_keys([crop.sample for crop in crops])):
        pretrain_on_crops(recipe, crops, directory)
    return replace(job, recipe=job.recipe.model_copy(update={"start_from": directory}))


def _train_and_score(job: _ProtocolRun, cached: Sequence[CachedSample]) -> None:
    split, recipe = job.split, job.recipe
    data = [get_resume_keys(part) for part in (split.train, split.dev, split.test)]
    if is_finished(job.directory, recipe, data):
        return
    with open_run(job.directory, recipe, data) as work_directory:
        model = fit_liveness(recipe, select_crops(cached, split.train), work_directory)
        if is_main_process():
            dev, test = (_measure_split(model, job, samples, cached) for samples in (split.dev, split.test))
            card = build_calibrated_card(recipe, split.dev, dev[""])
            for split_name, samples, by_suffix in (("dev", split.dev, dev), ("test", split.test, test)):
                for suffix, measurements in by_suffix.items():
                    values = compute_decided_scores(measurements, card)
                    scores = ScoreTable.from_samples(samples, values, work_directory)
                    write_scores(work_directory / f"{split_name}_scores{suffix}.csv", scores)
            save_model(model, card, job.directory)


def _measure_split(
    model: G2V2former, job: _ProtocolRun, samples: Sequence[Sample], cached: Sequence[CachedSample]
) -> dict[str, list[LivenessMeasurements]]:
    """Return the measurements at each clip length, keyed by the suffix of their score file."""
    crops = select_crops(cached, samples)

    def measure_at_length(frame_count: int | None) -> list[LivenessMeasurements]:
        measurements = measure_cached_samples(model, crops, job.recipe.input, frame_count)
        by_sample = dict(zip((crop.sample for crop in crops), measurements, strict=True))
        return [by_sample.get(sample, FAILURE_TO_ACQUIRE) for sample in samples]

    if not job.variant.lengths:
        return {"": measure_at_length(None)}
    fixed = {f"_{length}": measure_at_length(length) for length in job.recipe.frame_counts}
    random_suffixes = np.random.default_rng(job.recipe.schedule.seed).choice(list(fixed), size=len(samples))
    variable = [fixed[suffix][index] for index, suffix in enumerate(random_suffixes)]
    return {"": measure_at_length(None), **fixed, "_variable": variable}


def _read_results(job: _ProtocolRun) -> list[ProtocolResult]:
    length_suffixes = [f"_{length}" for length in (*job.recipe.frame_counts, "variable")]
    results, work_directory = [], job.directory / WORK_DIRECTORY
    for suffix in length_suffixes if job.variant.lengths else [""]:
        dev, test = (read_scores(work_directory / f"{part}_scores{suffix}.csv") for part in ("dev", "test"))
        live, attacks = map(metrics.as_rejections, test.classes)
        results.append(
            ProtocolResult(
                variant=job.variant.name + suffix.replace("_", ": "),
                run=job.split.name,
                hter=metrics.error_rates(live, attacks, select_threshold(dev).value).hter,
                auc=metrics.auc(live, attacks),
                hter_tuned_on_test=metrics.eer(live, attacks),
                live=len(live),
                attack=len(attacks),
                unscored=int(np.isnan(test.values).sum()),
            )
        )
    return results


def _slugify(name: str) -> str:
    """Return a directory name for `name`, which may contain arbitrary text."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60]
