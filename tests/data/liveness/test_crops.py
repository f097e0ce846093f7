import numpy as np
import pytest
from PIL import Image

from facevouch.card import ClipSpec
from facevouch.data.liveness.augment import Augmentation
from facevouch.data.liveness.clip_sampler import ClipSampler
from facevouch.data.liveness.crops import cache_crops
from facevouch.data.liveness.manifest import Sample
from facevouch.errors import DataError
from facevouch.liveness.clips import make_clips
from tests.support import make_selfie_frames, write_video

SPEC = ClipSpec(frames=4, size=64, margin=1.6)


@pytest.fixture(scope="module")
def cached(tmp_path_factory):
    """A live video, an attack video, and a photo with no face."""
    directory = tmp_path_factory.mktemp("samples")
    Image.new("RGB", (64, 64), "grey").save(directory / "wall.png")
    samples = [
        Sample(write_video(directory / "live.mp4", make_selfie_frames(9)), True),
        Sample(write_video(directory / "attack.mp4", make_selfie_frames(9, seed=1)), False),
        Sample(directory / "wall.png", True),
    ]
    return cache_crops(samples, directory / "crops", SPEC)


def test_cached_clips_match_inference_clips(cached, verifier):
    probe = verifier.probe(cached[0].sample.path, SPEC)
    (direct,), (from_cache,) = make_clips(probe.track, probe.clip_indices, SPEC), cached[0].load_clips(SPEC)

    assert np.abs(direct.frames.astype(int) - from_cache.frames).mean() < 8
    np.testing.assert_allclose(from_cache.landmarks, direct.landmarks, atol=0.03)
    assert cached[2].load_clips(SPEC) == []


def test_cache_skips_unchanged_samples_and_logs_corrupt_file(cached, tmp_path, caplog):
    first = cached[0]
    modified_time = first.file.stat().st_mtime_ns
    video = Sample(write_video(tmp_path / "new.mp4", make_selfie_frames(2)), True)
    assert len(cache_crops([first.sample, video], first.file.parent, SPEC)) == 2

    video.path.write_bytes(b"not a video")

    assert cache_crops([first.sample, video], first.file.parent, SPEC) == [first]
    assert first.file.stat().st_mtime_ns == modified_time
    assert "new.mp4" in caplog.text


def test_sampler_is_deterministic_by_index_and_class_balanced(cached):
    augmentation = Augmentation(**dict.fromkeys(Augmentation.model_fields, 0.5))
    expected = [ClipSampler(cached, SPEC, augmentation, seed=3).sample_clip(index) for index in range(12)]
    sampler = ClipSampler(cached, SPEC, augmentation, seed=3)

    for index in reversed(range(12)):
        np.testing.assert_equal(sampler.sample_clip(index), expected[index])
    assert np.reshape([clip["label"] for clip in expected], (3, 4)).sum(axis=1).tolist() == [2] * 3
    assert {clip["frames"].shape for clip in expected} == {(4, 64, 64, 3)}
    assert sampler.sample_clip(0, frames=1)["landmarks"].shape == (1, 68, 3)


def test_batches_of_two_contain_every_class_combination(cached):
    sampler = ClipSampler(cached, SPEC, Augmentation(), seed=666)

    live_counts = {
        sum(int(sampler.sample_clip(index, frames=1)["label"]) for index in (start, start + 1))
        for start in range(0, 40, 2)
    }

    assert live_counts == {0, 1, 2}


def test_sampler_rejects_data_without_faces(cached):
    with pytest.raises(DataError, match="No face"):
        ClipSampler(cached[2:], SPEC, Augmentation(), seed=0)
