"""Fine-tuning G²V²former to classify clips as live or attack."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from facevouch.base_config import BaseConfig
from facevouch.card import WEIGHTS_FILE
from facevouch.data.liveness.crops import CachedSample
from facevouch.data.liveness.scene_sampler import CLASS_CYCLE
from facevouch.errors import RecipeError
from facevouch.models.g2v2former import G2V2former
from facevouch.training.engine.hardware import gather_across_processes
from facevouch.training.engine.loop import fit_task
from facevouch.training.engine.task import TrainingTask
from facevouch.training.liveness.attack_type_heads import (
    HeadSettings,
    build_frame_cache,
    encode_recorded_frames,
    fit_attack_type_heads,
)
from facevouch.training.liveness.clips import ClipRecipe, RecipeClipSampler, create_model
from facevouch.training.liveness.feature_cache import (
    CachedClipSampler,
    FeatureCacheSettings,
    build_clip_cache,
    fit_head,
    to_encoded_frames,
)
from facevouch.training.liveness.photometric import compute_photometric_loss


class PhotometricSettings(BaseConfig):
    weight: float = Field(1, ge=0)
    temperature: float = Field(0.02, gt=0)
    logarithm: bool = True  # False: Eq. 8 as printed


class ThresholdSettings(BaseConfig):
    """The calibration settings of the trained model's threshold."""

    far: float | None = Field(0.05, gt=0, lt=1)  # the target APCER of each attack type; None: the EER
    folds: int | None = Field(None, ge=2)  # cross-validation folds by source; None: a dev split
    close_up: float | None = Field(None, gt=0, lt=1)  # the threshold for a face that fills the frame
    rows: dict[str, str] = Field({})  # selects samples by these values of manifest columns, where present


class LivenessRecipe(ClipRecipe):
    task: Literal["liveness"]
    start_from: Path | None = None  # the directory of a pre-training run or of a model
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    photometric: PhotometricSettings = PhotometricSettings()
    threshold: ThresholdSettings = ThresholdSettings()
    pool: FeatureCacheSettings | None = None  # for a frozen model: train on cached features, much faster
    families: dict[str, HeadSettings] = Field({})  # head settings for each of `architecture.families`

    @model_validator(mode="after")
    def _validate_families(self) -> Self:
        attack_types = set(self.architecture.families)
        if self.families.keys() != attack_types or not attack_types <= set(CLASS_CYCLE) - {"live"}:
            raise ValueError(
                "families and architecture.families must list the same subset of screen, print and paper_mask"
            )
        if self.families and not (self.pool and self.architecture.stem_depth == self.architecture.depth):
            raise ValueError("families need pool and a fully frozen network; otherwise use video_liveness")
        if self.input.views > 1 and not self.families:
            raise ValueError("more_views need families")
        prototype_head_count = sum(head.by_prototypes for head in self.families.values())
        if prototype_head_count > 1 or (prototype_head_count and not self.architecture.prototypes):
            raise ValueError(
                "only one of the families can be by_prototypes, and it needs architecture.prototypes"
            )
        return self


