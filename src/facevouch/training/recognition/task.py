"""The recogniser's losses: identity from `X_um`, and mask use from `X_m`."""

from typing import Any, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import (
    avg_pool2d,
    binary_cross_entropy_with_logits,
    cross_entropy,
    mse_loss,
    normalize,
)

from facevouch.base_config import BaseConfig
from facevouch.card import FaceSpec
from facevouch.models.mfsa.embedder import EmbedderOutput, FaceEmbedder, MaskBranch
from facevouch.reasons import Reason
from facevouch.recognition.quality import DEFECTS
from facevouch.training.distill.feature_distillation import distil_features
from facevouch.training.distill.teacher import FaceTeacher
from facevouch.training.engine.hardware import gather_across_processes
from facevouch.training.engine.task import TrainingTask
from facevouch.training.recognition.arcface import ArcFace
from facevouch.training.recognition.augmentation import FaceAugmentation, misalign, simulate_camera
from facevouch.training.recognition.distortion import distort_colours, distort_geometry
from facevouch.training.recognition.morphs import build_pixel_grid, morph_faces
from facevouch.training.recognition.separation import ContrastiveLoss, compute_source_relation_loss

_FACE_RADIUS = 0.4  # how far from its landmarks a face extends, where the crop spans -1..1
# The face finder's alignment error on a clear face, and on a masked or degraded one.
_CLEAR_JITTER, _OCCLUDED_JITTER = 0.025, 0.09


class Losses(BaseConfig):
    """Weights beside the identity loss's 1. The paper has none from `regions` on."""

    scale: float = Field(64, gt=0)  # ArcFace's s
    margin: float = Field(0.5, ge=0, lt=1.5)  # ArcFace's m
    mask: NonNegativeFloat = 1  # CAL's mask-usage branch, if the architecture has it
    adversarial: NonNegativeFloat = 0  # a second mask-usage branch, on `X_um` through gradient reversal
    regions: NonNegativeFloat = 0  # supervises the attention with the regions of the mask and the face
    evidence: NonNegativeFloat = 1  # the quality score, if the architecture estimates it
    flaws: NonNegativeFloat = 0.02  # and the quality defect
    relations: NonNegativeFloat = 0  # with a teacher: the cosines between the faces of a batch
    source_relations: NonNegativeFloat = 0  # likewise, between different people of one source
    contrastive: NonNegativeFloat = 0  # with a teacher: separation from its embeddings of other people
    hints: NonNegativeFloat = 0  # with a teacher of the same stages: its feature maps, on bare faces
    blockwise: bool = False  # with hints: each block, and the head, starts from the teacher's map


class MorphSettings(BaseConfig):
    """How many faces are made from each sample, and the probability that one is a morph."""

    views: int = Field(1, ge=1)
    probability: float = Field(0, ge=0, le=1)


class Views(NamedTuple):
    """The N faces that are made from one batch."""

    bare: Tensor  # (N, 3, S, S) in 0..1: the teacher's input
    layers: Tensor  # (N, 4, S, S): the occluded and distorted face, and its overlay's opacity
    landmarks: Tensor  # (N, 68, 2) in -1..1
    masked: Tensor  # (N,) bool
    defects: Tensor  # (N,) int
    sources: Tensor  # (N,) int
    is_unchanged: Tensor  # (N,) bool: whether `layers` shows `bare`


