from multiprocessing.reduction import ForkingPickler

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import default_collate

from facevouch.data.liveness.crops import cache_crops
from facevouch.data.liveness.manifest import Sample
from facevouch.errors import RecipeError
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.liveness.feature_cache import (
    CachedClip,
    CachedClipSampler,
    build_clip_cache,
    fit_head,
    to_encoded_frames,
)
from facevouch.training.liveness.finetune import LivenessRecipe, fit_liveness
from tests.support import make_selfie_frames, write_video

SMALL_ARCHITECTURE = {"size": 28, "depth": 3, "temporal_layers": [2], "taps": [0, 2]}


@pytest.fixture(scope="module")
def recipe():
    overrides = [f"architecture.{name}={value}" for name, value in SMALL_ARCHITECTURE.items()]
    overrides += ["input.size=28", "frame_counts=[1, 2]", "pool.draws=24", "pool.penalty=0.1"]
    overrides += ["schedule.steps=4", "schedule.warmup=0", "schedule.batch_size=4"]
    return load_recipe(LivenessRecipe, "video_liveness", overrides)


@pytest.fixture(scope="module")
def cached(recipe, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pool")
    videos = (
        write_video(directory / f"{index}.mp4", make_selfie_frames(2, seed=index) // (2 - index % 2))
        for index in range(4)
    )
    return cache_crops(
        [Sample(path, bool(index % 2)) for index, path in enumerate(videos)], directory, recipe.input
    )


@pytest.fixture(scope="module")
def feature_cache(recipe, cached):
    return build_clip_cache(recipe, recipe.pool, cached)


@pytest.mark.parametrize(
    ("overrides", "depth"),
    [
        ({}, 3),
        ({"texture": 0.2}, 3),
        ({"temporal_layers": [1]}, 2),
        ({"temporal_layers": [0, 2]}, 0),
        ({"adapter_rank": 2, "adapted_from": 1}, 1),
        ({"relative_bias": True}, 0),
    ],
)
def test_encoded_frames_stay_valid_after_trainable_parameters_change(overrides, depth):
    torch.manual_seed(0)
    model = G2V2former(
        G2V2formerArchitecture.from_preset("video", **SMALL_ARCHITECTURE | overrides), load_base=False
    ).eval()
    frames, landmarks = torch.randint(256, (2, 3, 28, 28, 3), dtype=torch.uint8), torch.rand(2, 3, 68, 3)
    stem = model.encode_frames(frames)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)

    assert model.architecture.stem_depth == depth
    torch.testing.assert_close(model(stem, landmarks).logits, model(frames, landmarks).logits)


def test_sampler_uses_only_clips_of_given_samples(recipe, cached, feature_cache):
    sampler = CachedClipSampler(feature_cache, cached[:2], recipe.schedule)
    expected_ids = {
        id(clip.inputs) for clip in feature_cache if clip.sample in (cached[0].sample, cached[1].sample)
    }

    assert 0 < len(expected_ids) < len(feature_cache)
    assert {id(sampler.draw(index)) for index in range(200)} == expected_ids


def test_fitted_head_solves_normal_equations(recipe, feature_cache):
    model = G2V2former(recipe.architecture).eval()
    clips = [clip.inputs for clip in feature_cache]

    fit_head(model, clips, penalty=0.5)

    batches = [{name: torch.from_numpy(x)[None] for name, x in clip.items()} for clip in clips]
    predictions = [model(to_encoded_frames(batch), batch["landmarks"]) for batch in batches]
    features = np.stack([prediction.features[0].mean(dim=0).detach().double() for prediction in predictions])
    features, texture = features[:, :-1], features[:, -1]
    z = (features - features.mean(axis=0)) / features.std(axis=0, ddof=1).clip(1e-3)
    targets = np.array([3 if clip["label"] else -3 for clip in clips])
    expected = z @ z.T @ np.linalg.solve(z @ z.T + 0.5 * len(z) * np.eye(len(z)), targets)
    expected += recipe.architecture.texture * texture
    np.testing.assert_allclose(
        [prediction.logits.diff().mean().item() for prediction in predictions], expected, atol=0.01
    )


def test_cached_training_fits_temporal_block_to_residual(recipe, cached, feature_cache, tmp_path):
    """The classes differ only in their last patches, which reach the head through that block alone."""
    two_frame_clip = next(clip for clip in feature_cache if len(clip.inputs["tokens"]) == 2).inputs
    clips = [
        two_frame_clip | {"label": np.array(live), "tokens": two_frame_clip["tokens"].copy()}
        for live in (0, 1)
    ]
    clips[1]["tokens"][:, 1:] *= -1
    schedule = recipe.schedule.model_copy(update={"steps": 60, "learning_rate": 0.003})
    settings = recipe.model_copy(update={"schedule": schedule})
    one_frame_clip = next(
        clip for clip in feature_cache if len(clip.inputs["tokens"]) == 1 and clip.inputs["label"]
    ).inputs
    cached_clips = [CachedClip(cached[0].sample, clip) for clip in (*clips, one_frame_clip)]

    model = fit_liveness(settings, cached, tmp_path, cached_clips)

    batch = default_collate(clips)
    attack, live = model(to_encoded_frames(batch), batch["landmarks"]).logits.diff().mean(dim=(1, 2))
    assert live - attack > 2


def test_feature_cache_requires_frozen_base(cached):
    recipe = load_recipe(LivenessRecipe, "tiny_liveness", ["pool.draws=2"])
    with pytest.raises(RecipeError, match="frozen"):
        build_clip_cache(recipe, recipe.pool, cached)


def test_pickling_feature_cache_opens_no_file_descriptors(feature_cache):
    before = psutil.Process().num_fds()

    ForkingPickler.dumps(feature_cache)

    assert psutil.Process().num_fds() <= before
