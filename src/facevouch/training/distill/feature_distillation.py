"""Feature distillation: each block of a student learns the feature map that the teacher's block gives.

A feature map carries far more information about an image than the output does, so fewer images are needed.
"""

import torch
from torch import Tensor, nn


def distil_features(
    trunk: nn.Sequential, images: Tensor, hints: list[Tensor], weights: Tensor, blockwise: bool
) -> tuple[Tensor, Tensor]:
    """Run `trunk`, and return its last map with the mean unexplained fraction of each hint's variance.

    Args:
        trunk: The student's blocks.
        images: (B, 3, S, S).
        hints: The teacher's map (B, C, S, S) for each block.
        weights: (B,), 1 for the images that the student sees as the teacher does, else 0.
        blockwise: Feed each block the teacher's map, so that all blocks learn independently.
    """
    features, errors = images, []
    for block, hint in zip(trunk, hints, strict=True):
        features = block(features)
        squared_errors = (features - hint).square().mean(dim=(1, 2, 3))
        errors.append((squared_errors * weights).mean() / hint[0].float().var())
        features = hint if blockwise else features
    return features, torch.stack(errors).mean()


def compute_map_shapes(trunk: nn.Sequential, size: int) -> list[list[int]]:
    """Return the (C, S, S) that each block of `trunk` gives for images of `size` pixels."""
    features = next(trunk.parameters()).new_zeros(1, 3, size, size)
    with torch.no_grad():
        return [list((features := block(features)).shape[1:]) for block in trunk]
