"""ArcFace (Deng et al., 2019): cross-entropy over angles, with a margin added to the true class's."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize


class ArcFace(nn.Module):
    def __init__(self, embedding: int, classes: int, scale: float, margin: float) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.randn(classes, embedding) * 0.01)
        self.scale, self.margin = scale, margin

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss of `embeddings` (B, D) whose classes are `labels` (B,)."""
        with torch.autocast(embeddings.device.type, enabled=False):  # bf16 would round the angles coarsely.
            cosines = normalize(embeddings.float()) @ normalize(self.centres).T
        target_cosines = cosines.gather(1, labels[:, None])
        angle = target_cosines.clamp(-1 + 1e-6, 1 - 1e-6).acos() + self.margin
        # Past pi the cosine rises again, and would reward a worse angle.
        with_margin = torch.where(
            angle < math.pi, angle.cos(), target_cosines - self.margin * math.sin(self.margin)
        )
        return cross_entropy(self.scale * cosines.scatter(1, labels[:, None], with_margin), labels)