class LivenessTask(TrainingTask):
    """Trains `model` with cross-entropy (with `label_smoothing`) and the `photometric` consistency loss."""

    def __init__(
        self, model: G2V2former, *, label_smoothing: float, photometric: PhotometricSettings
    ) -> None:
        super().__init__()
        self.model, self.label_smoothing, self.photometric = model, label_smoothing, photometric

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the losses of `batch`.

        It holds `frames` (B, T, S, S, 3) or cached features, `landmarks` (B, T, 68, 3) and `label` (B,).
        """
        frames = batch["frames"] if "frames" in batch else to_encoded_frames(batch)
        prediction = self.model(frames, batch["landmarks"])
        logits, labels = prediction.logits.float(), batch["label"].long()
        cross_entropy = self.compute_cross_entropy(logits, labels)
        accuracy = (logits.mean(dim=1).argmax(dim=1) == labels).float().mean()
        losses = {"loss": cross_entropy, "accuracy": accuracy}
        if not self.photometric.weight:
            return losses
        consistency = compute_photometric_loss(
            gather_across_processes(prediction.photometric.float()),
            gather_across_processes(labels).bool(),
            temperature=self.photometric.temperature,
            logarithm=self.photometric.logarithm,
        )
        total = cross_entropy + self.photometric.weight * consistency
        return losses | {"loss": total, "cross_entropy": cross_entropy, "photometric": consistency}

    def compute_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the mean per-frame loss of `logits` (B, T, 2) against the clip `labels` (B,)."""
        frame_logits, frame_labels = logits.flatten(0, 1), labels.repeat_interleave(logits.shape[1])
        return functional.cross_entropy(frame_logits, frame_labels, label_smoothing=self.label_smoothing)

    def count_layers_above(self, name: str) -> int:
        return self.model.count_layers_above(name.removeprefix("model."))


def build_feature_cache(recipe: LivenessRecipe, cached: Sequence[CachedSample]) -> list:
    """Build the feature cache that `recipe.pool` specifies from `cached`.

    It holds frames if the recipe has `families` and clips otherwise, and is empty if `recipe.pool` is None.
    """
    if not recipe.pool:
        return []
    if recipe.families:
        frames = build_frame_cache(recipe, recipe.pool.draws, cached)
        needs_recorded = any(head.recorded_weight for head in recipe.families.values())
        return frames + encode_recorded_frames(recipe, cached) if needs_recorded else frames
    return build_clip_cache(recipe, recipe.pool, cached)


def fit_liveness(
    recipe: LivenessRecipe,
    cached: Sequence[CachedSample],
    work_directory: Path,
    feature_cache: list | None = None,
) -> G2V2former:
    """Train the model of `recipe` on `cached`, resuming from the checkpoint in `work_directory` if present.

    Folds may share one `feature_cache`: each uses only the entries made from its own samples.
    """
    model = create_model(recipe)
    if recipe.start_from:
        load_initial_weights(model, recipe.start_from / WEIGHTS_FILE)
    task = LivenessTask(model, label_smoothing=recipe.label_smoothing, photometric=recipe.photometric)
    feature_cache = feature_cache or build_feature_cache(recipe, cached)
    if recipe.families:
        training_samples = {crop.sample for crop in cached}
        frames = [frame for frame in feature_cache if frame.samples <= training_samples]
        fit_attack_type_heads(model.eval(), recipe.families, frames)
    elif recipe.pool:
        sampler = CachedClipSampler(feature_cache, cached, recipe.schedule)
        fit_head(model, sampler.clips, recipe.pool.penalty)
        fit_task(task, sampler, recipe.schedule.disable_workers(), work_directory)
    else:
        fit_task(task, RecipeClipSampler(recipe, cached), recipe.schedule, work_directory)
    return model


def load_initial_weights(model: G2V2former, weights_path: Path) -> None:
    """Load the tensors in `weights_path` that `model` has; an ablation omits some pre-trained ones."""
    try:
        state = load_file(weights_path)
    except (OSError, SafetensorError) as cause:
        raise RecipeError(
            f"Cannot read {weights_path}.", "Set start_from to the directory of a finished run."
        ) from cause
    remedy = "Give both runs the same architecture."
    if state.keys() & model.frozen_base_names:
        raise RecipeError(
            f"{weights_path} holds trained base tensors, which a frozen model would not save.", remedy
        )
    try:
        unexpected_keys = model.load_state_dict(state, strict=False).unexpected_keys
    except RuntimeError as cause:
        raise RecipeError(
            f"The tensors in {weights_path} have other shapes than this model's.", remedy
        ) from cause
    if len(unexpected_keys) == len(state):
        raise RecipeError(f"{weights_path} holds no tensor of a liveness model.", remedy)
