"""The residual module of Eq. 6-7 and 15-16."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from facevouch.models.layers.attention import Attention, Projected
from facevouch.models.layers.convolution import VideoConvolution
from facevouch.models.layers.projection import Projection


class Block(nn.Module):
    """A pre-norm residual block: a token mixer, then an MLP.

    Args:
        mixer: The attention or convolution.
        mlp_ratio: The MLP's hidden width, as a multiple of the token width.
        rank: The rank of the MLP's adapters; 0 for none.
        gain: Whether the MLP has layer scale.
        epsilon: Of the layer norms.
        dropout: The dropout rate of both branches.
        drop_path: The probability of skipping a branch for a clip in training.
    """

    drop_path: Tensor

    def __init__(
        self,
        mixer: Attention | VideoConvolution,
        *,
        mlp_ratio: float = 4,
        rank: int = 0,
        gain: bool = False,
        epsilon: float = 1e-6,
        dropout: float = 0,
        drop_path: float = 0,
    ) -> None:
        super().__init__()
        width = mixer.out.out_features
        self.norm1 = nn.LayerNorm(width, epsilon)
        self.mixer = mixer
        self.norm2 = nn.LayerNorm(width, epsilon)
        self.expand = Projection(width, round(width * mlp_ratio), rank=rank)
        self.contract = Projection(self.expand.out_features, width, rank=rank, gain=gain)
        self.dropout = dropout
        # A tensor, so that blocks that differ only in this rate share one compilation.
        self.register_buffer("drop_path", torch.tensor(float(drop_path)), persistent=False)
        self.recompute = False

    def initialise_as_identity(self) -> None:
        """Zero both output projections, so that inserting the block leaves a pretrained model unchanged."""
        nn.init.zeros_(self.mixer.out.weight)
        nn.init.zeros_(self.contract.weight)

    def forward(
        self,
        tokens: Tensor,
        context: Tensor | None = None,
        class_only: bool = False,
        maps: list[Tensor] | None = None,
        projected: Projected | None = None,
    ) -> Tensor:
        """Map `tokens` (B, T, N, D) to the same shape, or to (B, T, 1, D) if `class_only`.

        `context` and `maps` are passed to the mixer. A caller that has already projected the normalised
        tokens passes the result as `projected`.
        """
        if self.recompute and self.training:
            return checkpoint(
                self._forward_block, tokens, context, class_only, maps, projected, use_reentrant=False
            )
        return self._forward_block(tokens, context, class_only, maps, projected)

    def _forward_block(
        self,
        tokens: Tensor,
        context: Tensor | None,
        class_only: bool,
        maps: list[Tensor] | None,
        projected: Projected | None,
    ) -> Tensor:
        mixed = self.mixer(projected or self.norm1(tokens), context, class_only, maps)
        tokens = self._add_residual(tokens[:, :, :1] if class_only else tokens, mixed)
        return self._add_residual(tokens, self.contract(functional.gelu(self.expand(self.norm2(tokens)))))

    def _add_residual(self, tokens: Tensor, branch: Tensor) -> Tensor:
        if not self.training:
            return tokens + branch
        keep_mask = torch.rand(len(tokens), 1, 1, 1, device=tokens.device) >= self.drop_path  # one per clip
        branch = functional.dropout(branch, self.dropout)
        return torch.addcmul(tokens, branch, keep_mask / (1 - self.drop_path))


def checkpoint_activations(model: nn.Module) -> None:
    """Make every block in `model` recompute its activations in the backward pass, to save memory."""
    for module in model.modules():
        if isinstance(module, Block):
            module.recompute = True


def compile_blocks(model: nn.Module) -> None:
    """Apply `torch.compile` to every block in `model`. Blocks of equal shape share one compilation."""
    torch._dynamo.config.recompile_limit = 64  # about six block variants per input shape
    for module in model.modules():
        if isinstance(module, Block):
            module.compile(dynamic=False)
