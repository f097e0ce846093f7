"""Measure whether occluding the patches that `facevouch explain` ranks highest changes the score most.

python benchmarks/faithfulness.py MANIFEST.csv [--clips 40] [--share 0.2] [--liveness DIR]
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np
import torch
import typer

from facevouch import Verifier
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.explain.relevance import compute_relevance
from facevouch.liveness.clips import Clip, make_clips
from facevouch.models.checkpoint import load_model
from facevouch.models.g2v2former import G2V2former
from facevouch.progress import track_progress


def main(manifest: Path, clips: int = 40, share: float = 0.2, liveness: Path | None = None) -> None:
    """Print the logit's mean change away from the verdict, with its 95% interval.

    `share` is the fraction of patches occluded in each of `clips` clips from `manifest`.
    """
    verifier, rng = Verifier(liveness), np.random.default_rng(0)
    model = cast(G2V2former, load_model(verifier.models.liveness_directory)[0]).requires_grad_(False)
    threshold = torch.logit(torch.tensor(verifier.liveness_card.threshold)).item()
    head_offsets = np.array(list(verifier.liveness_card.families.values()) or [0])
    samples = read_manifest(manifest)
    rng.shuffle(samples)
    clips_by_class = [islice(_iterate_clips(verifier, samples, live), clips // 2) for live in (True, False)]
    grid = model.architecture.grid
    centrality = -np.hypot(*(np.indices((grid, grid)) - (grid - 1) / 2)).ravel()

    logit_changes = defaultdict(list)
    for clip in track_progress(
        (clip for class_clips in clips_by_class for clip in class_clips), "Occluding patches", clips
    ):
        head = int((_compute_logits(model, clip) - head_offsets).argmin())
        logit = _compute_logits(model, clip)[head]
        live = logit - head_offsets[head] >= threshold
        patch_relevance = compute_relevance(model, clip, live=live, head=head).vision.total
        rankings = {
            "most relevant": patch_relevance,
            "random": rng.random(patch_relevance.shape),
            "central": np.broadcast_to(
                centrality, patch_relevance.shape
            ),  # the face: a harder baseline than random
            "least relevant": -patch_relevance,
        }
        for name, ranking in rankings.items():
            occluded = _compute_logits(model, _occlude_patches(clip, ranking, share, grid))[head]
            logit_changes[name].append((logit - occluded) * (1 if live else -1))

    best = np.array(logit_changes["most relevant"])
    print(f"{len(best)} clips, {share:.0%} of each frame's patches occluded")
    for name, values in logit_changes.items():
        low, high = np.quantile(rng.choice(values, (2000, len(values))).mean(axis=1), [0.025, 0.975])
        comparison = (
            "" if name == "most relevant" else f"; less than most relevant in {sum(best > values)} clips"
        )
        print(f"{name:>14}: {np.mean(values):.2f} ({low:.2f} to {high:.2f}){comparison}")


def _iterate_clips(verifier: Verifier, samples: list[Sample], live: bool) -> Iterator[Clip]:
    spec = verifier.liveness_card.input
    for probe in (verifier.probe(sample.path, spec) for sample in samples if sample.live is live):
        if len(probe.timestamps) > 1 and not probe.track.reasons:
            yield make_clips(probe.track, probe.clip_indices, spec)[0]


def _occlude_patches(clip: Clip, ranking: np.ndarray, fraction: float, grid: int) -> Clip:
    """Fill each frame's top `fraction` of `ranking` (T, patches) with the mean colour of `clip`."""
    ranks = (-ranking).argsort(axis=1, kind="stable").argsort(axis=1).reshape(-1, grid, grid)
    patch = clip.frames.shape[1] // grid
    occluded = (ranks < round(fraction * grid**2)).repeat(patch, axis=1).repeat(patch, axis=2)
    colour = clip.frames.mean(axis=(0, 1, 2)).astype(np.uint8)
    return Clip(np.where(occluded[..., None], colour, clip.frames), clip.landmarks)


@torch.inference_mode()
def _compute_logits(model: G2V2former, clip: Clip) -> np.ndarray:
    """Return each head's logit of live for `clip`, (K,)."""
    logits = model(torch.tensor(clip.frames[None]), torch.tensor(clip.landmarks[None])).logits[0]
    return (logits[:, 1::2] - logits[:, ::2]).mean(dim=0).numpy()


if __name__ == "__main__":
    typer.run(main)
