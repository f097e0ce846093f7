"""Training the motion model on live clips and on their own frames animated as planar artefacts."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from facevouch import metrics
from facevouch.card import WEIGHTS_FILE, Calibration, ClipSpec, MotionCard
from facevouch.data.liveness.attack_synthesis.planar_motion import SYNTHESIS_METHODS
from facevouch.data.liveness.crops import CachedSample, cache_crops
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.data.liveness.motion_sampler import (
    MOTION_CACHE_SPEC,
    STATIC_ATTACK_TYPES,
    MotionClip,
    sample_motion_clip,
)
from facevouch.data.liveness.selection import get_resume_keys, select_trainable
from facevouch.data.liveness.splits import create_source_folds, hold_out_subjects
from facevouch.errors import DataError
from facevouch.evaluation.liveness.scores import ScoreTable, write_scores
from facevouch.export.onnx import export_model
from facevouch.faces.finder import FaceFinder
from facevouch.faces.topology import MIRROR
from facevouch.files import compute_fingerprint
from facevouch.liveness.clips import Clip
from facevouch.models.checkpoint import save_model
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture
from facevouch.runtime.pretrained_assets import get_cache_directory
from facevouch.training.engine.hardware import is_main_process, run_main_process_first
from facevouch.training.engine.loop import fit_task
from facevouch.training.engine.recipe import Recipe
from facevouch.training.engine.run_directory import check_output_directory, open_run
from facevouch.training.liveness.clips import predict_clip
from facevouch.training.liveness.finetune import LivenessTask, PhotometricSettings, load_initial_weights
from facevouch.training.liveness.run import DEV_SCORES_FILE
from facevouch.training.liveness.sample_cache import SampleGenerator, load_or_generate_samples

_MAX_SHIFT = 3  # pixels
_FLAT_THRESHOLD_BPCER = 0.01


class MotionRecipe(Recipe):
    task: Literal["motion"]
    architecture: G2V2formerArchitecture
    draws: PositiveInt  # the number of clips to synthesise and align once, half of them live
    label_smoothing: float = Field(0.05, ge=0, lt=1)
    photometric: PhotometricSettings = PhotometricSettings(weight=0)
    start_from: Path | None = None  # the directory of a motion model; None: random weights
    folds: int | None = Field(3, ge=2)  # by source, for the thresholds; None: subjects that are held out
    far: float = Field(0.05, gt=0, lt=1)  # the target APCER of synthetic planar attacks
    local_far: float | None = Field(0.02, gt=0, lt=1)  # that of retouched attacks if motion is local; or None

    @property
    def input(self) -> ClipSpec:
        return ClipSpec(frames=self.architecture.frames, size=self.architecture.size)


class MotionTask(LivenessTask):
    def compute_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Compare each clip's mean `logits` with `labels`: most live frames show only planar motion."""
        return functional.cross_entropy(logits.mean(dim=1), labels, label_smoothing=self.label_smoothing)


class MotionSampler:
    """Samples from `clips` with random mirroring, time reversal and translation."""

    def __init__(self, clips: Sequence[MotionClip], seed: int) -> None:
        self._clips, self._seed = clips, seed

    def draw(self, index: int) -> Mapping[str, Any]:
        rng = np.random.default_rng([self._seed, index])
        clip, _, kind = self._clips[int(rng.integers(len(self._clips)))]
        frames, landmarks = clip.frames, clip.landmarks.astype(float)
        if rng.random() < 0.5:
            frames, landmarks = frames[:, :, ::-1], landmarks[:, MIRROR] * [-1, 1, 1]
        if rng.random() < 0.5:
            frames, landmarks = frames[::-1], landmarks[::-1]
        shift_y, shift_x = rng.integers(-_MAX_SHIFT, _MAX_SHIFT + 1, 2)
        landmarks = landmarks + np.array([shift_x, shift_y, 0]) * 2 / frames.shape[1]
        frames = np.roll(frames, (shift_y, shift_x), (1, 2))
        return {"frames": frames, "landmarks": landmarks.astype(np.float32), "label": int(kind == "live")}

    def __len__(self) -> int:
        return len(self._clips)


def train_motion(recipe: MotionRecipe, manifest_path: Path, output_directory: Path) -> None:
    """Train, calibrate and export the model of `recipe` on `manifest_path`, into `output_directory`."""
    check_output_directory(output_directory)
    samples = select_motion_samples(read_manifest(manifest_path))
    seed = recipe.schedule.seed
    if recipe.folds:
        folds = [fold.test for fold in create_source_folds(samples, recipe.folds, seed=seed)]
    else:
        folds = [hold_out_subjects(samples, seed=seed)[1]]
    with open_run(output_directory, recipe, get_resume_keys(samples)) as work_directory:
        with run_main_process_first():
            clips = build_motion_cache(recipe, samples)
        dev: list[Sample] = []
        scores: list[float] = []
        for fold_number, fold in enumerate(folds, start=1):
            held_out_samples, fold_directory = set(fold), work_directory / f"fold-{fold_number}"
            training_clips = [entry for entry in clips if entry.sample not in held_out_samples]
            model = fit_motion(recipe, training_clips, fold_directory)
            held_out_clips = [entry for entry in clips if entry.sample in held_out_samples]
            dev += [_to_sample(entry, fold_number) for entry in held_out_clips]
            scores += [score_motion(model, entry.clip) for entry in held_out_clips]
            if is_main_process():
                card = MotionCard(name=fold_directory.name, input=recipe.input, threshold=0.5)
                save_model(model, card, fold_directory / "model")
        if recipe.folds:  # otherwise the calibrated model itself is the result
            model = fit_motion(recipe, clips, work_directory)
        if is_main_process():
            out_of_fold = ScoreTable.from_samples(dev, scores, work_directory)
            write_scores(work_directory / DEV_SCORES_FILE, out_of_fold)
            save_model(model, create_motion_card(recipe, out_of_fold), output_directory)
            export_model(output_directory)


