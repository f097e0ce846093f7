"""The paper's Table VIII, with both of its training stages, on real videos of both classes.

    python benchmarks/liveness/components.py MANIFEST OUTPUT_DIRECTORY

MANIFEST is the `motion.csv` that `inputs.py` writes. Its test people, and one in three of the webcam sources,
are held out. A stopped run resumes.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from parts import NO_GRAPH, NO_GUIDANCE, NO_LOSS, NO_TEMPORAL

from facevouch import metrics
from facevouch.data.liveness.crops import CachedSample, cache_crops
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.data.liveness.motion_sampler import (
    MOTION_CACHE_SPEC,
    MotionClip,
    sample_motion_track,
    sample_source,
)
from facevouch.data.liveness.selection import select_trainable
from facevouch.data.liveness.splits import create_source_folds
from facevouch.faces.finder import FaceFinder
from facevouch.files import compute_fingerprint
from facevouch.liveness.clips import Clip, make_clip
from facevouch.models.checkpoint import write_weights
from facevouch.models.g2v2former import G2V2former
from facevouch.models.g2v2former.autoencoder import MaskedAutoencoder
from facevouch.runtime.pretrained_assets import get_cache_directory
from facevouch.training.engine.loop import fit_task
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.liveness.motion import MotionRecipe, MotionSampler, fit_motion, score_motion
from facevouch.training.liveness.pretrain import PretrainTask
from facevouch.training.liveness.sample_cache import Arrays, SampleGenerator, load_or_generate_samples

RECIPE_PATH = Path(__file__).with_suffix(".yaml")
SEEDS, TEST_DRAWS, MASK_RATIO, MARGIN = (0, 1, 2), 400, 0.75, 1.6
CLASS_CYCLE = ("live", "recorded attack", "live", "flat motion")
VARIANTS = {
    "Spatial attention alone": NO_TEMPORAL,
    "With Kronecker attention": NO_GRAPH,
    "With the graph stream": NO_GUIDANCE,
    "With its guidance": NO_LOSS,
    "With the photometric loss": (),
    "The same, without pre-training": ("start_from=null",),
}


def split_samples(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """Return the videos in `samples` to train on, and those of each test set."""
    videos = [sample for sample in select_trainable(samples) if sample.columns.get("kind") != "image"]
    phones = [sample for sample in videos if sample.source == "fapa"]
    others = [sample for sample in videos if sample.source != "fapa" and sample.split != "test"]
    held_out = create_source_folds(others, 3, seed=0)[0].test
    excluded = set(held_out)
    return {
        "train": [sample for sample in phones + others if sample.split != "test" and sample not in excluded],
        "phones": [sample for sample in phones if sample.split == "test"],
        "webcams": list(held_out),
    }


def build_clips(recipe: MotionRecipe, samples: Sequence[Sample], count: int) -> list[MotionClip]:
    """Return `count` RGB clips of `samples`, whose classes follow `CLASS_CYCLE`."""
    cache_spec = MOTION_CACHE_SPEC.model_copy(update={"frames": recipe.input.frames, "step_seconds": 0.5})
    cached = cache_crops(samples, get_cache_directory() / "crops", cache_spec)
    by_label: dict[bool | None, list[CachedSample]] = defaultdict(list)
    for crop in filter(lambda crop: crop.duration, cached):
        by_label[crop.sample.live].append(crop)

    def create_generator() -> SampleGenerator:
        finder = FaceFinder()

        def generate_clip(index: int) -> Arrays:
            rng, class_name = np.random.default_rng(index), CLASS_CYCLE[index % len(CLASS_CYCLE)]
            source = sample_source(by_label[class_name != "recorded attack"], rng)
            is_recorded = class_name != "flat motion"
            track, _ = sample_motion_track(source, recipe.input.frames, finder, rng, is_recorded=is_recorded)
            clip = make_clip(track, MARGIN, recipe.input.size)
            row = np.array(samples.index(source.sample))
            return {"frames": clip.frames, "landmarks": clip.landmarks, "sample": row}

        return generate_clip

    key = compute_fingerprint("components", recipe.input, [crop.file.name for crop in cached])
    stored = load_or_generate_samples(key, count, create_generator, "Sampling clips")
    return [
        MotionClip(
            Clip(entry["frames"], entry["landmarks"]),
            samples[entry["sample"]],
            CLASS_CYCLE[index % len(CLASS_CYCLE)],
        )
        for index, entry in enumerate(stored)
    ]


def pretrain_streams(recipe: MotionRecipe, clips: Sequence[MotionClip], output_directory: Path) -> None:
    torch.manual_seed(recipe.schedule.seed)
    model = G2V2former(recipe.architecture)
    task = PretrainTask(MaskedAutoencoder(model), MASK_RATIO)
    fit_task(task, MotionSampler(clips, recipe.schedule.seed), recipe.schedule, output_directory)
    encoders = {name: tensor for name, tensor in model.state_dict().items() if not name.startswith("head.")}
    write_weights(encoders, output_directory)


def compute_eers(model: G2V2former, clips: Sequence[MotionClip]) -> list[float]:
    """Return the EER in percent of the live `clips` against the recorded attacks, and against flat motion."""
    scores = defaultdict(list)
    for entry in clips:
        scores[entry.class_name].append(score_motion(model, entry.clip))
    return [100 * metrics.eer(scores["live"], scores[name]) for name in ("recorded attack", "flat motion")]


def main(manifest_path: Path, output_directory: Path) -> None:
    recipe, splits = load_recipe(MotionRecipe, RECIPE_PATH), split_samples(read_manifest(manifest_path))
    for name, samples in splits.items():
        print(f"{name}: {sum(bool(sample.live) for sample in samples)} live of {len(samples)} videos")
    training_clips = build_clips(recipe, splits.pop("train"), recipe.draws)
    tests = [build_clips(recipe, samples, TEST_DRAWS) for samples in splits.values()]
    eers = defaultdict(list)
    for seed in SEEDS:
        pretrained_directory = output_directory / f"seed-{seed}"
        settings = f"schedule.seed={seed}", f"start_from={pretrained_directory}"
        pretrain_streams(
            load_recipe(MotionRecipe, RECIPE_PATH, settings), training_clips, pretrained_directory
        )
        for index, (name, overrides) in enumerate(VARIANTS.items()):
            variant = load_recipe(MotionRecipe, RECIPE_PATH, settings + overrides)
            model = fit_motion(variant, training_clips, pretrained_directory / f"variant-{index}")
            eers[name].append([eer for clips in tests for eer in compute_eers(model, clips)])
            print(f"Seed {seed}, {name}: {np.round(eers[name][-1], 1)}", flush=True)
    print("| Variant | Phones: replays | Phones: flat | Webcams: attacks | Webcams: flat |")
    for name, rows in eers.items():
        cells = (f"{np.mean(column):.0f} ± {np.std(column, ddof=1):.0f}" for column in np.transpose(rows))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
