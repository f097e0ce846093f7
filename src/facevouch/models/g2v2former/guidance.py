"""Transferring the graph's temporal attention to the patches that contain its landmarks (Eq. 18)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def scatter_to_patches(factors: Sequence[Tensor], landmarks: Tensor, grid: int) -> list[Tensor]:
    """Sum each of `factors` (B, T, nodes + 1, ...) by patch, into (B, T, `grid`² + 1, ...).

    `landmarks` (B, T, nodes, 3) gives each node's position, with the crop spanning [-1, 1]. The hyper-node
    maps to the class token. A landmark outside the crop is ignored.
    """
    column, row = ((landmarks[..., :2] + 1) * (grid / 2)).floor().unbind(-1)
    inside = (column >= 0) & (column < grid) & (row >= 0) & (row < grid)
    token_index = functional.pad((1 + row * grid + column).masked_fill(~inside, -1), (1, 0))
    assignment = torch.arange(1 + grid**2, device=landmarks.device)[:, None] == token_index[:, :, None]  # P
    return [
        (assignment.to(x.dtype) @ x.flatten(3)).reshape(*assignment.shape[:3], *x.shape[3:]) for x in factors
    ]
