"""The recognition network: a backbone, one attention module on its last map, and its heads."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from facevouch.models.mfsa.alignment_refinement import AlignmentRefiner, apply_similarity
from facevouch.models.mfsa.architecture import Architecture
from facevouch.models.mfsa.attention import BlockAttention, MultiFocalAttention
from facevouch.models.mfsa.compact import CompactResNet
from facevouch.models.mfsa.iresnet import IResNet
from facevouch.recognition.quality import DEFECTS

_ATTENTION: dict[str, Callable[[int], nn.Module]] = {
    "cbam": partial(BlockAttention, softmax=False),
    "channel_softmax": partial(BlockAttention, softmax=True),
    "mfsa": MultiFocalAttention,
}


class EmbedderOutput(NamedTuple):
    embedding: Tensor  # (B, D), not normalised
    unmasked: Tensor  # (B, C, 7, 7): `X_um`, from which the embedding is made
    attention: Tensor | None  # (B, 3, 7, 7): `A_um`, `A_m`, `A_bg`
    mask_logit: Tensor | None  # (B,), from `X_m`; above zero means masked
    quality: Tensor | None  # (B,): the expected cosine with a clear photo's embedding
    defect_logits: Tensor | None  # (B, len(DEFECTS))


class MaskBranch(nn.Sequential):
    """Maps features (B, C, H, W) to the logit (B,) that a mask is worn."""

    def __init__(self, channels: int) -> None:
        pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(channels)
        super().__init__(*pooled, nn.Linear(channels, 1), nn.Flatten(0))


class QualityBranch(nn.Module):
    """Estimates how much identity a crop carries, and which quality defect it has."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.places = nn.Sequential(nn.Conv2d(channels, 16, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten())
        width = 16 * 7 * 7 + channels + 1
        self.judge = nn.Sequential(
            nn.BatchNorm1d(width),
            nn.Linear(width, 96),
            nn.BatchNorm1d(96),
            nn.ReLU(),
            nn.Linear(96, 1 + len(DEFECTS)),
        )

    def forward(self, features: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Map `features` (B, C, 7, 7) and `embedding` (B, D) to quality scores (B,) and defect logits."""
        length = embedding.detach().square().sum(dim=1, keepdim=True).log()  # low for unfamiliar input
        outputs = self.judge(torch.cat([self.places(features), features.mean(dim=(2, 3)), length], dim=1))
        return outputs[:, 0].sigmoid(), outputs[:, 1:]


class FaceEmbedder(nn.Module):
    """Every variant in the paper, except for the adversarial branch, which exists only in training."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        compact = architecture.backbone == "compact"
        self.backbone = CompactResNet(architecture) if compact else IResNet(architecture)
        self.channels = architecture.embedding if compact else architecture.widths[-1]
        self.attend = _ATTENTION[architecture.attention](self.channels) if architecture.attention else None
        self.mask_branch = MaskBranch(self.channels) if architecture.cal else None
        self.straightener = AlignmentRefiner() if architecture.straighten else None
        self.evidence_branch = QualityBranch(self.channels) if architecture.evidence else None

    def forward(self, faces: Tensor) -> EmbedderOutput:
        """Embed aligned `faces` (B, 3, 112, 112), scaled as the card's `input` says."""
        if self.straightener:
            faces = apply_similarity(faces, self.straightener(faces), "bicubic")
        return self.apply_heads(self.backbone.trunk(faces))

    def apply_heads(self, features: Tensor) -> EmbedderOutput:
        """Apply the attention and every head to the trunk's `features` (B, C, 7, 7)."""
        unmasked, attention, mask_logit = features, None, None
        if self.attend:
            refined, attention = self.attend(features)
            unmasked_attention, masked_attention, _ = attention.to(refined.dtype).split(1, dim=1)
            unmasked = refined * unmasked_attention
            mask_logit = self.mask_branch(refined * masked_attention) if self.mask_branch else None
        embedding = self.backbone.head(unmasked)
        quality, defects = self.evidence_branch(features, embedding) if self.evidence_branch else (None, None)
        return EmbedderOutput(embedding, unmasked, attention, mask_logit, quality, defects)

    def compute_outputs(self, faces: Tensor) -> dict[str, Tensor]:
        """Return the named outputs of this variant for `faces` (B, 3, 112, 112), as a runner does."""
        result = self(faces)
        named = {
            "embedding": result.embedding,
            "masked": None if result.mask_logit is None else result.mask_logit.sigmoid(),
            "attention": result.attention,
            "evidence": result.quality,
            "flaws": None if result.defect_logits is None else result.defect_logits.softmax(dim=1),
        }
        return {name: output for name, output in named.items() if output is not None}
