"""Ablation of the motion model: python benchmarks/liveness/parts.py MANIFEST OUT [OTHER...]

Each variant trains without the first fold of MANIFEST's sources, and is tested on
that fold's synthetic clips. It is also tested on held-out real clips, from that fold and from
the OTHER manifests: live videos of a second or more, against prints, paper masks and photos on screens.
"""

import sys
from pathlib import Path

import numpy as np

from facevouch import metrics
from facevouch.card import ClipSpec
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.data.liveness.motion_sampler import STATIC_ATTACK_TYPES
from facevouch.data.liveness.probing import probe_sample
from facevouch.data.liveness.splits import create_source_folds
from facevouch.decision import is_video
from facevouch.faces.finder import FaceFinder
from facevouch.liveness.alignment import make_aligned_clip
from facevouch.liveness.clips import Clip
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.liveness.motion import (
    MotionRecipe,
    build_motion_cache,
    fit_motion,
    score_motion,
    select_motion_samples,
)

PATCHES = "architecture.embedding=patches"
NO_LOSS = ("photometric.weight=0",)
NO_GUIDANCE = (*NO_LOSS, "architecture.guidance=false")
NO_GRAPH = (*NO_GUIDANCE, "architecture.landmarks=false")
NO_TEMPORAL = (*NO_GRAPH, "architecture.temporal_layers=[]")
VARIANTS = {
    "Each frame alone": (*NO_TEMPORAL, PATCHES),
    "The paper's streams, on plain patches": (*NO_LOSS, PATCHES),
    "With each frame's change": NO_TEMPORAL,
    "With the temporal block": NO_GRAPH,
    "With the graph stream": NO_GUIDANCE,
    "With its guidance": NO_LOSS,
    "With the photometric loss": (),
}


def load_real_clips(samples: list[Sample], size: int) -> list[tuple[Clip, bool]]:
    finder, clips = FaceFinder(), []
    for sample in samples:
        is_planar = sample.attack_type in STATIC_ATTACK_TYPES or sample.attack_type.startswith("paper")
        if is_planar or (sample.live and sample.path.is_file()):
            track = probe_sample(sample, ClipSpec(), finder).track
            if not track.reasons and (len(track.faces) > 1 if is_planar else is_video(track.timestamps)):
                clips.append((make_aligned_clip(track, size), not is_planar))
    return clips


def main(manifest: Path, output_directory: Path, *others: Path) -> None:
    recipe, all_samples = load_recipe(MotionRecipe, "default_motion"), read_manifest(manifest)
    samples = select_motion_samples(all_samples)
    held_out = set(create_source_folds(samples, recipe.folds, seed=recipe.schedule.seed)[0].test)
    pool = build_motion_cache(recipe, samples)
    test_samples = [item for item in all_samples if item in held_out or item.columns.get("use") == "evaluate"]
    tests = {
        "synthetic": [(item.clip, item.class_name == "live") for item in pool if item.sample in held_out],
        "real": load_real_clips(
            test_samples + [item for other in others for item in read_manifest(other)], recipe.input.size
        ),
    }
    for index, (name, overrides) in enumerate(VARIANTS.items()):
        variant = load_recipe(MotionRecipe, "default_motion", overrides)
        model = fit_motion(
            variant, [item for item in pool if item.sample not in held_out], output_directory / str(index)
        )
        cells = []
        for kind, clips in tests.items():
            scores, live = (
                np.array([score_motion(model, clip) for clip, _ in clips]),
                np.array([label for _, label in clips]),
            )
            eer = metrics.eer(scores[live], scores[~live])
            cells.append(f"{kind}: {100 * eer:.1f} ({live.sum()} live, {(~live).sum()} flat)")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
