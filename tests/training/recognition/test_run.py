import csv
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from facevouch.data.recognition.crops import cache_faces
from facevouch.data.recognition.sampler import FaceSampler
from facevouch.errors import RecipeError
from facevouch.models.checkpoint import load_model
from facevouch.recognition.crops import align
from facevouch.recognition.embedder import Embedder
from facevouch.training.engine.recipe import load_recipe
from facevouch.training.recognition.run import (
    RecognitionRecipe,
    create_model,
    fit_model,
    open_teacher,
    train_recognition,
)
from facevouch.training.recognition.task import EmbeddingTask, reverse_gradient
from tests.recognition.people import TINY, TINY_IRESNET, write_foreign_model, write_people


@pytest.fixture(scope="module")
def cache(tmp_path_factory, finder, portrait):
    root, crop = tmp_path_factory.mktemp("faces"), align(portrait, finder.find_faces(portrait)[0].five_points)
    return cache_faces(write_people(root / "people", crop), root / "cache")


def load_tiny_recipe(name, *overrides):
    return load_recipe(RecognitionRecipe, name, [f"architecture={TINY}", "held_out=2", *overrides])


def test_paper_recipes_have_the_published_settings():
    casia, ms1m = (load_recipe(RecognitionRecipe, name) for name in ("mfsa_casia", "mfsa_ms1mv3"))
    schedule = ms1m.schedule

    assert (casia.schedule.epochs, schedule.epochs, schedule.warmup, schedule.batch_size) == (34, 25, 2, 512)
    assert (schedule.optimizer, schedule.momentum, schedule.weight_decay) == ("sgd", 0.9, 5e-4)
    assert (schedule.learning_rate, schedule.decay) == (0.2, "polynomial")
    assert (ms1m.losses.scale, ms1m.losses.margin, ms1m.architecture.attention) == (64, 0.5, "mfsa")


@pytest.mark.parametrize(
    ("attention", "cal", "adversarial"),
    [
        ("null", False, 0),
        ("null", False, 1),
        ("cbam", True, 0),
        ("cbam", True, 1),
        ("channel_softmax", True, 0),
        ("mfsa", True, 0),
    ],
)
def test_each_variant_has_its_losses_and_trains_every_weight(cache, attention, cal, adversarial):
    switches = f"architecture={{attention: {attention}, cal: {cal}}}", f"losses.adversarial={adversarial}"
    recipe = load_tiny_recipe("mfsa_casia", *switches)
    sampler = FaceSampler(cache, np.arange(12), recipe.augmentation, 0, 0)
    settings = {"losses": recipe.losses, "augmentation": recipe.augmentation, "morphs": recipe.blends}
    task = EmbeddingTask(create_model(recipe), person_count=6, teacher=None, **settings)

    losses = task(default_collate([sampler.draw(n) for n in range(6)]))
    total = losses.pop("loss")
    total.backward()

    assert set(losses) == {"identity", *["mask"] * cal, *["adversarial"] * adversarial}
    torch.testing.assert_close(total, sum(losses.values()))
    assert all(weight.grad.isfinite().all() for weight in task.parameters())


def test_gradient_reversal_keeps_values_and_negates_gradients():
    features = torch.tensor([0.1, -3.0], requires_grad=True)

    assert torch.equal(reverse_gradient(features), features)
    assert torch.autograd.grad(reverse_gradient(features).sum(), features)[0].tolist() == [-1, -1]


def test_distillation_learns_and_ends_in_a_calibrated_model_that_a_later_run_starts_from(cache, tmp_path):
    teacher, output_directory = write_foreign_model(tmp_path / "teacher"), tmp_path / "model"
    schedule = (
        "schedule={steps: 30, warmup: 2, batch_size: 6, learning_rate: 0.03, layer_decay: 1, log_every: 10}"
    )
    losses = "losses={hints: 0, mask: 1, regions: 1, relations: 0.1}"
    recipe = load_tiny_recipe(
        "default_recognition",
        f"teacher={teacher}",
        "start_from=null",
        "blends.views=2",
        "false_match_rate=0.1",
        losses,
        schedule,
    )

    train_recognition(recipe, cache.directory, output_directory)

    *_, last = csv.DictReader((output_directory / "run/log.csv").read_text().splitlines())
    bounds = {"identity": 0.2, "mask": np.log(2), "regions": 0.85}  # by chance: 1, log 2 and log 3
    assert all(float(last[loss]) < bound for loss, bound in bounds.items())
    embedder = Embedder.open(output_directory)
    assert embedder.embed_crops(cache.read_face(0)[0][None]).attention.shape == (1, 3, 7, 7)
    assert (embedder.card.calibration.genuine, embedder.card.calibration.impostor) == (2, 4)
    assert embedder.card.masked_threshold is not None
    assert embedder.embed_crops(cache.read_face(0)[0][None]).quality.defects.sum() == pytest.approx(1)
    continued = create_model(recipe.model_copy(update={"start_from": output_directory}))
    torch.testing.assert_close(continued.state_dict(), load_model(output_directory)[0].state_dict())
    baseline = load_tiny_recipe(
        "mfsa_casia", f"start_from={output_directory}", "architecture.attention=cbam", "frozen=1"
    )
    trunk = create_model(baseline).backbone.trunk
    torch.testing.assert_close(trunk.state_dict(), continued.backbone.trunk.state_dict())
    assert [next(block.parameters()).requires_grad for block in trunk] == [False, True, True, True]


def test_the_default_recipe_trains_in_bf16(cache, tmp_path):
    teacher = write_foreign_model(tmp_path / "teacher")
    schedule = "schedule={steps: 2, warmup: 1, batch_size: 6, log_every: 1, hardware: {precision: bf16}}"
    recipe = load_tiny_recipe(
        "default_recognition", f"teacher={teacher}", "start_from=null", "losses.hints=0", schedule
    )

    train_recognition(recipe, cache.directory, tmp_path / "model")

    *_, last = csv.DictReader((tmp_path / "model/run/log.csv").read_text().splitlines())
    assert 0 < float(last["straighten"]) < 1


def test_invalid_recipe_error_names_the_setting(tmp_path):
    with pytest.raises(RecipeError, match="blends need a teacher"):
        load_tiny_recipe("default_recognition", "teacher=null")
    with pytest.raises(RecipeError, match=r"architecture\.embedding=16"):
        open_teacher(
            load_tiny_recipe(
                "mfsa_casia", f"teacher={write_foreign_model(tmp_path)}", "architecture.embedding=8"
            )
        )
    with pytest.raises(RecipeError, match="Hints need"):
        open_teacher(load_tiny_recipe("default_backbone", f"teacher={tmp_path}"))
    with pytest.raises(RecipeError, match="only the iresnet"):
        create_model(load_tiny_recipe("mfsa_casia", "start_from=model.pt"))


def test_frozen_layers_keep_their_batch_norm_statistics(cache, tmp_path):
    short = "schedule={steps: 2, epochs: null, warmup: 0, batch_size: 4, hardware: {device: cpu, workers: 0}}"
    recipe = load_tiny_recipe("mfsa_casia", f"architecture={TINY_IRESNET}", "frozen=4", short)
    model = create_model(recipe)
    frozen, learning = model.backbone.trunk[:4], model.backbone.trunk.bn2
    before = deepcopy(frozen.state_dict())

    fit_model(model, None, recipe, cache, tmp_path)

    torch.testing.assert_close(frozen.state_dict(), before, rtol=0, atol=0)
    assert learning.running_mean.any()
