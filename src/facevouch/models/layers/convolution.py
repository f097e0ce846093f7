"""Table IX's convolutions, which replace temporal attention."""

from math import isqrt

import torch
from torch import Tensor, nn

from facevouch.models.layers.projection import Projection


class VideoConvolution(nn.Module):
    """A 3x3x3 convolution over the patch grid, from `width` to `channels` and back.

    If `factorised`, it is a 3x3 spatial convolution followed by a temporal one of length 3.
    """

    def __init__(self, width: int, channels: int, *, factorised: bool) -> None:
        super().__init__()
        if factorised:
            layers = [
                nn.Conv3d(width, channels, (1, 3, 3), padding=(0, 1, 1)),
                nn.GELU(),
                nn.Conv3d(channels, channels, (3, 1, 1), padding=(1, 0, 0)),
            ]
        else:
            layers = [nn.Conv3d(width, channels, 3, padding=1)]
        self.convolve = nn.Sequential(*layers, nn.GELU())
        self.out = Projection(channels, width)

    def forward(
        self, tokens: Tensor, context: Tensor | None, class_only: bool, maps: list[Tensor] | None
    ) -> Tensor:
        """Map `tokens` by `class_only` as `Attention.forward` does, ignoring `context` and `maps`.

        The class token has no grid position, so it receives the mean of its frame's patches.
        """
        side = isqrt(tokens.shape[2] - 1)
        grid = tokens[:, :, 1:].reshape(*tokens.shape[:2], side, side, -1).permute(0, 4, 1, 2, 3)
        patches = self.convolve(grid).flatten(3).permute(0, 2, 3, 1)
        mean = patches.mean(dim=2, keepdim=True)
        return self.out(mean if class_only else torch.cat([mean, patches], dim=2))
