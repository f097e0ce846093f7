"""Distillation losses that keep the people of one population apart.

Where a face is occluded, the embedding with the highest expected cosine lies towards the mean of its
population, and so matches that population's other people. These losses counter that.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

_QUEUE_SIZE = 4096
_SCALE, _MARGIN = 20, 0.25
_MATED_COSINE = 0.5  # two targets this close are taken as one person's


class ContrastiveLoss(nn.Module):
    """Holds the last `_QUEUE_SIZE` targets, of `size` values each, as negatives."""

    queue: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("queue", torch.zeros(_QUEUE_SIZE, size))

    def forward(self, embeddings: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of the unit `embeddings` (B, D), and enqueue their unit `targets` (B, D).

        It is divided by the logits' scale, so its gradient is at most that of a cosine loss.
        """
        queue = torch.cat([targets, self.queue])[:_QUEUE_SIZE]
        self.queue.copy_(queue)
        is_mated = targets @ queue.T > _MATED_COSINE
        negatives = (_SCALE * embeddings @ queue.T).masked_fill(is_mated, -_SCALE).logsumexp(dim=1)
        positives = _SCALE * ((embeddings * targets).sum(dim=1) - _MARGIN)
        return softplus(negatives - positives).mean() / _SCALE


def compute_source_relation_loss(embeddings: Tensor, targets: Tensor, sources: Tensor) -> Tensor:
    """Return the squared error of the cosines between different people of one source.

    It is averaged for each face first, since a small source has almost none of a batch's pairs.

    Args:
        embeddings: (B, D), unit length.
        targets: (B, D), the teacher's; zero for an image with no face.
        sources: (B,).
    """
    expected = targets @ targets.T
    is_counted = (sources[:, None] == sources) & (expected < _MATED_COSINE) & (expected != 0)
    errors = (embeddings @ embeddings.T - expected).square() * is_counted
    return (errors.sum(dim=1) / is_counted.sum(dim=1).clamp_min(1)).mean()
