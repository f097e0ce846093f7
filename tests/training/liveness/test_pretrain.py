import json

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from facevouch.errors import RecipeError
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.liveness.clips import load_crops
from facevouch.training.liveness.finetune import LivenessRecipe, fit_liveness
from facevouch.training.liveness.reconstruction import compute_masked_error, decode_coordinates
from tests.training.commands import QUICK_TRAINING_OPTIONS, run_cli


@pytest.fixture(scope="module")
def pretrained_directory(samples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pretrained")
    (directory / "unlabelled.csv").write_text("\n".join(["path", *(str(sample.path) for sample in samples)]))
    schedule_override = "--set=schedule={steps: 150, warmup: 10, learning_rate: 0.01}"
    result = run_cli(
        "train",
        "tiny_pretrain",
        "--data",
        directory / "unlabelled.csv",
        "--out",
        directory / "out",
        *QUICK_TRAINING_OPTIONS,
        schedule_override,
    )
    assert result.exit_code == 0, result.output
    return directory / "out"


def fine_tune_model(pretrained_directory, samples, work_directory, *overrides):
    settings = [
        *(option.removeprefix("--set=") for option in QUICK_TRAINING_OPTIONS),
        f"start_from={pretrained_directory}",
        *overrides,
    ]
    recipe = load_recipe(LivenessRecipe, "tiny_liveness", settings)
    return fit_liveness(recipe, load_crops(recipe, samples), work_directory)


def test_pretraining_reduces_reconstruction_error_of_both_streams(pretrained_directory):
    errors = json.loads((pretrained_directory / "reconstruction.json").read_text())

    assert errors.keys() == {"vision", "graph"}
    assert errors["vision"]["model"] < 0.7 * errors["vision"]["mean"]
    # All clips show one face, so the mean landmarks are hard to beat. An untrained decoder's error is 0.5.
    assert errors["graph"]["model"] < 1.2 * errors["graph"]["mean"] < 0.3
    with Image.open(pretrained_directory / "reconstruction.png") as image:
        assert image.height == 3 * image.width  # six rows of two frames


def test_fine_tuning_starts_from_both_pre_trained_streams(pretrained_directory, samples, tmp_path):
    model = fine_tune_model(pretrained_directory, samples, tmp_path, "schedule.learning_rate=1e-9")

    streams = {name: tensor for name, tensor in model.state_dict().items() if not name.startswith("head.")}
    torch.testing.assert_close(streams, load_file(pretrained_directory / "model.safetensors"))


def test_fine_tuning_rejects_weights_with_different_shapes(pretrained_directory, samples, tmp_path):
    with pytest.raises(RecipeError, match="other shapes"):
        fine_tune_model(pretrained_directory, samples, tmp_path, "architecture.width=64")


def test_masked_error_ignores_visible_tokens():
    predicted = torch.tensor([[[[1.0, 3.0], [100.0, 100.0]]]])

    assert compute_masked_error(predicted, torch.zeros(1, 1, 2, 2), torch.tensor([[[True, False]]])) == 5


def test_encoded_landmarks_decode_to_their_coordinates():
    landmarks = torch.linspace(-0.99, 0.99, 68 * 3).reshape(1, 1, 68, 3)

    encoded = G2V2former(G2V2formerArchitecture.from_preset("tiny")).graph.encode_coordinates(landmarks)

    torch.testing.assert_close(decode_coordinates(encoded), landmarks, atol=0.0011, rtol=0)
