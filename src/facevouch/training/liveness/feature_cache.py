"""A feature cache for CPU training: a fixed set of augmented clips passes through the frozen stem once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.utils.data import default_collate

from facevouch.base_config import BaseConfig
from facevouch.data.liveness.clip_sampler import ClipSampler
from facevouch.data.liveness.crops import CachedSample
from facevouch.data.liveness.manifest import Sample
from facevouch.errors import DataError, RecipeError
from facevouch.models.g2v2former import G2V2former
from facevouch.models.g2v2former.network import EncodedFrames
from facevouch.models.g2v2former.vision import Stem
from facevouch.progress import track_progress
from facevouch.training.engine.hardware import launch_fabric
from facevouch.training.engine.schedule import Schedule
from facevouch.training.liveness.clips import ClipRecipe, create_model
from facevouch.training.liveness.ridge import fit_ridge_head


class FeatureCacheSettings(BaseConfig):
    """A recipe's `pool`."""

    draws: PositiveInt  # the number of cached clips or frames
    penalty: PositiveFloat = 2  # of the ridge regression that fits the head


class CachedClip(NamedTuple):
    sample: Sample
    # tokens (T, N, D), intermediates and texture (T, F) in float16; landmarks; label. They are arrays,
    # because each tensor sent to a spawned loader worker would hold a file descriptor.
    inputs: dict[str, np.ndarray]


@torch.no_grad()
def build_clip_cache(
    recipe: ClipRecipe, settings: FeatureCacheSettings, cached: Sequence[CachedSample]
) -> list[CachedClip]:
    """Encode `settings.draws` clips from `cached` with the frozen stem of `recipe`.

    Live and attack clips are equally frequent, and clip lengths cycle through `recipe.frame_counts`.
    """
    if not recipe.architecture.frozen:
        raise RecipeError(
            "`pool` requires a frozen base.", "Set pool to null, or architecture.frozen to true."
        )
    device = launch_fabric(recipe.schedule.hardware).device
    model = create_model(recipe).to(device).eval()
    sampler = ClipSampler(cached, recipe.input, recipe.augmentation, recipe.schedule.seed)
    frame_counts, feature_cache = recipe.frame_counts or (recipe.input.frames,), []
    for index in track_progress(range(settings.draws), "Encoding clips", settings.draws):
        inputs = sampler.sample_clip(index, frame_counts[index // sampler.round_size % len(frame_counts)])
        stem, texture = model.encode_frames(torch.from_numpy(inputs.pop("frames"))[None].to(device))
        sample = cached[int(inputs.pop("sample"))].sample
        parts = {
            "tokens": stem.tokens,
            "intermediates": torch.cat(stem.intermediates, dim=-1) if stem.intermediates else None,
            "texture": texture,
        }
        stored = {name: part[0].half().cpu().numpy() for name, part in parts.items() if part is not None}
        feature_cache.append(CachedClip(sample, inputs | stored))
    return feature_cache


def to_encoded_frames(batch: Mapping[str, Tensor]) -> EncodedFrames:
    """Convert a `batch` of cached clips to the model's input."""
    intermediates = [batch["intermediates"].float()] if "intermediates" in batch else []
    texture = batch["texture"].float() if "texture" in batch else None
    return EncodedFrames(Stem(batch["tokens"].float(), intermediates), texture)


class CachedClipSampler:
    """Samples the clips of `feature_cache` that come from `cached`.

    A batch of `schedule.batch_size` clips has one length and both labels.
    """

    def __init__(
        self, feature_cache: Sequence[CachedClip], cached: Sequence[CachedSample], schedule: Schedule
    ) -> None:
        selected = {crop.sample for crop in cached}
        self.clips = [clip.inputs for clip in feature_cache if clip.sample in selected]
        self._schedule = schedule
        self._groups = defaultdict(list)
        for clip in self.clips:
            self._groups[len(clip["tokens"]), int(clip["label"])].append(clip)
        self._frame_counts = [
            frame_count for frame_count, label in self._groups if label and (frame_count, 0) in self._groups
        ]
        if not self._frame_counts:
            raise DataError(
                "The feature cache has no live clips or no attacks.", "Provide both, or increase pool.draws."
            )

    def draw(self, index: int) -> Mapping[str, Any]:
        frame_count = self._frame_counts[index // self._schedule.batch_size % len(self._frame_counts)]
        group = self._groups[frame_count, index % 2]
        return group[np.random.default_rng([self._schedule.seed, index]).integers(len(group))]

    def __len__(self) -> int:
        return len(self.clips)


@torch.no_grad()
def fit_head(model: G2V2former, clips: Sequence[dict[str, np.ndarray]], penalty: float) -> None:
    """Fit the head of `model` on `clips` by ridge regression with `penalty`, and freeze it.

    The temporal blocks and the graph stream then learn the head's residual error. The texture stream keeps
    its weight: it covers attacks that the data lacks, so a fit would underweight it.
    """
    model.eval()
    batches = (default_collate([clip]) for clip in clips)
    features = torch.cat(
        [model(to_encoded_frames(batch), batch["landmarks"]).features.mean(dim=1) for batch in batches]
    )
    fitted_columns = slice(0, -1) if model.texture else slice(None)  # the texture logit is the last feature
    live = np.array([bool(clip["label"]) for clip in clips])
    weight, bias = fit_ridge_head(features[:, fitted_columns].numpy(), live, penalty)
    logit_scales = torch.tensor([-0.5, 0.5])  # attack, live: their difference is the fitted logit
    model.head.weight[:, fitted_columns] = logit_scales[:, None] * torch.from_numpy(weight)
    model.head.bias.copy_(logit_scales * bias)
    model.head.requires_grad_(False)
