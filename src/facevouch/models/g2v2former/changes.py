"""The motion model's embedding, which is not in the paper: each aligned frame and its temporal difference.

The magnitude of a patch's change is not linear in its pixels, and a randomly initialised transformer learns
it too slowly for CPU training. A few convolutions learn it in a minute.
"""

import torch
from torch import Tensor, nn

CHANGES_PATCH = 16
_WIDTHS = (16, 32, 48)
_CONTRAST = 40  # grey levels
_DIFFERENCE_GAIN = 3


class ChangeEmbedding(nn.Module):
    """A convolutional patch embedding of the given `width`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        first, second, third = _WIDTHS
        self.layers = nn.Sequential(
            nn.Conv2d(4, first, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(first, second, 3, 2, 1),
            nn.BatchNorm2d(second),
            nn.ReLU(),
            nn.Conv2d(second, third, 3, 2, 1),
            nn.BatchNorm2d(third),
            nn.ReLU(),
            nn.Conv2d(third, width, 3, 2, 1),
            nn.BatchNorm2d(width),
        )

    def forward(self, frames: Tensor) -> Tensor:
        """Map aligned `frames` (B, T, S, S, 3) uint8 to patch tokens (B, T, (S / 16)², D)."""
        bandpass = (frames[..., :2].float() - 128) / _CONTRAST
        difference = _DIFFERENCE_GAIN * (bandpass - bandpass.mean(dim=1, keepdim=True))
        images = torch.cat([bandpass, difference], dim=-1).flatten(0, 1).permute(0, 3, 1, 2)
        tokens = self.layers(images).flatten(2).transpose(1, 2)
        return tokens.reshape(frames.shape[0], frames.shape[1], *tokens.shape[1:])
