"""The effect of `adapt` on the HTER of held-out subjects.

    python benchmarks/liveness/adapt.py MANIFEST CACHE

MANIFEST lists NUAA as the source `nuaa`, and the clips that the shipped model trained on. CACHE stores a
still of each clip and its measurements, so a second run does not run the model.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.special import expit

from facevouch import Verifier, metrics
from facevouch.adaptation.candidates import CandidateModel, Targets, build_candidates
from facevouch.adaptation.selection import select_candidate
from facevouch.adaptation.synthetic_attacks import SyntheticAttacks, score_synthetic_attacks
from facevouch.card import LivenessCard
from facevouch.data.liveness.frames import open_sample
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.decision import Policy
from facevouch.evaluation.liveness.measured_samples import MeasuredSamples
from facevouch.evaluation.liveness.measurement import measure_samples
from facevouch.files import stage_path
from facevouch.liveness.appearance import AppearanceOutput
from facevouch.training.liveness.ridge import fit_ridge_head

SPLIT_COUNT = 20
TRAIN_SUBJECT_COUNTS = (4, 8)
TARGETS = Targets(apcer=0.05, max_bpcer=0.05)
MAX_HTER_INCREASE = 0.03

Edit = Callable[[np.ndarray], np.ndarray]
Dataset = tuple[MeasuredSamples, SyntheticAttacks]


def simulate_other_camera(image: np.ndarray) -> np.ndarray:
    """Desaturate `image`, tint it blue, and halve its size."""
    grey = image.mean(axis=2, keepdims=True)
    desaturated = (grey + 0.45 * (image - grey)) / 255
    tinted = (255 * (0.2 + 0.9 * desaturated**0.6 * [0.8, 1, 1.18])).clip(0, 255).astype(np.uint8)
    return cv2.resize(tinted, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def crop_to_face(verifier: Verifier, image: np.ndarray) -> np.ndarray:
    """Crop `image` to the face, so that a print's edges are out of view."""
    if not (faces := verifier.finder.find_faces(image)):
        return image
    half_size = faces[0].size * np.array([0.6, 0.7])
    (left, top), (right, bottom) = (faces[0].centre + np.array([-half_size, half_size])).clip(0).astype(int)
    return image[top:bottom, left:right]


def measure_stills(verifier: Verifier, clips: Sequence[Sample], edit: Edit, directory: Path) -> Dataset:
    """Measure the middle frame of each of `clips` after `edit`, with the stills cached in `directory`."""
    stills = []
    for clip in clips:
        path = directory / clip.source / clip.label / f"{clip.path.name}.png"
        if not path.exists():
            with open_sample(clip) as source, stage_path(path) as temporary_path:
                (image,) = source.read([len(source.seconds) // 2], 640)
                Image.fromarray(edit(image)).save(temporary_path, compress_level=1)
        stills.append(Sample(path, clip.live, clip.attack_type, clip.subject))
    measured = measure_samples(verifier, stills, cache_directory=directory)
    return measured, score_synthetic_attacks(verifier, stills, measured.appearance_scores, directory)


def replace_head(train: MeasuredSamples, dataset: Dataset) -> Dataset:
    """Rescore `dataset` with a single head that is fitted on `train` alone."""
    scores = train.appearance_scores.select(train.appearance_scores.is_scored)
    weight, bias = fit_ridge_head(scores.features, scores.live, penalty=10)

    def rescore_output(output: AppearanceOutput) -> AppearanceOutput:
        logits = (output.features @ weight + bias).astype(float)[:, None]
        return replace(output, logits=logits, attack_logits=-logits)

    measured, synthetic = dataset
    measurements = [  # a still has no `first_frame`
        replace(item, appearance=tuple(map(rescore_output, item.appearance))) if item else None
        for item in measured.measurements
    ]
    policy = Policy(liveness=LivenessCard(name="one head", threshold=0.5))
    synthetic = synthetic._replace(values=expit(synthetic.features @ weight + bias))
    return MeasuredSamples(measured.table, measurements, policy), synthetic


def compute_rates(candidate: CandidateModel, samples: MeasuredSamples) -> metrics.Rates:
    classes = map(metrics.as_rejections, candidate.decide(samples).classes)
    return metrics.error_rates(*classes, candidate.threshold)


def print_row(name: str, dataset: Dataset, train_subject_count: int) -> None:
    measured, synthetic = dataset
    subjects, live = np.array(measured.table.require_column("subject")), measured.table.live
    eligible = np.intersect1d(subjects[live], subjects[~live])
    before, after, changed, called_better = [], [], [], []
    for split in range(SPLIT_COUNT):
        is_train = np.isin(
            subjects, np.random.default_rng([1, split]).permutation(eligible)[:train_subject_count]
        )
        selection = select_candidate(
            build_candidates(measured.select(is_train), synthetic.select(is_train), TARGETS)
        )
        test = measured.select(~is_train)
        before.append(compute_rates(selection.results[0].candidate, test))
        after.append(compute_rates(selection.selected.candidate, test))
        changed.append(selection.selected.candidate.kind != "unchanged")
        called_better.append(selection.selected.hter_change["verdict"] == "better")
    worse = np.mean(after, axis=1) - np.mean(before, axis=1) > MAX_HTER_INCREASE
    means = [100 * np.mean(rates, axis=0) for rates in (before, after)]
    cells = [f"{rates.mean():.1f}" for rates in means] + [f"{rates[1]:.1f}" for rates in means]
    counts = map(np.count_nonzero, (changed, worse, worse & called_better))
    print("|", " | ".join(map(str, [name, train_subject_count, *cells, *counts])), "|", flush=True)


if __name__ == "__main__":
    manifest, cache = map(Path, sys.argv[1:])
    verifier, samples = Verifier(), read_manifest(manifest)
    nuaa = [sample for sample in samples if sample.source == "nuaa"]
    webcams = [
        replace(sample, subject=sample.source)  # a source's people share a camera and a room
        for sample in samples
        if (sample.columns["use"], sample.columns["framing"]) == ("train", "full")
    ]
    tinted = measure_stills(verifier, nuaa, simulate_other_camera, cache / "colours")
    datasets = {
        "NUAA, other colours": tinted,
        "NUAA, close crop": measure_stills(verifier, nuaa, partial(crop_to_face, verifier), cache / "close"),
        "Webcams": replace_head(tinted[0], measure_stills(verifier, webcams, np.asarray, cache / "webcams")),
    }
    for name, (measured, _) in datasets.items():
        live, subject_count = measured.table.live, len(set(measured.table.require_column("subject")))
        print(f"{name}: {live.sum()} live stills and {(~live).sum()} attacks of {subject_count} subjects")
    print(
        "| Data | People | HTER before | HTER after | Live rejected before | Live rejected after "
        "| Changed | Worse | Worse, but called better |"
    )
    for name, dataset in datasets.items():
        for count in TRAIN_SUBJECT_COUNTS:
            print_row(name, dataset, count)
