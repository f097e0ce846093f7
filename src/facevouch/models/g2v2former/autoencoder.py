"""Masked autoencoding of each stream separately, with the decoders of Table I."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from facevouch.errors import RecipeError
from facevouch.models.g2v2former.architecture import G2V2formerArchitecture
from facevouch.models.g2v2former.network import G2V2former
from facevouch.models.layers.attention import SpatialAttention
from facevouch.models.layers.block import Block
from facevouch.models.layers.embeddings import TimeEmbedding
from facevouch.models.layers.kronecker import KroneckerAttention
from facevouch.models.layers.projection import Projection


class Reconstruction(NamedTuple):
    predicted: Tensor  # (B, T, N, C), for every patch or landmark
    target: Tensor  # (B, T, N, C): normalised pixels, or encoded coordinates
    is_masked: Tensor  # True for the masked tokens


class Decoder(nn.Module):
    """Reconstructs each frame's `token_count` tokens, of `output_width`, from visible ones of `input_width`.

    Its blocks have `width`, and heads of `head_width`. `architecture` sets their number.
    """

    def __init__(
        self,
        architecture: G2V2formerArchitecture,
        *,
        input_width: int,
        width: int,
        head_width: int,
        token_count: int,
        output_width: int,
    ) -> None:
        super().__init__()
        heads = max(width // head_width, 1)
        self.embed = Projection(input_width, width)
        self.mask_token = nn.Parameter(0.02 * torch.randn(width))
        # Initialised at the scale of the tokens, because it alone distinguishes masked positions.
        self.position = nn.Parameter(0.2 * torch.randn(1 + token_count, width))
        self.time = TimeEmbedding(architecture.frames, width)
        self.blocks = nn.Sequential(
            *(
                Block(attention(width, heads, head_width))
                for _ in range(architecture.decoder_depth)
                for attention in (SpatialAttention, KroneckerAttention)
            )
        )
        self.norm = nn.LayerNorm(width, 1e-6)
        self.project = Projection(width, output_width)

    def forward(self, encoded: Tensor, visible: Tensor, target: Tensor) -> Reconstruction:
        """Reconstruct `target` (B, T, N, C) from `encoded` (B, T, K + 1, D).

        `encoded` holds the class token, then the tokens whose indices are in `visible` (B, T, K).
        """
        encoded = self.embed(encoded)
        token_indices = functional.pad(visible + 1, (1, 0))[..., None].expand_as(encoded)
        mask_tokens = self.mask_token.to(encoded.dtype).expand(*encoded.shape[:2], len(self.position), -1)
        tokens = self.blocks(self.time(mask_tokens.scatter(2, token_indices, encoded) + self.position))
        is_masked = visible.new_ones(target.shape[:3], dtype=torch.bool).scatter(2, visible, False)
        return Reconstruction(self.project(self.norm(tokens[:, :, 1:])), target, is_masked)


class MaskedAutoencoder(nn.Module):
    """Trains the streams of `model` in place and independently, without guidance or the head."""

    def __init__(self, model: G2V2former) -> None:
        super().__init__()
        architecture = model.architecture
        if architecture.temporal not in ("kronecker", "joint"):
            raise RecipeError(
                f"temporal={architecture.temporal} needs the full patch grid, so it cannot be pre-trained.",
                "Pre-train with temporal set to kronecker or joint.",
            )
        if architecture.embedding != "patches":
            raise RecipeError(
                f"embedding={architecture.embedding} reads the masked patches, so it cannot be pre-trained."
            )
        self.vision, self.graph = model.vision, model.graph
        self.vision_decoder = Decoder(
            architecture,
            input_width=architecture.width,
            width=architecture.decoder_width,
            head_width=architecture.width // architecture.heads,
            token_count=architecture.grid**2,
            output_width=3 * architecture.patch**2,
        )
        if self.graph:
            self.graph_decoder = Decoder(
                architecture,
                input_width=architecture.graph_width,
                width=architecture.graph_decoder_width,
                head_width=architecture.graph_width // architecture.graph_heads,
                token_count=len(self.graph.degree),
                output_width=self.graph.embed.in_features,
            )

    def forward(
        self, frames: Tensor, landmarks: Tensor, mask_ratio: float = 0.9
    ) -> dict[str, Reconstruction]:
        """Mask a random fraction `mask_ratio` of each frame's tokens and reconstruct them.

        Takes `frames` (B, T, S, S, 3) uint8 and `landmarks` (B, T, 68, 3). The result has the key "vision",
        and "graph" if the model has that stream.
        """
        target = self.vision.extract_patches(frames)
        visible = _sample_visible_indices(target, mask_ratio)
        encoded = self.vision(frames, visible=visible).tokens
        reconstructions = {"vision": self.vision_decoder(encoded, visible, target)}
        if self.graph:
            target = self.graph.encode_coordinates(landmarks)
            visible = _sample_visible_indices(target, mask_ratio)
            encoded = self.graph(landmarks, visible=visible).tokens
            reconstructions["graph"] = self.graph_decoder(encoded, visible, target)
        return reconstructions

    def to_frames(self, patches: Tensor) -> Tensor:
        """Convert normalised `patches` (B, T, N, C) to frames (B, T, S, S, 3) uint8."""
        grid, patch = self.vision.architecture.grid, self.vision.architecture.patch
        cells = patches.reshape(*patches.shape[:2], grid, grid, patch, patch, 3).transpose(3, 4)
        pixels = cells.flatten(4, 5).flatten(2, 3) * self.vision.pixel_std + self.vision.pixel_mean
        return pixels.round().clamp(0, 255).to(torch.uint8)


def _sample_visible_indices(target: Tensor, mask_ratio: float) -> Tensor:
    """Sample the indices (B, T, K) of the unmasked tokens of `target` (B, T, N, C)."""
    visible_count = max(round(target.shape[2] * (1 - mask_ratio)), 1)
    return torch.rand(target.shape[:3], device=target.device).argsort(dim=-1)[..., :visible_count]
