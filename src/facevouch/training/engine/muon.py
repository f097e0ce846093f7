"""Muon (Jordan et al., 2024) for convolutions and matrices, and AdamW for all other parameters.

PyTorch's own Muon supports neither convolutions nor the other parameters, and a run has one optimiser.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_MIN_CHANNELS = 16  # weights with fewer inputs or outputs, as in a stem or depthwise convolution, use AdamW
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ADAMW_RMS = 0.2  # Updates are scaled to AdamW's usual size, so that one learning rate serves both.


class Muon(torch.optim.AdamW):
    """Steps along the orthogonalised momentum, which trains a convolutional network in fewer steps."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(weight.shape[:2]) >= _MIN_CHANNELS:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._update_weights(weights, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _update_weights(self, weights: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        gradients = torch.stack([weight.grad for weight in weights]).flatten(2)  # type: ignore[misc]
        state = self.state[weights[0]]
        if not state:  # AdamW expects a step count in every state that it loads.
            state.update(momentum=torch.zeros_like(gradients), step=torch.zeros(()))
        momentum = state["momentum"].lerp_(gradients, 1 - _MOMENTUM)
        updates = orthogonalise_matrices(gradients.lerp_(momentum, _MOMENTUM))
        updates *= learning_rate * _ADAMW_RMS * max(updates.shape[1:]) ** 0.5
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(1 - learning_rate * weight_decay).sub_(update.view(weight.shape))
            weight.grad = None  # AdamW skips parameters without a gradient.


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Scale every singular value of `matrices` (B, M, N) to about 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise_matrices(matrices.mT).mT.contiguous()
    a, b, c = _NEWTON_SCHULZ
    estimate = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    estimate = estimate.bfloat16() if estimate.is_cuda else estimate
    for _ in range(5):
        gram = estimate @ estimate.mT
        estimate = torch.baddbmm(estimate, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), estimate, beta=a)
    return estimate.float()
