"""The graph stream: topology-aware and Kronecker attention over the 68 landmarks and a hyper-node."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from facevouch.faces.topology import compute_hop_counts
from facevouch.models.g2v2former.architecture import G2V2formerArchitecture
from facevouch.models.layers.attention import SpatialAttention
from facevouch.models.layers.block import Block
from facevouch.models.layers.embeddings import TimeEmbedding, gather_pair_bias
from facevouch.models.layers.kronecker import KroneckerAttention
from facevouch.models.layers.projection import Projection
from facevouch.models.layers.subset import select_visible_tokens


class GraphOutput(NamedTuple):
    tokens: Tensor  # (B, T, N, D) after the final norm; token 0 is the hyper-node
    factors: list[Tensor]  # (B, T, N, 2, G, e) per layer: the scaled queries and the keys of Eq. 17


class GraphStream(nn.Module):
    """The landmark encoder that `architecture` describes."""

    frequencies: Tensor
    degree: Tensor
    distance: Tensor

    def __init__(self, architecture: G2V2formerArchitecture) -> None:
        super().__init__()
        octaves = torch.arange(architecture.frequencies)
        self.register_buffer("frequencies", torch.pi * 2.0**octaves, persistent=False)
        width, heads, max_hops = architecture.graph_width, architecture.graph_heads, architecture.hops
        hops = torch.tensor(compute_hop_counts(), dtype=torch.long)
        # Eq. 9: entries 0..h are hop counts, h + 1 is a pair with the hyper-node, h + 2 is beyond h hops.
        distance = hops.where(hops <= max_hops, max_hops + 2)
        distance = functional.pad(distance, (1, 0, 1, 0), value=max_hops + 1)
        self.register_buffer("distance", distance, persistent=False)
        self.register_buffer("degree", (hops == 1).sum(dim=1), persistent=False)

        def create_blocks(attention: type[SpatialAttention | KroneckerAttention]) -> nn.ModuleDict:
            modules = nn.ModuleDict()
            for layer in architecture.paired_layers:
                mixer, rate = attention(width, heads, width // heads), architecture.get_drop_path_rate(layer)
                modules[str(layer)] = Block(mixer, dropout=architecture.dropout, drop_path=rate)
            return modules

        self.embed = Projection(6 * architecture.frequencies, width)
        self.hyper_node = nn.Parameter(0.02 * torch.randn(width))
        max_degree = int((compute_hop_counts() == 1).sum(axis=1).max())  # a meta tensor has no values
        self.centrality = nn.Parameter(0.02 * torch.randn(max_degree + 1, width))
        self.time = TimeEmbedding(architecture.frames, width)
        self.spatial, self.temporal = create_blocks(SpatialAttention), create_blocks(KroneckerAttention)
        self.hop_bias = nn.ParameterDict({name: torch.zeros(heads, max_hops + 2) for name in self.spatial})
        self.norm = nn.LayerNorm(width, 1e-6)

    def encode_coordinates(self, landmarks: Tensor) -> Tensor:
        """Map `landmarks` (B, T, 68, 3) to (B, T, 68, 3·2F), each coordinate as sin, cos, sin, ...

        (Eq. 3).
        """
        angles = landmarks[..., None] * self.frequencies
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(3)

    def forward(
        self,
        landmarks: Tensor,
        *,
        visible: Tensor | None = None,
        spatial_maps: list[Tensor] | None = None,
        temporal_maps: list[Tensor] | None = None,
    ) -> GraphOutput:
        """Encode `landmarks` (B, T, 68, 3), or only those whose indices are in `visible` (B, T, K).

        Each block's attention weights are appended to `spatial_maps` and `temporal_maps`, if given.
        """
        nodes = self.embed(self.encode_coordinates(landmarks)) + self.centrality[self.degree]  # Eq. 11
        hyper_node = self.hyper_node.expand(nodes.shape[0], nodes.shape[1], 1, -1)
        tokens = self.time(torch.cat([hyper_node, nodes], dim=2))
        tokens, token_indices = select_visible_tokens(tokens, visible)
        factors = []
        for name, spatial in self.spatial.items():
            table = functional.pad(self.hop_bias[name], (0, 1), value=-torch.inf)
            tokens = spatial(tokens, gather_pair_bias(table, self.distance, token_indices), maps=spatial_maps)
            temporal = cast(Block, self.temporal[name])
            mixer = cast(KroneckerAttention, temporal.mixer)
            query, key, value = mixer.project_tokens(temporal.norm1(tokens))
            factors.append(torch.stack([query, key], dim=3))
            tokens = temporal(tokens, maps=temporal_maps, projected=(query, key, value))
        return GraphOutput(self.norm(tokens), factors)
