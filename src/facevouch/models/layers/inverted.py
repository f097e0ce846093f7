"""A trunk of inverted residual blocks, after MobileFaceNet (Chen et al., 2018).

It has no batch norm, so it trains on batches of a few images.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor, nn

Activation = Callable[[int], nn.Module]  # takes the number of channels


class Stage(NamedTuple):
    """A block that halves the resolution, then residual blocks."""

    width: int
    hidden: Sequence[int]  # the width inside each block


def build_inverted_trunk(
    width: int, stem_depth: int, stages: Sequence[Stage], outputs: int, activation: Activation
) -> nn.Sequential:
    """Build a network that maps (B, 3, S, S) to (B, `outputs`, s, s).

    The stem has `width` channels and `stem_depth` depthwise convolutions. It halves the resolution, as does
    each of `stages`, whose blocks use `activation`.
    """
    stem = nn.Sequential(nn.Conv2d(3, width, 3, stride=2, padding=1), nn.PReLU(width))
    for _ in range(stem_depth):
        stem.extend([nn.Conv2d(width, width, 3, padding=1, groups=width), nn.PReLU(width)])
    blocks: list = []
    for stage_width, (first_hidden, *later_hidden) in stages:
        blocks.append(_build_bottleneck(width, first_hidden, stage_width, 2, activation))
        width = stage_width
        blocks += [_Residual(_build_bottleneck(width, size, width, 1, activation)) for size in later_hidden]
    projection = nn.Sequential(nn.Conv2d(width, outputs, 1), nn.PReLU(outputs))
    return nn.Sequential(stem + blocks[0], *blocks[1:], projection)


class _Residual(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


def _build_bottleneck(
    inputs: int, hidden: int, outputs: int, stride: int, activation: Activation
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, hidden, 1),
        activation(hidden),
        nn.Conv2d(hidden, hidden, 3, stride, padding=1, groups=hidden),
        activation(hidden),
        nn.Conv2d(hidden, outputs, 1),
    )
