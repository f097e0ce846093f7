"""The linear layer that every block uses."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Projection(nn.Linear):
    """A linear layer from `input_width` to `output_width`.

    It has a low-rank adapter of `rank` (0 for none), and layer scale if `gain`.
    """

    def __init__(self, input_width: int, output_width: int, *, rank: int = 0, gain: bool = False) -> None:
        super().__init__(input_width, output_width)
        self.gain = nn.Parameter(torch.ones(output_width)) if gain else None
        self.adapter_down = nn.Parameter(torch.randn(rank, input_width) / input_width**0.5) if rank else None
        self.adapter_up = nn.Parameter(torch.zeros(output_width, rank)) if rank else None

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (..., input_width) to (..., output_width)."""
        if not self.training:  # the merged parameters are constants, which an exported model folds
            return functional.linear(x, *self._compute_merged_parameters())
        y = super().forward(x)
        if self.adapter_down is not None and self.adapter_up is not None:
            # Not merged, so that no gradient of the full weight is computed.
            y = y + functional.linear(functional.linear(x, self.adapter_down), self.adapter_up)
        return y if self.gain is None else y * self.gain

    def merge_parameters(self, dtype: torch.dtype) -> None:
        """Merge the adapter and gain into frozen parameters of `dtype`, for inference."""
        self.weight, self.bias = (
            nn.Parameter(x.to(dtype), requires_grad=False) for x in self._compute_merged_parameters()
        )
        self.gain = self.adapter_down = self.adapter_up = None

    def _compute_merged_parameters(self) -> tuple[Tensor, Tensor]:
        weight: Tensor = self.weight
        if self.adapter_down is not None and self.adapter_up is not None:
            weight = weight + self.adapter_up @ self.adapter_down
        if self.gain is None:
            return weight, self.bias
        return self.gain[:, None] * weight, self.gain * self.bias