def select_motion_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return the training `samples` that are live or still images. A replay moves as a live face does."""
    usable = [sample for sample in select_trainable(samples) if sample.split != "test"]
    return [sample for sample in usable if sample.live or sample.attack_type in STATIC_ATTACK_TYPES]


def build_motion_cache(recipe: MotionRecipe, samples: Sequence[Sample]) -> list[MotionClip]:
    """Synthesise `recipe.draws` aligned clips from the videos in `samples`, or load them from the cache."""
    crops = cache_crops(samples, get_cache_directory() / "crops", MOTION_CACHE_SPEC)
    cached = [entry for entry in crops if entry.duration]
    if not any(entry.sample.live for entry in cached):
        raise DataError("The motion model needs videos of live people, and none was found.")
    sample_keys = [(entry.file.name, entry.sample.live) for entry in cached]
    key = compute_fingerprint(SYNTHESIS_METHODS, recipe.input, recipe.schedule.seed, sample_keys)
    create_synthesiser = partial(_create_clip_synthesiser, recipe, cached)
    stored = load_or_generate_samples(key, recipe.draws, create_synthesiser, "Synthesising motion")
    return [
        MotionClip(
            Clip(entry["frames"], entry["landmarks"]), cached[entry["sample"]].sample, str(entry["kind"])
        )
        for entry in stored
    ]


def _create_clip_synthesiser(recipe: MotionRecipe, cached: Sequence[CachedSample]) -> SampleGenerator:
    finder, samples = FaceFinder(), [entry.sample for entry in cached]

    def synthesise_clip(index: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([recipe.schedule.seed, index])
        clip, sample, kind = sample_motion_clip(cached, recipe.input, index % 2 == 0, finder, rng)
        return {
            "frames": clip.frames,
            "landmarks": clip.landmarks,
            "sample": np.array(samples.index(sample)),
            "kind": np.array(kind),
        }

    return synthesise_clip


def fit_motion(recipe: MotionRecipe, clips: Sequence[MotionClip], work_directory: Path) -> G2V2former:
    """Train the model of `recipe` on `clips`, with its checkpoint and logs in `work_directory`."""
    torch.manual_seed(recipe.schedule.seed)
    model = G2V2former(recipe.architecture)
    if recipe.start_from:
        load_initial_weights(model, recipe.start_from / WEIGHTS_FILE)
    task = MotionTask(model, label_smoothing=recipe.label_smoothing, photometric=recipe.photometric)
    sampler = MotionSampler(clips, recipe.schedule.seed)
    fit_task(task, sampler, recipe.schedule.disable_workers(), work_directory)
    return model


def score_motion(model: G2V2former, clip: Clip) -> float:
    """Return the probability that `model` gives `clip` of being live."""
    return float(expit(predict_clip(model, clip).logits.diff().mean().item()))


def create_motion_card(recipe: MotionRecipe, dev: ScoreTable) -> MotionCard:
    """Return the card of `recipe`, with thresholds calibrated on the out-of-fold scores `dev`."""
    live, attacks = dev.classes
    threshold = metrics.far_threshold(attacks, recipe.far)
    retouched = dev.values[dev.match_column("attack_type", "retouched")]
    local_threshold = None
    if recipe.local_far and len(retouched):
        local_threshold = max(threshold, metrics.far_threshold(retouched, recipe.local_far))
    origin = "synthetic clips of held-out subjects"
    if recipe.folds:
        origin = f"out-of-fold scores of synthetic clips, {recipe.folds} folds by source"
    return MotionCard(
        name=recipe.name,
        input=recipe.input,
        threshold=threshold,
        flat_threshold=min(threshold, float(np.quantile(live, _FLAT_THRESHOLD_BPCER))),
        local_threshold=local_threshold,
        calibration=Calibration(
            criterion="far", target=recipe.far, data=origin, genuine=len(live), impostor=len(attacks)
        ),
        training_data=recipe.training_data,
        terms=recipe.terms,
    )


def _to_sample(entry: MotionClip, fold: int) -> Sample:
    live = entry.class_name == "live"
    attack_type, columns, original = "" if live else entry.class_name, {"fold": str(fold)}, entry.sample
    return Sample(original.path, live, attack_type, original.subject, original.source, columns=columns)
