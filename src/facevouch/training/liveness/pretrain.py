"""Pre-training each stream of G²V²former as a masked autoencoder, on unlabelled video."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field
from torch import Tensor

from facevouch.data.liveness.crops import CachedSample
from facevouch.data.liveness.selection import get_resume_keys
from facevouch.data.liveness.splits import shuffle_subjects
from facevouch.errors import DataError
from facevouch.files import write_atomically
from facevouch.models.checkpoint import write_weights
from facevouch.models.g2v2former.autoencoder import MaskedAutoencoder
from facevouch.training.engine.hardware import is_main_process
from facevouch.training.engine.loop import fit_task
from facevouch.training.engine.run_directory import check_output_directory, open_run
from facevouch.training.engine.task import TrainingTask
from facevouch.training.liveness.clips import (
    ClipRecipe,
    RecipeClipSampler,
    create_model,
    load_unlabelled_crops,
    select_crops,
)
from facevouch.training.liveness.reconstruction import (
    compute_masked_error,
    measure_reconstruction_errors,
    plot_reconstruction,
)

_SUBJECTS_PER_HELD_OUT = 10
_MAX_HELD_OUT_SUBJECTS = 20


class PretrainRecipe(ClipRecipe):
    task: Literal["pretrain"]
    hidden: float = Field(0.9, ge=0.1, lt=1)  # the masked fraction of each frame's patches and landmarks


class PretrainTask(TrainingTask):
    """Trains `autoencoder` to reconstruct the fraction `mask_ratio` of each frame's tokens."""

    def __init__(self, autoencoder: MaskedAutoencoder, mask_ratio: float) -> None:
        super().__init__()
        self.autoencoder, self.mask_ratio = autoencoder, mask_ratio

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Sum the streams' losses on `batch`. They share no parameter, so each trains independently."""
        reconstructions = self.autoencoder(batch["frames"], batch["landmarks"], self.mask_ratio)
        losses = {stream: compute_masked_error(*result) for stream, result in reconstructions.items()}
        return {"loss": sum(losses.values()), **losses}  # type: ignore[dict-item]


def pretrain_streams(recipe: PretrainRecipe, manifest_path: Path, output_directory: Path) -> None:
    """Pre-train the model of `recipe` on the samples in `manifest_path`, into `output_directory`."""
    check_output_directory(output_directory)
    pretrain_on_crops(recipe, load_unlabelled_crops(recipe, manifest_path), output_directory)


def pretrain_on_crops(recipe: PretrainRecipe, cached: Sequence[CachedSample], output_directory: Path) -> None:
    """Pre-train the model of `recipe` on `cached`.

    `output_directory` receives the encoders' weights, and their reconstruction errors on held-out subjects.
    """
    sample_keys = get_resume_keys([crop.sample for crop in cached])
    # Without labels, the sampler does not alternate between the classes.
    cached = [
        replace(crop, sample=replace(crop.sample, live=None)) for crop in cached if len(crop.timestamps)
    ]
    samples = [crop.sample for crop in cached]
    subjects = shuffle_subjects(samples, recipe.schedule.seed)
    if len(subjects) < 2:
        raise DataError("Pre-training needs training rows that show the faces of at least two subjects.")
    held_out_count = min(1 + len(subjects) // _SUBJECTS_PER_HELD_OUT, _MAX_HELD_OUT_SUBJECTS)
    held_out_samples = [sample for group in subjects[:held_out_count] for sample in group]
    training_samples = [sample for group in subjects[held_out_count:] for sample in group]
    with open_run(output_directory, recipe, sample_keys) as work_directory:
        model = create_model(recipe)
        autoencoder = MaskedAutoencoder(model)
        training_sampler = RecipeClipSampler(recipe, select_crops(cached, training_samples))
        held_out_sampler = RecipeClipSampler(recipe, select_crops(cached, held_out_samples))
        fit_task(PretrainTask(autoencoder, recipe.hidden), training_sampler, recipe.schedule, work_directory)
        if not is_main_process():
            return
        excluded_names = model.frozen_base_names | {f"head.{name}" for name in model.head.state_dict()}
        state = {name: tensor for name, tensor in model.state_dict().items() if name not in excluded_names}
        write_weights(state, output_directory)
        errors = measure_reconstruction_errors(autoencoder, training_sampler, held_out_sampler, recipe.hidden)
        write_atomically(output_directory / "reconstruction.json", json.dumps(errors, indent=2) + "\n")
        plot_path = output_directory / "reconstruction.png"
        plot_reconstruction(autoencoder, held_out_sampler, recipe.hidden, plot_path)
