"""Distilling the texture stream, without labels, from a teacher trained on attacks that the data lacks."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from facevouch.data.liveness.selection import get_resume_keys
from facevouch.errors import RecipeError
from facevouch.models.checkpoint import write_weights
from facevouch.models.g2v2former.texture import TEXTURE_SIZE, TextureStream, normalise_pixels, resize_frames
from facevouch.training.distill.feature_distillation import compute_map_shapes, distil_features
from facevouch.training.distill.teacher import Teacher
from facevouch.training.engine.hardware import is_main_process
from facevouch.training.engine.loop import fit_task
from facevouch.training.engine.run_directory import check_output_directory, open_run
from facevouch.training.engine.task import TrainingTask
from facevouch.training.liveness.clips import ClipRecipe, RecipeClipSampler, load_unlabelled_crops


class TextureRecipe(ClipRecipe):
    """`schedule` trains each block separately. A short end-to-end stage at a low learning rate follows."""

    task: Literal["texture"]
    teacher: Path  # an ONNX file: RGB (B, 3, 80, 80) in 0..255 to the logits (B, K) of its classes
    live_class: NonNegativeInt = 1
    odds_weight: NonNegativeFloat = 0.02  # of the logit loss; the feature distillation loss has weight 1
    whole_steps: PositiveInt = 500  # of the end-to-end stage
    whole_learning_rate: PositiveFloat = 5e-4


class TextureTask(TrainingTask):
    """Distils `teacher` into `stream` with the loss weights of `recipe`, `blockwise` or end to end."""

    def __init__(
        self, stream: TextureStream, teacher: Teacher, recipe: TextureRecipe, blockwise: bool
    ) -> None:
        super().__init__()
        self.stream, self.teacher, self.recipe, self.blockwise = stream, teacher, recipe, blockwise
        self.to(memory_format=torch.channels_last)

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        images = resize_frames(batch["frames"])
        logits, teacher_features = self.teacher(images)
        live = torch.arange(logits.shape[1], device=logits.device) == self.recipe.live_class
        target = logits[:, live] - logits[:, ~live].logsumexp(dim=1, keepdim=True)
        sample_weights = images.new_ones(len(images))
        features, feature_loss = distil_features(
            self.stream.trunk, normalise_pixels(images), teacher_features, sample_weights, self.blockwise
        )
        logit_loss = smooth_l1_loss(self.stream.odds(features).float(), target)
        loss = feature_loss + self.recipe.odds_weight * logit_loss
        return {"loss": loss, "hints": feature_loss, "odds": logit_loss}


def load_texture_teacher(recipe: TextureRecipe) -> Teacher:
    """Load `recipe.teacher`, and check that its feature map shapes match the texture stream's."""
    teacher = Teacher(recipe.teacher, hints=True, pooled=True)
    expected_shapes = compute_map_shapes(TextureStream().trunk, TEXTURE_SIZE)
    if teacher.shapes != expected_shapes:
        raise RecipeError(
            f"The blocks of {recipe.teacher} output feature maps of shapes {teacher.shapes}.",
            f"The texture stream needs a teacher with MiniFASNet's stages: {expected_shapes}.",
        )
    return teacher


def distil_texture(recipe: TextureRecipe, manifest_path: Path, output_directory: Path) -> None:
    """Distil the texture stream of `recipe` on the samples in `manifest_path`.

    `output_directory` receives its weights, under their tensor names in a liveness model.
    """
    check_output_directory(output_directory)
    teacher = load_texture_teacher(recipe)
    cached = load_unlabelled_crops(recipe, manifest_path)
    sample_keys = get_resume_keys([crop.sample for crop in cached])
    with open_run(output_directory, recipe, sample_keys) as work_directory:
        torch.manual_seed(recipe.schedule.seed)
        stream, schedule = TextureStream(), recipe.schedule
        end_to_end_settings = {
            "steps": recipe.whole_steps,
            "learning_rate": recipe.whole_learning_rate,
            "seed": schedule.seed ^ 1,
        }
        # Labelled as live, every image also gets print and screen recapture augmentation.
        cached = [replace(crop, sample=replace(crop.sample, live=True)) for crop in cached]
        for name, stage in (("blocks", schedule), ("whole", schedule.model_copy(update=end_to_end_settings))):
            sampler = RecipeClipSampler(recipe.model_copy(update={"schedule": stage}), cached)
            task = TextureTask(stream, teacher, recipe, blockwise=name == "blocks")
            fit_task(task, sampler, stage, work_directory / name)
        if is_main_process():
            write_weights(stream.state_dict(prefix="texture."), output_directory)
