"""The vision stream: spatial blocks over each frame's patches, and temporal blocks across frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from facevouch.errors import ModelError
from facevouch.models.g2v2former.architecture import G2V2formerArchitecture
from facevouch.models.g2v2former.bases import BASES, load_base_state
from facevouch.models.g2v2former.changes import ChangeEmbedding
from facevouch.models.layers.attention import Attention, JointAttention, PipelineAttention, SpatialAttention
from facevouch.models.layers.block import Block
from facevouch.models.layers.convolution import VideoConvolution
from facevouch.models.layers.embeddings import TimeEmbedding, gather_pair_bias
from facevouch.models.layers.kronecker import KroneckerAttention
from facevouch.models.layers.projection import Projection
from facevouch.models.layers.subset import select_visible_tokens
from facevouch.runtime.pretrained_assets import fetch_base_weights

_ATTENTION_CLASSES = {"kronecker": KroneckerAttention, "joint": JointAttention, "pipeline": PipelineAttention}


class Stem(NamedTuple):
    tokens: Tensor  # (B, T, N, D) after `stem_depth` spatial blocks
    intermediates: list[Tensor]  # of those blocks, as in `VisionOutput`
    token_indices: Tensor | None = None  # (B, T, N), if some tokens were masked


class VisionOutput(NamedTuple):
    tokens: Tensor  # (B, T, N, D) after the final norm; N is 1 with `class_only`
    photometric: Tensor  # (B, T, D): the class token leaving the last spatial block
    intermediates: list[Tensor]  # (B, T, 2 D) per layer in `taps`: normalised class token and mean patch


class VisionStream(nn.Module):
    """The frame encoder that `architecture` describes, initialised from its base if `load_base`."""

    pixel_mean: Tensor
    pixel_std: Tensor
    offsets: Tensor

    def __init__(self, architecture: G2V2formerArchitecture, *, load_base: bool = True) -> None:
        super().__init__()
        self.architecture = architecture
        base = BASES[architecture.base]
        width, grid, layers = architecture.width, architecture.grid, range(architecture.depth)
        self.register_buffer("pixel_mean", 255 * torch.tensor(base.mean), persistent=False)
        self.register_buffer("pixel_std", 255 * torch.tensor(base.std), persistent=False)
        self.register_buffer("offsets", _build_offset_index(grid), persistent=False)

        self.embed: Projection | ChangeEmbedding = Projection(3 * architecture.patch**2, width)
        if architecture.embedding == "changes":
            self.embed = ChangeEmbedding(width)
        self.class_token = nn.Parameter(0.02 * torch.randn(width))
        self.position = nn.Parameter(0.02 * torch.randn(1 + grid**2, width))
        self.spatial = nn.ModuleList(_create_spatial_block(architecture, layer) for layer in layers)
        self.norm = nn.LayerNorm(width, base.epsilon)
        self.base_names = [name for name, _ in self.named_parameters() if "adapter" not in name]
        for name in self.base_names:
            self.get_parameter(name).requires_grad_(not architecture.frozen)

        biased_layers = layers[architecture.adapted_from :] if architecture.relative_bias else ()
        self.relative_bias = nn.ParameterDict(
            {str(layer): torch.zeros(architecture.heads, (2 * grid - 1) ** 2 + 3) for layer in biased_layers}
        )
        paired_layers = architecture.paired_layers
        self.time = TimeEmbedding(architecture.frames, width) if paired_layers else None
        self.temporal = nn.ModuleDict(
            {str(layer): _create_temporal_block(architecture, layer) for layer in paired_layers}
        )
        if load_base and base.weights:
            self.load_base(fetch_base_weights(base.weights))

    def load_base(self, path: Path) -> None:
        """Initialise the embeddings and spatial blocks from the ViT or DINOv2 safetensors file `path`."""
        state = load_base_state(path, self.architecture.grid)
        for name in self.base_names:
            if name not in state or state[name].shape != self.get_parameter(name).shape:
                raise ModelError(
                    f"The architecture does not match its base {self.architecture.base} at {name}.",
                    "Keep the base's patch and width and at most its depth, or set base to null.",
                )
        self.load_state_dict({name: state[name] for name in self.base_names}, strict=False)

    def extract_patches(self, frames: Tensor) -> Tensor:
        """Split `frames` (B, T, S, S, 3) uint8 into normalised row-major patches (B, T, N - 1, P·P·3)."""
        grid, patch = self.architecture.grid, self.architecture.patch
        cells = frames.reshape(-1, grid, patch, grid, patch * 3).transpose(2, 3)
        pixels = cells.reshape(frames.shape[0], frames.shape[1], grid * grid, patch * patch * 3)
        return (pixels - self.pixel_mean.repeat(patch * patch)) / self.pixel_std.repeat(patch * patch)

    def forward(self, frames: Tensor, visible: Tensor | None = None) -> VisionOutput:
        """Encode `frames` without guidance. `frames` and `visible` are as in `forward_stem`."""
        return self.forward_from_stem(self.forward_stem(frames, visible))

    def forward_stem(
        self, frames: Tensor, visible: Tensor | None = None, maps: list[Tensor] | None = None
    ) -> Stem:
        """Run the embedding and the first `architecture.stem_depth` spatial blocks.

        Args:
            frames: (B, T, S, S, 3) uint8.
            visible: The indices (B, T, K) of the patches to keep, or None for all.
            maps: A list that receives each block's attention weights.
        """
        tokens, token_indices = select_visible_tokens(self._embed_frames(frames), visible)
        intermediates = []
        for layer in range(self.architecture.stem_depth):
            tokens = self.spatial[layer](tokens, maps=maps)
            intermediates += self._pool_intermediate(layer, tokens)
        return Stem(tokens, intermediates, token_indices)

    def forward_from_stem(
        self,
        stem: Stem,
        guides: Sequence[Tensor] = (),
        *,
        class_only: bool = False,
        spatial_maps: list[Tensor] | None = None,
        temporal_maps: list[Tensor] | None = None,
    ) -> VisionOutput:
        """Run the remaining blocks on `stem`.

        `guides` holds one tensor per temporal block, or is empty. With `class_only`, only class tokens are
        returned. Attention weights are appended to `spatial_maps` and `temporal_maps`, if given.
        """
        architecture, tokens, intermediates = self.architecture, stem.tokens, list(stem.intermediates)
        guide_by_layer = dict(zip(architecture.paired_layers, guides, strict=False))
        # The time embedding (Eq. 1) is added at the input only if layer 0 is temporal. Otherwise it is
        # added later, so that the stem has no trainable parameter.
        first_paired = min(architecture.paired_layers, default=None)
        if self.time and first_paired == 0:
            tokens = self.time(tokens)
        for layer in range(architecture.depth):
            is_last = class_only and layer == architecture.depth - 1
            if layer >= architecture.stem_depth:
                tokens = self._run_spatial_block(layer, tokens, stem.token_indices, is_last, spatial_maps)
                intermediates += self._pool_intermediate(layer, tokens)
            photometric = tokens[:, :, 0]
            if self.time and layer == first_paired and layer > 0:
                tokens = self.time(tokens)
            if layer in architecture.paired_layers:
                tokens = self.temporal[str(layer)](tokens, guide_by_layer.get(layer), is_last, temporal_maps)
        return VisionOutput(self.norm(tokens[:, :, :1] if class_only else tokens), photometric, intermediates)

    def _run_spatial_block(
        self,
        layer: int,
        tokens: Tensor,
        token_indices: Tensor | None,
        is_last: bool,
        maps: list[Tensor] | None,
    ) -> Tensor:
        bias = None
        if str(layer) in self.relative_bias:
            bias = gather_pair_bias(self.relative_bias[str(layer)], self.offsets, token_indices)
        needs_patches = layer in self.architecture.paired_layers or layer in self.architecture.taps
        return self.spatial[layer](tokens, bias, is_last and not needs_patches, maps)

    def _embed_frames(self, frames: Tensor) -> Tensor:
        if isinstance(self.embed, ChangeEmbedding):
            patches = self.embed(frames)
            # This class token is not pretrained, so it starts from the mean patch.
            class_token = self.class_token + patches.mean(dim=2, keepdim=True)
        else:
            patches = self.embed(self.extract_patches(frames))
            class_token = self.class_token.expand(patches.shape[0], patches.shape[1], 1, -1)
        return torch.cat([class_token, patches], dim=2) + self.position

    def _pool_intermediate(self, layer: int, tokens: Tensor) -> list[Tensor]:
        if layer not in self.architecture.taps:
            return []
        normed = functional.layer_norm(tokens, (self.architecture.width,), eps=self.norm.eps)
        return [torch.cat([normed[:, :, 0], normed[:, :, 1:].mean(dim=2)], dim=-1)]


def _build_offset_index(grid: int) -> Tensor:
    """Return (N, N) table indices: one per offset between patches, then three for class token pairs."""
    cells = torch.cartesian_prod(torch.arange(grid), torch.arange(grid))
    rows, columns = (cells[:, None] - cells + grid - 1).unbind(-1)
    offset_count = (2 * grid - 1) ** 2
    index = functional.pad(rows * (2 * grid - 1) + columns, (1, 0, 1, 0), value=offset_count)
    index[1:, 0], index[0, 0] = offset_count + 1, offset_count + 2
    return index


def _create_spatial_block(architecture: G2V2formerArchitecture, layer: int) -> Block:
    base, width, heads = BASES[architecture.base], architecture.width, architecture.heads
    rank = architecture.adapter_rank if layer >= architecture.adapted_from else 0
    return Block(
        SpatialAttention(width, heads, width // heads, rank=rank, gain=base.gain),
        rank=rank,
        gain=base.gain,
        epsilon=base.epsilon,
        dropout=architecture.dropout,
        drop_path=architecture.get_drop_path_rate(layer),
    )


def _create_temporal_block(architecture: G2V2formerArchitecture, layer: int) -> Block:
    width, temporal_type = architecture.width, architecture.temporal
    heads, head_width = architecture.temporal_heads or architecture.heads, width // architecture.heads
    mixer: Attention | VideoConvolution
    if temporal_type in _ATTENTION_CLASSES:
        mixer = _ATTENTION_CLASSES[temporal_type](width, heads, head_width)
    else:
        mixer = VideoConvolution(width, heads * head_width, factorised=temporal_type == "conv2plus1d")
    block = Block(
        mixer,
        mlp_ratio=architecture.temporal_mlp_ratio,
        dropout=architecture.dropout,
        drop_path=architecture.get_drop_path_rate(layer),
    )
    block.initialise_as_identity()
    return block
