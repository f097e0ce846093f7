"""One head per attack type, fitted on a frozen network's features of real and synthetic frames.

A single head would favour whichever attack type is most frequent in the data.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat

from facevouch.base_config import BaseConfig
from facevouch.data.liveness.clip_sampler import compute_sampling_weights, compute_subject_weights
from facevouch.data.liveness.crops import CachedSample
from facevouch.data.liveness.manifest import Sample
from facevouch.data.liveness.scene_sampler import SceneSampler, get_training_class
from facevouch.errors import DataError
from facevouch.files import compute_fingerprint
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture
from facevouch.progress import track_progress
from facevouch.training.engine.hardware import launch_fabric, run_main_process_first
from facevouch.training.liveness.clips import ClipRecipe, create_model, predict_clip
from facevouch.training.liveness.prototypes import fit_prototype_head
from facevouch.training.liveness.ridge import fit_ridge_head
from facevouch.training.liveness.sample_cache import SampleGenerator, load_or_generate_samples

_MAX_SOURCE_SAMPLES = 12
_MIN_RECORDED_FRAMES = 100  # a class with fewer gets proportionally less of `recorded_weight`


class HeadSettings(BaseConfig):
    """One entry of a recipe's `families`."""

    taps: tuple[int, ...]  # the intermediate layers that the head reads
    views: tuple[int, ...] | None = None  # the views that it reads; None: all
    by_prototypes: bool = False  # use `architecture.prototypes` instead of a linear head
    penalty: PositiveFloat
    texture: NonNegativeFloat = 0  # its fixed weight for the texture stream, on the first view
    cancel_texture_bias: bool = False  # whether the head removes the part of that logit that it can predict
    recorded_weight: float = Field(
        0, ge=0, lt=1
    )  # the fraction of each class's weight for unaugmented frames
    live_rejected: float = Field(0.01, gt=0, lt=1)  # the BPCER of its threshold, unless real attacks raise it
    attacks_accepted: float | None = Field(None, gt=0, lt=1)  # the target APCER of real attacks of its type
    max_live_rejected: float = Field(0.05, gt=0, lt=1)  # the BPCER at which that target is abandoned


class CachedFrame(NamedTuple):
    features: np.ndarray  # (F,) float16
    attack_type: str  # or "live"
    samples: frozenset[Sample]  # every sample used to synthesise it: presenter, target, background
    is_recorded: bool = False  # a sample's own frame, with no synthesis or augmentation


def build_frame_cache(recipe: ClipRecipe, count: int, cached: Sequence[CachedSample]) -> list[CachedFrame]:
    """Sample `count` frames from `cached` as `recipe` specifies, and return their features.

    The features are cached on disk.
    """
    model = create_model(recipe).to(launch_fabric(recipe.schedule.hardware).device).eval()
    samples = [entry.sample for entry in cached]
    sample_keys = [
        (entry.file.name, sample.label, sample.attack_type, sample.source)
        for entry, sample in zip(cached, samples, strict=True)
    ]
    architecture = recipe.architecture.model_dump(exclude={"prototypes"})
    settings = architecture, recipe.input, recipe.augmentation, recipe.schedule.seed, recipe.texture_from
    key = compute_fingerprint(*settings, sample_keys)
    create_encoder = partial(_create_frame_encoder, recipe, model, cached)
    with run_main_process_first():
        stored = load_or_generate_samples(key, count, create_encoder, "Synthesising attacks")
    return [
        CachedFrame(entry["features"], str(entry["family"]), frozenset(samples[i] for i in entry["samples"]))
        for entry in stored
    ]


def encode_recorded_frames(recipe: ClipRecipe, cached: Sequence[CachedSample]) -> list[CachedFrame]:
    """Return the features of the most frontal frame of each recording in `cached`, as `recipe` crops it.

    Augmentation hides the faint traces by which a real replay differs from the video that it shows.
    """
    model = create_model(recipe).to(launch_fabric(recipe.schedule.hardware).device).eval()
    spec, frames = recipe.input.model_copy(update={"judged": 1}), []
    recordings = [crop for crop in cached if crop.sample.columns.get("framing") != "photo"]
    for crop in track_progress(recordings, "Encoding frames", len(recordings)):
        for views in crop.load_clips(spec)[:1]:
            features = predict_clip(model, views).features[0, 0].half().cpu().numpy()
            frames.append(
                CachedFrame(features, get_training_class(crop.sample), frozenset([crop.sample]), True)
            )
    return frames


def _create_frame_encoder(
    recipe: ClipRecipe, model: G2V2former, cached: Sequence[CachedSample]
) -> SampleGenerator:
    sampler = SceneSampler(cached, recipe.input, recipe.augmentation, recipe.schedule.seed)
    sample_indices = {entry.sample: index for index, entry in enumerate(cached)}

    def encode_frame(index: int) -> dict[str, np.ndarray]:
        views, attack_type, source_samples = sampler.sample_views(index)
        return {
            "features": predict_clip(model, views).features[0, 0].half().cpu().numpy(),
            "family": np.array(attack_type),
            "samples": np.resize([sample_indices[sample] for sample in source_samples], _MAX_SOURCE_SAMPLES),
        }

    return encode_frame


