"""Correcting a crop's alignment. A mask hides three of the five points that a face is aligned by."""

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

_INSET = 12  # pixels of each border that it does not see: in training they would reveal the shift
_OUTPUT_SCALE = 0.1  # a typical misalignment, so that the last layer's outputs are about one


class AlignmentRefiner(nn.Module):
    """Predicts the transform that `apply_similarity` needs to align a crop."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs, stride in ((3, 16, 2), (16, 32, 2), (32, 48, 2), (48, 48, 1), (48, 64, 2)):
            convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU()])
        self.layers.extend([nn.Flatten(), nn.Linear(64 * 6 * 6, 64), nn.BatchNorm1d(64), nn.ReLU()])
        self.move = nn.Linear(64, 4, bias=False)
        nn.init.zeros_(self.move.weight)

    def forward(self, faces: Tensor) -> Tensor:
        """Map `faces` (B, 3, 112, 112) to similarity transforms (B, 4)."""
        return _OUTPUT_SCALE * self.move(self.layers(faces[..., _INSET:-_INSET, _INSET:-_INSET]))


def apply_similarity(images: Tensor, transforms: Tensor, mode: str = "bilinear") -> Tensor:
    """Resample `images` (B, C, S, S) by the similarity `transforms` (B, 4), with interpolation `mode`.

    As complex numbers in -1..1, the pixel at `z` is taken from `z * (1 + m0 + m1 i) + m2 + m3 i`.
    """
    side = images.shape[-1]
    axis = (torch.arange(side, device=images.device) * 2 + 1) / side - 1
    x, y = axis[None, None, :], axis[None, :, None]
    zoom, rotation, across, down = transforms.float()[..., None, None].unbind(dim=1)
    grid = torch.stack([x + zoom * x - rotation * y + across, y + zoom * y + rotation * x + down], dim=-1)
    return grid_sample(images, grid, mode, padding_mode="reflection", align_corners=False)
