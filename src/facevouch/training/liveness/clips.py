"""The model, crops and clip sampler that pre-training and fine-tuning share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import PositiveInt, model_validator
from safetensors import SafetensorError
from safetensors.torch import load_file

from facevouch.card import DEFAULT_LIVENESS, WEIGHTS_FILE, ClipSpec
from facevouch.data.liveness.augment import Augmentation
from facevouch.data.liveness.clip_sampler import ClipSampler
from facevouch.data.liveness.crops import CachedSample, cache_crops
from facevouch.data.liveness.manifest import Sample, read_manifest
from facevouch.data.liveness.selection import select_for_pretraining
from facevouch.errors import RecipeError
from facevouch.liveness.clips import Clip
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture, Prediction
from facevouch.runtime.pretrained_assets import get_cache_directory
from facevouch.training.engine.hardware import launch_fabric, run_main_process_first
from facevouch.training.engine.recipe import Recipe


class ClipRecipe(Recipe):
    architecture: G2V2formerArchitecture
    input: ClipSpec
    augmentation: Augmentation = Augmentation()
    frame_counts: tuple[PositiveInt, ...] = ()  # each batch uses one of these clip lengths (Table X)
    texture_from: Path | None = None  # the directory with the texture stream; None: the shipped model

    @model_validator(mode="after")
    def _validate_input(self) -> Self:
        spec, architecture = self.input, self.architecture
        if spec.size != architecture.size:
            raise ValueError(f"input.size is {spec.size} but architecture.size is {architecture.size}")
        if spec.views != architecture.views:
            raise ValueError(f"input has {spec.views} views but architecture.views is {architecture.views}")
        return self


class RecipeClipSampler:
    """Samples the augmented training clips of `recipe` from `cached`. A batch's clips have equal length."""

    def __init__(self, recipe: ClipRecipe, cached: Sequence[CachedSample]) -> None:
        self._schedule, self._frame_counts = recipe.schedule, recipe.frame_counts or (recipe.input.frames,)
        self._sampler = ClipSampler(cached, recipe.input, recipe.augmentation, recipe.schedule.seed)

    def draw(self, index: int) -> Mapping[str, Any]:
        batch_rng = np.random.default_rng([self._schedule.seed, index // self._schedule.batch_size])
        return self._sampler.sample_clip(index, frames=int(batch_rng.choice(self._frame_counts)))

    def __len__(self) -> int:
        return len(self._sampler.cached)


def create_model(recipe: ClipRecipe) -> G2V2former:
    """Create the seeded model of `recipe`, with its pretrained base and texture stream loaded."""
    torch.manual_seed(recipe.schedule.seed)
    model = G2V2former(recipe.architecture)
    if model.texture:
        weights_path = (recipe.texture_from or DEFAULT_LIVENESS) / WEIGHTS_FILE
        try:
            saved = load_file(weights_path)
            state = {name: saved[f"texture.{name}"] for name in model.texture.state_dict()}
            model.texture.load_state_dict(state)
        except (OSError, SafetensorError, KeyError) as cause:
            remedy = "Set texture_from to a run of default_texture."
            raise RecipeError(f"Cannot read a texture stream from {weights_path}.", remedy) from cause
    return model


@torch.no_grad()
def predict_clip(model: G2V2former, clip: Clip) -> Prediction:
    """Run `model` on `clip` as a batch of one."""
    device = model.head.weight.device
    return model(*(torch.tensor(values[None], device=device) for values in (clip.frames, clip.landmarks)))


def load_crops(recipe: ClipRecipe, samples: Sequence[Sample]) -> list[CachedSample]:
    """Return the face crops of `samples` for `recipe.input`, extracting those that are not cached.

    Crops are stored in the cache and never in the model directory, which users distribute.
    """
    launch_fabric(recipe.schedule.hardware)
    with run_main_process_first():
        return cache_crops(samples, get_cache_directory() / "crops", recipe.input)


def load_unlabelled_crops(recipe: ClipRecipe, manifest_path: Path) -> list[CachedSample]:
    """Return the crops for `recipe` of the training rows in `manifest_path`, which need no labels."""
    return load_crops(recipe, select_for_pretraining(read_manifest(manifest_path, labelled=False)))


def select_crops(cached: Sequence[CachedSample], samples: Sequence[Sample]) -> list[CachedSample]:
    """Return the entries of `cached` that belong to `samples`."""
    selected = set(samples)
    return [crop for crop in cached if crop.sample in selected]
