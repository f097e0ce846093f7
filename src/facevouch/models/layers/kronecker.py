"""Kronecker temporal attention (Eq. 12-14) with graph guidance (Eq. 17-18), in memory linear in frames."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from facevouch.models.layers.attention import Attention, compute_attention, select_first_tokens

_MASKED_LOGIT = -3e4  # softmax maps it to exactly zero, and it is finite in half precision


def build_kronecker_mask(frames: int, tokens: int, device: torch.device | None = None) -> Tensor:
    """Return the (T·N, T·N) mask on `device` for T `frames` of N `tokens`.

    It is True where attention is allowed: from a token to itself and to every token of the other frames.
    """
    index = torch.arange(frames * tokens, device=device)
    frame = index // tokens
    return (frame[:, None] != frame) | (index[:, None] == index)


class KroneckerAttention(Attention):
    """`context` is the guide: the graph's queries and keys summed by patch, (B, T, N, 2, G, e)."""

    def mix_tokens(
        self, query: Tensor, key: Tensor, value: Tensor, context: Tensor | None, maps: list[Tensor] | None
    ) -> Tensor:
        frames, query_count = query.shape[1:3]
        queries, keys = [query], [key]  # concatenated later, so that they are copied only once
        if context is not None:
            # ScatterAdd(Qg Kgᵀ) = (P Qg)(P Kg)ᵀ, so extra query and key channels replace a bias.
            graph_heads = context.shape[4]
            group = torch.arange(self.heads, device=query.device) // (self.heads // graph_heads)
            query_guide, key_guide = context.to(query.dtype).unbind(3)
            queries.append(select_first_tokens(query_guide, query_count).index_select(3, group))
            keys.append(key_guide.index_select(3, group))
        if maps is None:
            return _attend_without_mask(queries, keys, value)
        bias = build_kronecker_mask(frames, query_count, query.device).float().log()
        query, key = torch.cat(queries, dim=-1), torch.cat(keys, dim=-1)
        mixed = compute_attention(query.flatten(1, 2), key.flatten(1, 2), value.flatten(1, 2), bias, maps)
        return mixed.reshape(value.shape)


def _attend_without_mask(queries: list[Tensor], keys: list[Tensor], value: Tensor) -> Tensor:
    """Compute Kronecker attention as unmasked attention, which fused kernels run without a (T·N)² tensor.

    T extra channels mask the query's own frame. One extra key represents the query itself: a further channel
    gives it the query's self logit, and its value channel returns the attention weight it received.
    """
    batch, frames, query_count, heads, _ = queries[0].shape
    dtype, pairs = queries[0].dtype, zip(queries, keys, strict=True)
    self_logit = reduce(
        torch.add, ((q * select_first_tokens(k, query_count)).sum(dim=-1, keepdim=True) for q, k in pairs)
    )
    index = torch.arange(frames, device=value.device)
    frame = (index[:, None] == index).to(dtype)[None, :, None, None]  # (1, T, 1, 1, T)
    mask_channels = (_MASKED_LOGIT * frame).expand(batch, -1, query_count, heads, -1)
    query = torch.cat([*queries, mask_channels, self_logit.to(dtype)], dim=-1)
    key = _append_self_token([*keys, frame.expand(batch, -1, value.shape[2], heads, -1)])
    mixed = compute_attention(query.flatten(1, 2), key, _append_self_token([value]))
    mixed = mixed.reshape(batch, frames, query_count, heads, -1)
    return mixed[..., :-1] + mixed[..., -1:] * select_first_tokens(value, query_count)


def _append_self_token(parts: list[Tensor]) -> Tensor:
    """Concatenate `parts` (B, T, N, H, ·) into (B, T·N + 1, H, d + 1).

    The extra channel is 1 for the extra token and 0 for the others.
    """
    tokens = torch.cat([*parts, parts[0].new_zeros(*parts[0].shape[:4], 1)], dim=-1).flatten(1, 2)
    batch, _, heads, width = tokens.shape
    self_token = functional.pad(tokens.new_ones(batch, 1, heads, 1), (width - 1, 0))
    return torch.cat([tokens, self_token], dim=1)
