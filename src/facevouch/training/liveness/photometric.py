"""The photometric consistency loss (G²V²former, Eq. 8)."""

import torch
from torch import Tensor
from torch.nn import functional


def compute_photometric_loss(tokens: Tensor, live: Tensor, *, temperature: float, logarithm: bool) -> Tensor:
    """Compute a contrastive loss whose positive pairs are any two live frames, or two frames of one attack.

    Args:
        tokens: Class tokens (B, T, D).
        live: (B,) bool.
        temperature: The divisor of the cosine similarities.
        logarithm: True for the supervised contrastive loss; False for the equation as printed.
    """
    # Dividing by a small temperature would magnify the rounding of mixed precision.
    with torch.autocast(tokens.device.type, enabled=False):
        embeddings = functional.normalize(tokens.flatten(0, 1).float(), dim=1)  # (B*T, D)
        similarity = embeddings @ embeddings.T / temperature
    frame_index = torch.arange(len(embeddings), device=embeddings.device)
    video_index = frame_index // tokens.shape[1]
    is_self = frame_index[:, None] == frame_index
    is_same_video = video_index[:, None] == video_index
    is_positive = (is_same_video | (live[video_index, None] & live[video_index])) & ~is_self
    masked_logit = torch.finfo(similarity.dtype).min / 2
    log_probability = similarity.masked_fill(is_self, masked_logit).log_softmax(dim=1)
    if not logarithm:
        return -(log_probability.exp() * is_positive).sum(dim=1).mean()
    positive_count = is_positive.sum(dim=1)  # 0 for a single-frame attack
    losses = -(log_probability * is_positive).sum(dim=1) / positive_count.clamp(min=1)
    return losses.sum() / (positive_count > 0).sum().clamp(min=1)
