import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from facevouch.card import DEFAULT_LIVENESS, WEIGHTS_FILE
from facevouch.data.table import read_table
from facevouch.errors import RecipeError
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.liveness.clips import create_model
from facevouch.training.liveness.finetune import LivenessRecipe
from facevouch.training.liveness.texture import TextureRecipe, TextureTask, load_texture_teacher
from tests.training.commands import run_cli


def create_tiny_model(*overrides):
    return create_model(
        load_recipe(LivenessRecipe, "tiny_liveness", ["architecture.texture=0.5", *overrides])
    )


def run_distillation(manifest, output_directory, *settings):
    overrides = (f"--set={setting}" for setting in settings)
    return run_cli("train", "default_texture", "--data", manifest, "--out", output_directory, *overrides)


class ShippedStreamTeacher(nn.Module):
    """The shipped texture stream as a teacher with the classes (attack, live)."""

    def __init__(self):
        super().__init__()
        self.stream, self.classes = create_tiny_model().texture, nn.Linear(1, 2, bias=False)
        self.classes.weight.data = torch.tensor([[0.0], [1.0]])

    def forward(self, images):
        return self.classes(self.stream.odds(self.stream.trunk((images - 127.5) / 64)))


def export_teacher(module, path):
    torch.onnx.export(module.eval(), (torch.zeros(1, 3, 80, 80),), path, dynamo=False)
    return path


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return export_teacher(ShippedStreamTeacher(), tmp_path_factory.mktemp("teacher") / "teacher.onnx")


@pytest.mark.parametrize(("live_class", "agrees"), [(1, True), (0, False)])
def test_copy_of_teacher_has_zero_distillation_loss(teacher, live_class, agrees):
    recipe = load_recipe(TextureRecipe, "default_texture", [f"teacher={teacher}", f"live_class={live_class}"])
    task = TextureTask(create_tiny_model().texture, load_texture_teacher(recipe), recipe, blockwise=False)
    torch.manual_seed(0)

    losses = task({"frames": torch.randint(256, (3, 1, 168, 168, 3), dtype=torch.uint8)})

    assert losses["hints"] < 1e-6
    assert (losses["odds"] < 1e-4) == agrees


def test_distillation_reduces_loss_and_loads_into_liveness_model(teacher, manifest, tmp_path):
    settings = [
        f"teacher={teacher}",
        "schedule={steps: 32, warmup: 0, batch_size: 2, log_every: 4}",
        "whole_steps=1",
    ]

    result = run_distillation(manifest, tmp_path, *settings)

    assert result.exit_code == 0, result.output
    feature_losses = read_table(tmp_path / "run" / "blocks" / "log.csv", ["hints"]).parse_numbers("hints")
    assert feature_losses[-1] < 0.8 * feature_losses[0]
    model_state = create_tiny_model(f"texture_from={tmp_path}").state_dict()
    assert all(torch.equal(model_state[name], x) for name, x in load_file(tmp_path / WEIGHTS_FILE).items())


def test_default_stream_is_shipped_and_adds_weighted_logit():
    model, shipped = create_tiny_model().eval(), load_file(DEFAULT_LIVENESS / WEIGHTS_FILE)
    frames, landmarks = torch.randint(256, (1, 2, 32, 32, 3), dtype=torch.uint8), torch.rand(1, 2, 68, 3)
    model.head.weight.data[:, :-1] = 0

    assert torch.equal(model.texture.odds[1].weight, shipped["texture.odds.1.weight"])
    torch.testing.assert_close(model(frames, landmarks).logits.diff(), 0.5 * model.texture(frames))


def test_texture_from_rejects_directory_without_stream(tmp_path):
    save_file({"head.bias": torch.zeros(2)}, tmp_path / WEIGHTS_FILE)
    with pytest.raises(RecipeError, match="texture_from"):
        create_tiny_model(f"texture_from={tmp_path}")


@pytest.mark.parametrize(
    ("name", "cause"), [("other.onnx", "MiniFASNet's stages"), ("absent.onnx", "Cannot load the teacher")]
)
def test_invalid_teacher_is_rejected_before_output_is_written(manifest, tmp_path, name, cause):
    export_teacher(
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 78), nn.Flatten()), tmp_path / "other.onnx"
    )

    result = run_distillation(manifest, tmp_path / "out", f"teacher={tmp_path / name}")

    assert result.exit_code == 2
    assert cause in result.output
    assert not (tmp_path / "out").exists()
