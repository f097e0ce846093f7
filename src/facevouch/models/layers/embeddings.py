"""Learned time embeddings and pairwise attention biases."""

import torch
from torch import Tensor, nn


class TimeEmbedding(nn.Module):
    """One vector of `width` for each of `frames` (Eq. 1-2), linearly interpolated for other clip lengths."""

    def __init__(self, frames: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(frames, width))

    def forward(self, tokens: Tensor) -> Tensor:
        """Add the embedding to `tokens` (B, T, N, D)."""
        # Only tensor operations, so that one exported graph supports every clip length.
        frame_index = torch.arange(tokens.shape[1], device=tokens.device)
        row_index = torch.arange(len(self.table), device=tokens.device)
        position = frame_index * (len(self.table) - 1) / frame_index[-1:].clamp(min=1)
        weights = (1 - (position[:, None] - row_index).abs()).clamp(min=0)
        return tokens + (weights.to(self.table.dtype) @ self.table)[:, None]


def gather_pair_bias(table: Tensor, index: Tensor, token_indices: Tensor | None) -> Tensor:
    """Look up each token pair's bias in `table` (H, E) by `index` (N, N).

    Returns (1, H, N, N), or (B·T, H, K, K) if `token_indices` (B, T, K) selects a subset.
    """
    if token_indices is None:
        return table[:, index][None]
    token_indices = token_indices.flatten(0, 1)
    return table[:, index[token_indices[:, :, None], token_indices[:, None]]].transpose(0, 1)
