"""Attention within a frame (Eq. 4-5), and Table IX's joint and pipeline attention across frames."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from facevouch.models.layers.projection import Projection

Projected = tuple[Tensor, Tensor, Tensor]  # queries, keys and values


def select_first_tokens(x: Tensor, token_count: int) -> Tensor:
    """Return the first `token_count` entries of `x` on axis 2.

    A full slice is skipped, because ONNX would copy it.
    """
    return x if x.shape[2] == token_count else x[:, :, :token_count]


def compute_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, maps: list[Tensor] | None = None
) -> Tensor:
    """Compute softmax(Q Kᵀ + `bias`) V, (B, Q, H, e).

    Args:
        query: (B, Q, H, d), already scaled.
        key: (B, K, H, d).
        value: (B, K, H, e).
        bias: Broadcastable to (B, H, Q, K).
        maps: A list that receives the attention weights (B, H, Q, K), which require gradients.
    """
    if torch.onnx.is_in_onnx_export():
        heads = int(query.shape[2])
        fused = _OnnxAttention.apply(query.flatten(2), key.flatten(2), value.flatten(2), bias, heads)
        return fused.reshape(*query.shape[:3], value.shape[3])
    width = value.shape[-1]
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    if maps is not None:
        logits = query @ key.mT
        weights = (logits if bias is None else logits + bias).softmax(dim=-1)
        maps.append(weights.requires_grad_())
        return (weights @ value).transpose(1, 2)
    if query.shape[-1] != width:  # the fused kernels require equal widths, a multiple of 8
        padded_width = (query.shape[-1] + 7) // 8 * 8
        query, key, value = (functional.pad(x, (0, padded_width - x.shape[-1])) for x in (query, key, value))
    mixed = functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
    return mixed[..., :width].transpose(1, 2)


class _OnnxAttention(torch.autograd.Function):
    """Exports as ONNX Runtime's fused kernel, which takes (B, tokens, H·d) in any widths."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, heads: int
    ) -> Tensor:
        return value.new_zeros(*query.shape[:2], value.shape[2])  # tracing needs only the shape

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, bias: Any, heads: int) -> Any:
        missing_input = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())
        inputs = [query, key, value] + ([] if bias is None else [missing_input, missing_input, bias])
        mixed = graph.op("com.microsoft::MultiHeadAttention", *inputs, num_heads_i=heads, scale_f=1.0)
        return mixed.setType(value.type().with_sizes([None] * 3))


class Attention(nn.Module):
    """Attention over tokens of `width`, with `heads` of `head_width`.

    A subclass defines the attention pattern in `mix_tokens`. `rank` and `gain` are passed to `Projection`.
    """

    def __init__(self, width: int, heads: int, head_width: int, *, rank: int = 0, gain: bool = False) -> None:
        super().__init__()
        self.heads, self.head_width = heads, head_width
        self.qkv = Projection(width, 3 * heads * head_width, rank=rank)
        self.out = Projection(heads * head_width, width, rank=rank, gain=gain)

    def project_tokens(self, tokens: Tensor) -> Projected:
        """Map `tokens` (B, T, N, D) to scaled queries, keys and values, each (B, T, N, H, d)."""
        projected = self.qkv(tokens).reshape(*tokens.shape[:3], 3, self.heads, self.head_width)
        query, key, value = projected.unbind(3)
        return query * self.head_width**-0.5, key, value

    def mix_tokens(
        self, query: Tensor, key: Tensor, value: Tensor, context: Tensor | None, maps: list[Tensor] | None
    ) -> Tensor:
        """Attend from `query` (B, T, Q, H, d), each frame's first Q tokens, to `key` and `value`.

        The subclass defines `context`. `maps` is as in `compute_attention`. The result has the shape of
        `query`.
        """
        raise NotImplementedError

    def forward(
        self, tokens: Tensor | Projected, context: Tensor | None, class_only: bool, maps: list[Tensor] | None
    ) -> Tensor:
        """Map `tokens` (B, T, N, D), or their projections, to (B, T, N, D); to (B, T, 1, D) if `class_only`.

        `context` and `maps` are passed to `mix_tokens`.
        """
        query, key, value = self.project_tokens(tokens) if isinstance(tokens, Tensor) else tokens
        query = query[:, :, :1] if class_only else query
        return self.out(self.mix_tokens(query, key, value, context, maps).flatten(3))


class SpatialAttention(Attention):
    """A token attends to its own frame. `context` is a bias on the logits, (1 or B·T, H, N, N)."""

    def mix_tokens(
        self, query: Tensor, key: Tensor, value: Tensor, context: Tensor | None, maps: list[Tensor] | None
    ) -> Tensor:
        bias = None if context is None else select_first_tokens(context, query.shape[2]).to(query.dtype)
        mixed = compute_attention(query.flatten(0, 1), key.flatten(0, 1), value.flatten(0, 1), bias, maps)
        return mixed.reshape(query.shape)


class JointAttention(Attention):
    """A token attends to every token of every frame."""

    def mix_tokens(
        self, query: Tensor, key: Tensor, value: Tensor, context: Tensor | None, maps: list[Tensor] | None
    ) -> Tensor:
        mixed = compute_attention(query.flatten(1, 2), key.flatten(1, 2), value.flatten(1, 2), maps=maps)
        return mixed.reshape(query.shape)


class PipelineAttention(Attention):
    """A token attends to its own position in every frame, as in TimeSformer."""

    def mix_tokens(
        self, query: Tensor, key: Tensor, value: Tensor, context: Tensor | None, maps: list[Tensor] | None
    ) -> Tensor:
        batch, frames, token_count = query.shape[:3]
        if maps is not None:  # recorded over all tokens, like the other temporal forms
            same_position = torch.eye(token_count, device=query.device).repeat(frames, frames)
            query, key, value = (x.flatten(1, 2) for x in (query, key, value))
            mixed = compute_attention(query, key, value, same_position.log(), maps)
            return mixed.unflatten(1, (frames, token_count))
        query, key, value = (x[:, :, :token_count].transpose(1, 2).flatten(0, 1) for x in (query, key, value))
        mixed = compute_attention(query, key, value)
        return mixed.reshape(batch, token_count, frames, self.heads, -1).transpose(1, 2)
