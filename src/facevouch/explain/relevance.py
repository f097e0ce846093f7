"""Relevance of patches and landmarks to a verdict (G²V²former, Eq. 19-22).

In Eq. 21 the attention map stands for the layer's propagated relevance, as in the method's authors' later
work (Chefer, Gur and Wolf, ICCV 2021), so that no layer needs a propagation rule of its own.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from facevouch.liveness.clips import Clip
from facevouch.models.g2v2former import G2V2former


@dataclass(frozen=True, slots=True)
class StreamRelevance:
    """Non-negative values. L is the number of a frame's patches, in row-major order, or of its landmarks."""

    spatial: np.ndarray  # (T, L)
    temporal: np.ndarray | None  # (T, T, L): [t, u] is the relevance of frame u's tokens to frame t

    @property
    def total(self) -> np.ndarray:
        """(T, L): the relevance of each patch or landmark, summed over all output frames."""
        return self.spatial if self.temporal is None else self.spatial + self.temporal.sum(axis=0)


@dataclass(frozen=True, slots=True)
class Relevance:
    vision: StreamRelevance
    graph: StreamRelevance | None  # None: the model has no graph attention


def compute_relevance(model: G2V2former, clip: Clip, *, live: bool, head: int = 0) -> Relevance:
    """Compute the relevance of `clip`'s tokens to one `head` of `model`: for `live`, or else for attack."""
    with torch.enable_grad():
        prediction = model(torch.tensor(clip.frames[None]), torch.tensor(clip.landmarks[None]), True)
        logit = prediction.logits[..., 2 * head : 2 * head + 2].diff().sum()
        maps = [weights for kind in prediction.attention for weights in kind]
        gradients = iter(torch.autograd.grad(logit if live else -logit, maps))
    vision_spatial, vision_temporal, graph_spatial, graph_temporal = (
        [(next(gradients) * weights.detach()).clamp(min=0).mean(dim=1) for weights in kind]  # Eq. 21
        for kind in prediction.attention
    )
    return Relevance(
        _compute_stream_relevance(vision_spatial, vision_temporal),
        _compute_stream_relevance(graph_spatial, graph_temporal) if graph_spatial else None,
    )


def _compute_stream_relevance(spatial: list[Tensor], temporal: list[Tensor]) -> StreamRelevance:
    """Roll out spatial blocks (T, N, N) and temporal blocks (1, T·N, T·N) from each frame's first token."""
    frame_count, token_count, _ = spatial[0].shape
    first_token = torch.eye(token_count)[0]
    spatial_rows = first_token.expand(frame_count, 1, token_count)
    spatial_relevance = _roll_out_attention(spatial_rows, spatial)[:, 0, 1:]
    if not temporal or frame_count == 1:
        return StreamRelevance(spatial_relevance.numpy(), None)
    temporal_rows = torch.kron(torch.eye(frame_count), first_token)[None]
    temporal_relevance = _roll_out_attention(temporal_rows, temporal).view(frame_count, -1, token_count)
    is_other_frame = 1 - torch.eye(frame_count)[..., None]
    return StreamRelevance(spatial_relevance.numpy(), (temporal_relevance * is_other_frame)[..., 1:].numpy())


def _roll_out_attention(rows: Tensor, blocks: list[Tensor]) -> Tensor:
    """Return `rows` of Eq. 22's product, minus the identity. Propagating rows keeps the cost quadratic."""
    accumulated = torch.zeros_like(rows)
    for block in reversed(blocks):
        accumulated = accumulated + (rows + accumulated) @ block
    return accumulated
