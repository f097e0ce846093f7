import shutil

import pytest
import torch

from facevouch import Verifier
from facevouch.card import DEFAULT_LIVENESS, MOTION_DIRECTORY
from facevouch.data.liveness.manifest import Sample, write_manifest
from facevouch.evaluation.liveness.scores import read_scores
from facevouch.models.checkpoint import load_model
from tests.support import get_real_video_path, make_selfie_frames, write_video
from tests.training.commands import run_cli


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = shutil.copytree(DEFAULT_LIVENESS, tmp_path_factory.mktemp("motion") / "model")
    samples = []
    for source in "ab":
        video = shutil.copy(get_real_video_path(), directory.parent / f"{source}.mp4")
        still = write_video(directory.parent / f"{source}-still.mp4", make_selfie_frames(1).repeat(4, axis=0))
        samples += [Sample(video, True, source=source), Sample(still, False, "print", source=source)]
        samples.append(Sample(shutil.copy(video, directory.parent / f"{source}2.mp4"), True, source=source))
        samples.append(
            Sample(shutil.copy(still, directory.parent / f"{source}3.mp4"), False, "print", source=source)
        )
    write_manifest(directory.parent / "m.csv", samples)
    overrides = "--set=draws=40", "--set=folds=2", "--set=schedule={steps: 40, warmup: 2, batch_size: 4}"
    result = run_cli(
        "train",
        "default_motion",
        "--data",
        directory.parent / "m.csv",
        "--out",
        directory / MOTION_DIRECTORY,
        *overrides,
    )
    assert result.exit_code == 0, result.output
    return directory


def test_trained_motion_model_separates_classes_and_replaces_shipped_model(model_directory):
    live, attacks = read_scores(model_directory / MOTION_DIRECTORY / "run" / "dev_scores.csv").classes

    assert live.mean() > attacks.mean() + 0.15
    assert Verifier(model_directory).models.motion_scorer.card.name == "own-motion"


@pytest.mark.parametrize(
    "module_name", ["vision.temporal.0.mixer.qkv", "graph.embed", "graph.temporal.0.mixer.qkv"]
)
def test_gradients_reach_temporal_and_graph_modules(model_directory, module_name):
    network = load_model(model_directory / MOTION_DIRECTORY)[0]
    frames = torch.randint(256, (1, 8, 64, 64, 3), dtype=torch.uint8)

    network(frames, torch.rand(1, 8, 68, 3)).logits.diff().sum().backward()

    assert network.get_submodule(module_name).weight.grad.abs().max() > 1e-6
