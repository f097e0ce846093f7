"""G²V²former: the vision, graph and texture streams, and the classification head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from facevouch.models.g2v2former.architecture import G2V2formerArchitecture
from facevouch.models.g2v2former.graph import GraphStream
from facevouch.models.g2v2former.guidance import scatter_to_patches
from facevouch.models.g2v2former.prototypes import PrototypeHead
from facevouch.models.g2v2former.texture import TextureStream
from facevouch.models.g2v2former.vision import Stem, VisionStream


class EncodedFrames(NamedTuple):
    """The output of a model's frozen leading layers, which can be cached instead of the frames."""

    stem: Stem
    texture: Tensor | None  # (B, T, 1), if the model has that stream


class AttentionMaps(NamedTuple):
    """Attention weights that require gradients: one tensor per block, in layer order.

    Spatial maps are (B·T, H, N, N) and temporal maps (B, H, T·N, T·N). Token 0 of a frame is its class token
    or hyper-node, and patches follow in row-major order. A list is empty if the model has no such attention.
    """

    vision_spatial: list[Tensor]
    vision_temporal: list[Tensor]
    graph_spatial: list[Tensor]
    graph_temporal: list[Tensor]


class Prediction(NamedTuple):
    logits: Tensor  # (B, T, 2): attack, live. With K attack types, (B, T, 2 K): one such pair for each.
    features: Tensor  # (B, T, F), per view: class token, intermediate features, hyper-node, texture logit
    photometric: Tensor  # (B, T, D), for the photometric consistency loss
    attention: AttentionMaps | None


class G2V2former(nn.Module):
    """The network that `architecture` describes.

    With `load_base`, the spatial blocks are initialised from `architecture.base`, which is downloaded if it
    is not cached.
    """

    def __init__(self, architecture: G2V2formerArchitecture, *, load_base: bool = True) -> None:
        super().__init__()
        self.architecture = architecture
        self.vision = VisionStream(architecture, load_base=load_base)
        self.graph = GraphStream(architecture) if architecture.landmarks else None
        vision_width = architecture.width * (1 + 2 * len(set(architecture.taps)))
        graph_width = architecture.graph_width if architecture.landmarks else 0
        texture_width = 1 if architecture.texture else 0
        view_width = vision_width + graph_width + texture_width
        self.head = nn.Linear(architecture.views * view_width, 2 * max(1, len(architecture.families)))
        nn.init.normal_(self.head.weight, std=1e-3)
        nn.init.zeros_(self.head.bias)
        self.prototypes: PrototypeHead | None = None
        if architecture.prototypes:
            self.prototypes = PrototypeHead(
                architecture.prototypes, self.head.in_features, self.head.out_features
            )
        self.texture = TextureStream() if architecture.texture else None
        if self.texture:
            # Distilled beforehand. Fine-tuning on a few cameras would reduce its accuracy on others.
            self.texture.requires_grad_(False)
            self.head.weight.data[::2, view_width - 1] = -architecture.texture / 2
            self.head.weight.data[1::2, view_width - 1] = architecture.texture / 2

    def encode_frames(self, frames: Tensor, maps: list[Tensor] | None = None) -> EncodedFrames:
        """Run the stem and the texture stream on `frames` (B, T, S, S, 3) uint8.

        `forward` accepts the result in place of the frames. Attention weights are appended to `maps`, if
        given.
        """
        stem = self.vision.forward_stem(frames, maps=maps)
        return EncodedFrames(stem, self.texture(frames) if self.texture else None)

    def forward(
        self, frames: Tensor | EncodedFrames, landmarks: Tensor, record_attention: bool = False
    ) -> Prediction:
        """Compute each frame's logits.

        Args:
            frames: (B, T, S, S, 3) uint8 RGB, or the result of `encode_frames`. With V views, (B, T·V, S, S,
                3).
            landmarks: (B, T, 68, 3), with the crop spanning [-1, 1].
            record_attention: Whether to return attention weights too, which needs memory quadratic in T.
        """
        maps = vision_spatial = vision_temporal = graph_spatial = graph_temporal = None
        if record_attention:
            maps = AttentionMaps([], [], [], [])
            vision_spatial, vision_temporal, graph_spatial, graph_temporal = maps
        guides, hyper_node = [], []
        if self.graph:  # it does not depend on the vision stream, so all its layers can run first
            graph = self.graph(landmarks, spatial_maps=graph_spatial, temporal_maps=graph_temporal)
            hyper_node = [graph.tokens[:, :, 0]]
            if self.architecture.guidance:
                guides = scatter_to_patches(graph.factors, landmarks, self.architecture.grid)
        stem, texture = (
            frames if isinstance(frames, EncodedFrames) else self.encode_frames(frames, vision_spatial)
        )
        vision = self.vision.forward_from_stem(
            stem, guides, class_only=maps is None, spatial_maps=vision_spatial, temporal_maps=vision_temporal
        )
        parts = [vision.tokens[:, :, 0], *vision.intermediates, *hyper_node]
        if texture is not None:
            parts.append(texture)
        features = torch.cat(parts, dim=-1)
        if self.architecture.views > 1:
            features = features.reshape(features.shape[0], -1, self.head.in_features)
        logits = self.head(features)
        if self.prototypes:
            logits = logits + self.prototypes(features)
        return Prediction(logits, features, vision.photometric, maps)

    def compute_outputs(self, frames: Tensor, landmarks: Tensor) -> dict[str, Tensor]:
        """Return the logits and features of `forward(frames, landmarks)`, by ONNX output name."""
        prediction = self(frames, landmarks)
        return {"logits": prediction.logits, "features": prediction.features}

    @property
    def frozen_base_names(self) -> set[str]:
        """The names of the frozen base's tensors, which are not saved. The resized `position` is saved."""
        names = self.vision.base_names if self.architecture.frozen else []
        return {f"vision.{name}" for name in names if name != "position"}

    def count_layers_above(self, parameter_name: str) -> int:
        """Return the layer-wise decay exponent of the parameter `parameter_name`.

        It is 0 for the head and final norms, 1 for the last layer, and increases towards the input.
        """
        parts = parameter_name.split(".")
        if layer := next((part for part in parts if part.isdigit()), None):
            return self.architecture.depth - int(layer)
        return 0 if {"head", "norm"} & set(parts) else self.architecture.depth + 1
