"""Attention modules that divide each location among unmasked, masked and background regions.

Each maps features (B, C, H, W) to the features that the regions weight, and to the attention (B, 3, H, W):
`A_um`, `A_m` and `A_bg`, which sum to one.
"""

import torch
from torch import Tensor, nn

_REDUCTION = 16
_NEWTON_STEPS = 5


class MultiFocalAttention(nn.Module):
    """MFSA: `softmax(f(X))`, where `f` is pointwise convolutions with ONI, batch norm and ReLU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 8, 4)
        self.scorer = nn.Sequential(
            OrthogonalConvolution(channels, hidden),
            nn.BatchNorm2d(hidden),
            nn.ReLU(),
            OrthogonalConvolution(hidden, 3),
            nn.BatchNorm2d(3),
        )
        # The attention starts almost even, so that it does not disturb a pretrained backbone.
        nn.init.constant_(self.scorer[-1].weight, 0.1)  # type: ignore[arg-type]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map `features` (B, C, H, W) to the features to weight, and the attention (B, 3, H, W)."""
        return features, self.scorer(features).softmax(dim=1)


class BlockAttention(nn.Module):
    """CBAM: channel attention, then spatial attention by a sigmoid, or by a softmax over three maps.

    With the sigmoid, `A_m` is `1 - A_um` and nothing is background.
    """

    def __init__(self, channels: int, softmax: bool) -> None:
        super().__init__()
        hidden = max(channels // _REDUCTION, 4)
        self.channel = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))
        self.spatial = nn.Conv2d(2, 3 if softmax else 1, 7, padding=3)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map `features` (B, C, H, W) to the features to weight, and the attention (B, 3, H, W)."""
        gates = self.channel(features.mean(dim=(2, 3))) + self.channel(features.amax(dim=(2, 3)))
        refined = gates.sigmoid()[..., None, None] * features
        logits = self.spatial(torch.stack([refined.mean(dim=1), refined.amax(dim=1)], dim=1))
        if self.spatial.out_channels > 1:
            return refined, logits.softmax(dim=1)
        unmasked = logits.sigmoid()
        return refined, torch.cat([unmasked, 1 - unmasked, torch.zeros_like(unmasked)], dim=1)


class OrthogonalConvolution(nn.Conv2d):
    """A 1x1 convolution whose weight is orthogonalised on every pass. Export folds that into a constant."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Convolve `features` (B, C, H, W)."""
        with torch.autocast(features.device.type, enabled=False):  # The iteration drifts in bf16.
            weight = orthogonalise(self.weight.flatten(1))
        return nn.functional.conv2d(features, weight[..., None, None])


def orthogonalise(proxy: Tensor) -> Tensor:
    """ONI, Orthogonalisation by Newton's Iteration: return `proxy` (out, in) with near-orthonormal rows."""
    centred = proxy - proxy.mean(dim=1, keepdim=True)
    inverse_root = torch.eye(len(proxy), dtype=proxy.dtype, device=proxy.device)
    covariance = centred @ centred.T + 1e-5 * inverse_root
    norm = covariance.square().sum().sqrt()
    covariance = covariance / norm
    for _ in range(_NEWTON_STEPS):
        inverse_root = 1.5 * inverse_root - 0.5 * inverse_root @ inverse_root @ inverse_root @ covariance
    return inverse_root @ centred / norm.sqrt()
