"""Labelled clips, and a tiny model trained on them, for the training and adaptation tests."""

import pytest

from facevouch.data.liveness.manifest import Sample, write_manifest
from facevouch.training.liveness import clips, motion, sample_cache
from tests.support import make_selfie_frames, write_video
from tests.training.commands import QUICK_TRAINING_OPTIONS, run_cli


@pytest.fixture(scope="session", autouse=True)
def temporary_crop_cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        for module in (clips, motion, sample_cache):
            patch.setattr(module, "get_cache_directory", lambda: directory)
        yield


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A live clip and a low-contrast attack of each of 10 subjects, from 3 sources."""
    directory, labelled_samples = tmp_path_factory.mktemp("clips"), []
    for subject in range(10):
        frames = make_selfie_frames(2, seed=subject)[:, ::2, ::2][:, :, :170]
        for live, clip_frames in ((True, frames), (False, frames // 2 + 90)):
            path = write_video(directory / f"{subject}-{live}.mp4", clip_frames)
            labelled_samples.append(
                Sample(path, live, subject=f"person {subject}", source=f"camera {subject % 3}")
            )
    return labelled_samples


@pytest.fixture(scope="session")
def manifest(samples):
    path = samples[0].path.with_name("manifest.csv")
    write_manifest(path, samples)
    return path


@pytest.fixture(scope="session")
def trained_model(manifest, temporary_crop_cache, tmp_path_factory):
    """A tiny model's directory, calibrated on two folds."""
    output_directory = tmp_path_factory.mktemp("trained")
    overrides = [
        *QUICK_TRAINING_OPTIONS,
        "--set=schedule.steps=15",
        "--set=schedule.learning_rate=0.005",
        "--set=threshold.folds=2",
    ]
    result = run_cli("train", "tiny_liveness", "--data", manifest, "--out", output_directory, *overrides)
    assert result.exit_code == 0, result.output
    return output_directory
