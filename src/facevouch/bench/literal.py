"""G²V²former's equations as the paper prints them, in eager fp32 with every matrix materialised.

This is the test oracle for the network and the baseline for speed measurements. It reads a model's parameters
and shares none of its code. It has no dropout and no convolutions.
"""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from facevouch.faces.topology import compute_hop_counts
from facevouch.models.g2v2former import G2V2former, Prediction
from facevouch.models.g2v2former.bases import BASES


class LiteralG2V2former:
    """Computes `model(frames, landmarks)` from the parameters of `model`."""

    def __init__(self, model: G2V2former) -> None:
        self.architecture, self.base = model.architecture, BASES[model.architecture.base]
        self.weights: dict[str, Tensor] = dict(model.named_parameters())
        self.texture = model.texture  # not in the paper, so it has no equations to write out
        self.device = model.head.weight.device
        self.hops = torch.tensor(compute_hop_counts(), dtype=torch.long, device=self.device)
        self.offsets = torch.tensor(_build_offset_index(self.architecture.grid), device=self.device)

    def __call__(self, frames: Tensor, landmarks: Tensor) -> Prediction:
        architecture, weights = self.architecture, self.weights
        vision, intermediates = self._embed_patches(frames), []
        graph = self._embed_nodes(landmarks) if architecture.landmarks else None
        for layer in range(architecture.depth):
            if layer == 0 and 0 in architecture.paired_layers:
                vision = vision + self._interpolate_time("vision", frames.shape[1])  # Eq. 1
            table = weights.get(f"vision.relative_bias.{layer}")
            bias = 0 if table is None else table[:, self.offsets]
            vision, _ = self._run_block(f"vision.spatial.{layer}", vision, bias, self.base.epsilon)  # Eq. 4-7
            photometric = vision[:, :, 0]
            if layer in architecture.taps:
                normed = functional.layer_norm(vision, vision.shape[-1:], eps=self.base.epsilon)
                intermediates += [normed[:, :, 0], normed[:, :, 1:].mean(dim=2)]
            if layer not in architecture.paired_layers:
                continue
            if 0 < layer == architecture.paired_layers[0]:
                vision = vision + self._interpolate_time("vision", frames.shape[1])
            bias = self._build_mask(architecture.temporal, vision)
            if graph is not None:
                graph, _ = self._run_block(f"graph.spatial.{layer}", graph, self._build_topology_bias(layer))
                graph_mask = self._build_mask("kronecker", graph)
                graph, guide = self._run_temporal_block(f"graph.temporal.{layer}", graph, graph_mask)
                if architecture.guidance:  # Eq. 17-18
                    group = (architecture.temporal_heads or architecture.heads) // architecture.graph_heads
                    scattered = scatter_add(guide, landmarks, architecture.grid)
                    bias = bias + scattered.repeat_interleave(group, dim=1)
            vision, _ = self._run_temporal_block(f"vision.temporal.{layer}", vision, bias)
        hyper_node = [] if graph is None else [self._apply_norm("graph.norm", graph, 1e-6)[:, :, 0]]
        class_token = self._apply_norm("vision.norm", vision, self.base.epsilon)[:, :, 0]
        texture = [self.texture(frames)] if self.texture else []
        features = torch.cat([class_token, *intermediates, *hyper_node, *texture], dim=-1)
        return Prediction(self._apply_linear("head", features), features, photometric, None)

    def _embed_patches(self, frames: Tensor) -> Tensor:
        mean, std = torch.tensor([self.base.mean, self.base.std], device=self.device)
        side = self.architecture.patch
        cells = ((frames / 255 - mean) / std).unfold(2, side, side).unfold(3, side, side)
        patches = self._apply_linear("vision.embed", cells.movedim(4, -1).flatten(4).flatten(2, 3))
        return _prepend_token(self.weights["vision.class_token"], patches) + self.weights["vision.position"]

    def _embed_nodes(self, landmarks: Tensor) -> Tensor:
        frequencies = product(range(self.architecture.frequencies), (torch.sin, torch.cos))
        encodings = [function(2**k * torch.pi * landmarks) for k, function in frequencies]
        gamma = torch.stack(encodings, dim=-1)  # Eq. 3
        centrality = self.weights["graph.centrality"][(self.hops == 1).sum(dim=1)]
        nodes = self._apply_linear("graph.embed", gamma.flatten(3)) + centrality  # Eq. 11
        time = self._interpolate_time("graph", nodes.shape[1])
        return _prepend_token(self.weights["graph.hyper_node"], nodes) + time  # Eq. 2

    def _interpolate_time(self, stream: str, frames: int) -> Tensor:
        table = self.weights[f"{stream}.time.table"]
        return functional.interpolate(table.T[None], frames, mode="linear", align_corners=True)[0].T[:, None]

    def _build_topology_bias(self, layer: int) -> Tensor:
        """Eq. 9-10, with one more learned value for any pair that holds the hyper-node."""
        table, max_hops = self.weights[f"graph.hop_bias.{layer}"], self.architecture.hops
        bias = table[:, -1, None, None].repeat(1, 69, 69)
        hop_bias = table[:, self.hops.clamp(max=max_hops)]
        bias[:, 1:, 1:] = hop_bias.masked_fill(self.hops > max_hops, -torch.inf)
        return bias

    def _build_mask(self, temporal_type: str, tokens: Tensor) -> Tensor:
        """Eq. 13, read as I ⊗ (J - I), and its counterparts in Table IX."""
        frames, token_identity = (torch.eye(count, device=self.device) for count in tokens.shape[1:3])
        left = {"kronecker": frames, "pipeline": torch.ones_like(frames), "joint": 0 * frames}[temporal_type]
        hidden = torch.kron(left, 1 - token_identity)
        return hidden.masked_fill(hidden == 1, -torch.inf)

    def _run_temporal_block(self, name: str, tokens: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 12-16: the same block, on the tokens of all frames together."""
        output, logits = self._run_block(name, tokens.flatten(1, 2), bias)
        return output.view_as(tokens), logits

    def _run_block(
        self, name: str, x: Tensor, bias: Tensor | int, epsilon: float = 1e-6
    ) -> tuple[Tensor, Tensor]:
        """Return the block's output, and its logits before `bias` is added."""
        architecture = self.architecture
        d = architecture.width // architecture.heads
        d = architecture.graph_width // architecture.graph_heads if name.startswith("graph") else d
        projected = self._apply_linear(f"{name}.mixer.qkv", self._apply_norm(f"{name}.norm1", x, epsilon))
        q, k, v = (part.unflatten(-1, (-1, d)).transpose(-2, -3) for part in projected.chunk(3, dim=-1))
        logits = q @ k.mT / d**0.5
        attended = ((logits + bias).softmax(dim=-1) @ v).transpose(-2, -3).flatten(-2)
        z = self._apply_linear(f"{name}.mixer.out", attended) + x
        normed = self._apply_norm(f"{name}.norm2", z, epsilon)
        hidden = functional.gelu(self._apply_linear(f"{name}.expand", normed))
        return self._apply_linear(f"{name}.contract", hidden) + z, logits

    def _apply_linear(self, name: str, x: Tensor) -> Tensor:
        weights = self.weights
        y = functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
        if f"{name}.adapter_up" in weights:
            y = y + x @ weights[f"{name}.adapter_down"].T @ weights[f"{name}.adapter_up"].T
        return y * weights[f"{name}.gain"] if f"{name}.gain" in weights else y

    def _apply_norm(self, name: str, x: Tensor, epsilon: float) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.layer_norm(x, weight.shape, weight, bias, epsilon)


def scatter_add(guide: Tensor, landmarks: Tensor, grid: int) -> Tensor:
    """Sum the rows and columns of `guide` (B, G, T·nodes, T·nodes) by patch (Figure 4).

    `landmarks` (B, T, nodes - 1, 3) locates the nodes on a `grid` by `grid` patch grid.
    """
    tokens, scattered = 1 + grid * grid, []
    size = landmarks.shape[1] * tokens
    for matrix, points in zip(guide, landmarks, strict=True):
        cell = ((points[..., :2] + 1) / 2 * grid).floor().long()
        token = functional.pad(1 + cell[..., 1] * grid + cell[..., 0], (1, 0))
        inside = functional.pad(((cell >= 0) & (cell < grid)).all(dim=-1), (1, 0), value=True).flatten()
        index = (token + tokens * torch.arange(len(points), device=guide.device)[:, None]).flatten()[inside]
        inside_matrix = matrix[:, inside][..., inside]
        rows = matrix.new_zeros(len(matrix), size, len(index)).index_add(1, index, inside_matrix)
        scattered.append(matrix.new_zeros(len(matrix), size, size).index_add(2, index, rows))
    return torch.stack(scattered)


def _prepend_token(first: Tensor, tokens: Tensor) -> Tensor:
    return torch.cat([first.expand(*tokens.shape[:2], 1, -1), tokens], dim=2)


def _build_offset_index(grid: int) -> list[list[int]]:
    """Return each token pair's index into the table of Eq. 5. Class token pairs use the last three."""
    span, cells = 2 * grid - 1, list(product(range(grid), repeat=2))
    rows = [[(y - v + grid - 1) * span + (x - u + grid - 1) for v, u in cells] for y, x in cells]
    return [[span**2 + 2] + [span**2] * len(cells)] + [[span**2 + 1, *row] for row in rows]
