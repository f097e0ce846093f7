"""Selecting a subset of a stream's tokens, for masked pre-training."""

from torch import Tensor
from torch.nn import functional


def select_visible_tokens(tokens: Tensor, visible: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Select from `tokens` (B, T, N, D) the class token and the patches or nodes in `visible` (B, T, K).

    Also returns the selected tokens' indices (B, T, K + 1). If `visible` is None, returns `tokens` and None.
    """
    if visible is None:
        return tokens, None
    token_indices = functional.pad(visible + 1, (1, 0))
    return tokens.take_along_dim(token_indices[..., None], dim=2), token_indices