@torch.no_grad()
def fit_attack_type_heads(
    model: G2V2former, heads: Mapping[str, HeadSettings], cached_frames: Sequence[CachedFrame]
) -> None:
    """Fit each head of `model` on the live frames and its attack type's frames in `cached_frames`.

    `heads` holds the settings of each attack type.
    """
    architecture = model.architecture
    model.head.weight.zero_()
    model.head.bias.zero_()
    for index, attack_type in enumerate(architecture.families):
        head, live_index = heads[attack_type], 2 * index + 1
        frames = [frame for frame in cached_frames if frame.attack_type in ("live", attack_type)]
        live = np.array([frame.attack_type == "live" for frame in frames])
        if len(set(live)) < 2:
            raise DataError(
                f"The feature cache has no live frames or no {attack_type} frames.", "Increase pool.draws."
            )
        features = np.stack([frame.features for frame in frames])
        feature_mask = _build_feature_mask(architecture, head.taps, head.views)
        weights = _compute_frame_weights(frames, head.recorded_weight)
        texture_index = model.head.in_features // architecture.views - 1
        if head.by_prototypes and model.prototypes:
            bias = fit_prototype_head(
                model.prototypes, live_index, features, feature_mask, live, head.penalty, weights
            )
        else:
            # The texture stream takes any grey or vignetted image for an attack, which the head can undo.
            has_offsets = model.texture and head.cancel_texture_bias
            offsets = head.texture * features[:, texture_index].astype(float) if has_offsets else 0
            weight, bias = fit_ridge_head(features[:, feature_mask], live, head.penalty, weights, offsets)
            model.head.weight[live_index, feature_mask] = torch.from_numpy(weight)
        model.head.bias[live_index] = bias
        if model.texture:
            model.head.weight[live_index, texture_index] = head.texture
    attacks = [frame for frame in cached_frames if frame.attack_type in heads]
    _fit_attack_type_classifier(model, heads, attacks)


def _compute_frame_weights(frames: Sequence[CachedFrame], recorded_weight: float) -> np.ndarray:
    """Return the weights (N,) of `frames`. In each class, the recorded frames have `recorded_weight`."""
    classes, weights = np.array([frame.attack_type for frame in frames]), np.zeros(len(frames))
    is_recorded = np.array([frame.is_recorded for frame in frames])
    samples = [sample for frame in frames if frame.is_recorded for sample in frame.samples]
    weights[is_recorded] = compute_sampling_weights(samples, {}) * compute_subject_weights(samples)
    for class_name in set(classes):
        recorded, synthetic = (classes == class_name) & is_recorded, (classes == class_name) & ~is_recorded
        fraction = recorded_weight * min(1, recorded.sum() / _MIN_RECORDED_FRAMES)
        weights[recorded] *= fraction / max(weights[recorded].sum(), 1e-9)
        weights[synthetic] = (1 - fraction) / max(synthetic.sum(), 1)
    return weights


def _fit_attack_type_classifier(
    model: G2V2former, heads: Mapping[str, HeadSettings], attacks: Sequence[CachedFrame]
) -> None:
    """Add a one-versus-rest attack type score to both logits of each head, which preserves their difference.

    The lowest head score predicts the attack type poorly: the print head also rejects screens.
    """
    if len(heads) < 2:
        return
    feature_mask = _build_feature_mask(model.architecture, model.architecture.taps, views=[0])
    features = np.stack([frame.features[feature_mask] for frame in attacks])
    for index, attack_type in enumerate(model.architecture.families):
        is_same_type = np.array([frame.attack_type == attack_type for frame in attacks])
        weight, bias = fit_ridge_head(features, is_same_type, heads[attack_type].penalty)
        model.head.weight[2 * index : 2 * index + 2, feature_mask] += torch.from_numpy(weight)
        model.head.bias[2 * index : 2 * index + 2] += bias


def _build_feature_mask(
    architecture: G2V2formerArchitecture, taps: Sequence[int], views: Sequence[int] | None = None
) -> np.ndarray:
    """Return the (F,) bool mask of the head's inputs that come from the layers `taps` and from `views`."""
    class_token = np.zeros(architecture.width, bool)
    intermediates = np.isin(sorted(set(architecture.taps)), taps).repeat(2 * architecture.width)
    view_mask = np.concatenate([class_token, intermediates])
    if architecture.texture:
        view_mask = np.append(view_mask, False)
    selected_views = [views is None or view in views for view in range(architecture.views)]
    return np.outer(selected_views, view_mask).ravel()