class EmbeddingTask(TrainingTask):
    """Learns identity from a teacher's embeddings of the bare face or, with no teacher, by ArcFace."""

    def __init__(
        self,
        model: FaceEmbedder,
        *,
        person_count: int,
        teacher: FaceTeacher | None,
        losses: Losses,
        augmentation: FaceAugmentation,
        morphs: MorphSettings,
    ) -> None:
        super().__init__()
        self.model, self.teacher = model, teacher
        self.weights, self.augmentation, self.morphs = losses, augmentation, morphs
        self._distil_features = distil_features
        if teacher is None:
            self.arcface = ArcFace(model.architecture.embedding, person_count, losses.scale, losses.margin)
        if losses.contrastive:
            self.contrastive = ContrastiveLoss(model.architecture.embedding)
        if losses.adversarial:
            self.adversary = MaskBranch(model.channels)
        self.to(memory_format=torch.channels_last)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile only the networks. The augmentation uses complex numbers, which the compiler does not."""
        self.model.backbone.trunk.compile(*args, **kwargs)
        self._distil_features = torch.compile(distil_features, *args, **kwargs)
        if self.teacher and self.teacher.module:
            self.teacher.module.compile(*args, **kwargs)

    def count_layers_above(self, name: str) -> int:
        """Return 1 if the parameter `name` is in the backbone: the other parts learn at the full rate."""
        return int(name.startswith("model.backbone."))

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the named losses of a `batch` from `FaceSampler`."""
        full_precision = torch.autocast(batch["crop"].device.type, enabled=False)
        with full_precision:
            views = self.build_views(batch)
            jitter = torch.where(views.masked, self.augmentation.masked_jitter, self.augmentation.jitter)
            layers, landmarks, _ = misalign(views.layers, views.landmarks, jitter)
            faces, opacity = self.to_input(layers[:, :3]), layers[:, 3:]
        shows_face = views.defects != DEFECTS.index(Reason.NO_FACE)

        if self.teacher is None:
            output = self.model.apply_heads(self.model.backbone.trunk(faces))
            losses = {"identity": self.arcface(output.embedding, batch["identity"])}
        else:
            target, hints = self.teacher(views.bare * 255)
            output, losses = self._distil(faces, target * shows_face[:, None], hints, views)
        if output.mask_logit is not None:
            losses["mask"] = binary_cross_entropy_with_logits(output.mask_logit, views.masked.float())
        if output.defect_logits is not None:
            losses["flaws"] = cross_entropy(output.defect_logits, views.defects)
        if self.weights.adversarial:
            logits = self.adversary(reverse_gradient(output.unmasked))
            losses["adversarial"] = binary_cross_entropy_with_logits(logits, views.masked.float())
        if self.weights.regions and output.attention is not None:
            losses["regions"] = _compute_region_loss(output.attention, opacity, landmarks)
        if self.model.straightener:
            jitter = torch.where(views.masked | (views.defects > 0), _OCCLUDED_JITTER, _CLEAR_JITTER)
            with full_precision:
                misaligned, _, inverse = misalign(views.layers[:, :3], views.landmarks, jitter)
                misaligned = self.to_input(misaligned)
            errors = self.model.straightener(misaligned) - inverse * shows_face[:, None]
            losses["straighten"] = errors.abs().mean()
        weights = self.weights.model_dump() | {"identity": 1, "straighten": 1}
        return losses | {"loss": torch.stack([weights[name] * loss for name, loss in losses.items()]).sum()}

    def _distil(
        self, faces: Tensor, target: Tensor, hints: list[Tensor], views: Views
    ) -> tuple[EmbedderOutput, dict[str, Tensor]]:
        trunk, losses = self.model.backbone.trunk, {}
        if hints:
            features, losses["hints"] = self._distil_features(
                trunk[:-1], faces, hints, views.is_unchanged, self.weights.blockwise
            )
            features = trunk[-1](features)
        else:
            features = trunk(faces)
        output = self.model.apply_heads(features)
        embedding = normalize(output.embedding.float())
        cosines = (embedding * target).sum(dim=1)
        losses["identity"] = 1 - cosines.mean()
        if output.quality is not None:
            losses["evidence"] = mse_loss(output.quality.float(), cosines.detach())
        embedding, target = gather_across_processes(embedding), gather_across_processes(target)
        losses["relations"] = mse_loss(embedding @ embedding.T, target @ target.T)
        if self.weights.source_relations:
            sources = gather_across_processes(views.sources.float())
            losses["source_relations"] = compute_source_relation_loss(embedding, target, sources)
        if self.weights.contrastive:
            losses["contrastive"] = self.contrastive(embedding, target)
        return output, losses

    def build_views(self, batch: dict[str, Tensor]) -> Views:
        """Morph, occlude and distort the faces of a `batch` from `FaceSampler`."""
        size, view_count = len(batch["crop"]), self.morphs.views
        layers = torch.cat([batch["crop"], batch["overlay"]], dim=-1).permute(0, 3, 1, 2).contiguous() / 255
        landmarks = (2 * batch["landmarks"] + 1) / layers.shape[-1] - 1
        # A finished image cannot be morphed, so it serves only as its sample's first view.
        is_altered = batch["altered"].repeat(view_count)
        is_altered[size:] = False
        if self.teacher:
            probabilities = self.morphs.probability * ~is_altered
            layers, landmarks = morph_faces(layers, landmarks, batch["source"], view_count, probabilities)
        bare, overlay, opacity = layers.split([3, 3, 1], dim=1)
        layers = torch.cat([bare.lerp(overlay, opacity), opacity], dim=1)
        images = batch["image"].permute(0, 3, 1, 2) / 255
        layers[:size, :3] = torch.where(batch["altered"][:, None, None, None], images, layers[:size, :3])
        is_unchanged = ~is_altered & (opacity.amax(dim=(1, 2, 3)) == 0)

        if len(rows := _sample_rows(layers, self.augmentation.geometric_distortion)):
            layers[rows] = distort_geometry(layers[rows])
            is_unchanged.index_fill_(0, rows, False)
        if len(rows := _sample_rows(layers, self.augmentation.colour_distortion)):
            layers[rows, :3] = distort_colours(layers[rows, :3])
            is_unchanged.index_fill_(0, rows, False)
        defects = batch["defect"].repeat(view_count) * is_altered
        masked, sources = batch["masked"].repeat(view_count), batch["source"].repeat(view_count)
        return Views(bare, layers, landmarks, masked, defects, sources, is_unchanged)

    def to_input(self, faces: Tensor) -> Tensor:
        """Return RGB `faces` (N, 3, S, S) in 0..1 through a random camera, scaled as the model takes them."""
        if self.augmentation.camera:
            faces = simulate_camera(faces, self.augmentation.camera)
        spec = FaceSpec()
        return ((faces * 255 - spec.mean) / spec.std).contiguous(memory_format=torch.channels_last)


def reverse_gradient(features: Tensor) -> Tensor:
    """Return the values of `features`, with their gradient negated."""
    return 2 * features.detach() - features


def _sample_rows(batch: Tensor, probability: float) -> Tensor:
    """Return distinct row indices. Their number is sampled on the CPU, which avoids waiting for the GPU."""
    count = int(len(batch) * probability + torch.rand(()).item())
    return torch.rand(len(batch), device=batch.device).argsort()[:count]


def _compute_region_loss(attention: Tensor, opacity: Tensor, landmarks: Tensor) -> Tensor:
    """Return the cross-entropy of `attention` (N, 3, H, H) with each cell's face, mask and background."""
    side = attention.shape[-1]
    cells = build_pixel_grid(side, attention.device).flatten(0, 1).expand(len(attention), -1, -1)
    face = (torch.cdist(cells, landmarks).amin(dim=-1) < _FACE_RADIUS).view(-1, 1, side, side)
    mask = avg_pool2d(opacity, opacity.shape[-1] // side)
    regions = torch.cat([(1 - mask) * face, mask, (1 - mask) * ~face], dim=1)
    return -(regions * (attention + 1e-6).log()).sum(dim=1).mean()
