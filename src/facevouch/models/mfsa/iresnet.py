"""The ResNet of the ArcFace paper, which MFSA's paper calls ResNet-50, and loading `arcface_torch`'s."""

import pickle
from collections import OrderedDict
from pathlib import Path

import torch
from torch import Tensor, nn

from facevouch.errors import ModelError
from facevouch.models.mfsa.architecture import Architecture


class IResNet(nn.Module):
    """`trunk` maps (B, 3, 112, 112) to (B, C, 7, 7), and `head` maps that to the embedding (B, D).

    Within those two, layers have the names that they have in an `arcface_torch` checkpoint.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, size = architecture.widths[0], architecture.embedding
        self.trunk = _build_named_sequence(
            conv1=_build_convolution(3, width, 3), bn1=nn.BatchNorm2d(width), prelu=nn.PReLU(width)
        )
        for index, (depth, outputs) in enumerate(zip(architecture.depths, architecture.widths, strict=True)):
            blocks = [
                _ResidualBlock(width, outputs, 2),
                *(_ResidualBlock(outputs, outputs, 1) for _ in range(depth - 1)),
            ]
            self.trunk.add_module(f"layer{index + 1}", nn.Sequential(*blocks))
            width = outputs
        self.trunk.add_module("bn2", nn.BatchNorm2d(width))
        self.head = _build_named_sequence(
            flatten=nn.Flatten(), fc=nn.Linear(width * 49, size), features=nn.BatchNorm1d(size)
        )

    def load_arcface_torch(self, file: Path) -> None:
        """Load the weights in `file`, a `model.pt` or `backbone.pth` that `arcface_torch` wrote."""
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
            saved = saved.get("state_dict_backbone", saved)  # a checkpoint taken during training
            state = {name.removeprefix("module."): tensor for name, tensor in saved.items()}
        except (
            OSError,
            EOFError,
            RuntimeError,
            AttributeError,
            LookupError,
            pickle.UnpicklingError,
        ) as cause:
            raise ModelError(f"{file} is not a PyTorch file that holds only weights.") from cause
        parts = {name: "head" if name.startswith(("fc.", "features.")) else "trunk" for name in state}
        try:
            self.load_state_dict({f"{parts[name]}.{name}": tensor for name, tensor in state.items()})
        except RuntimeError as cause:
            depths = [sum(_is_block_start(name, stage) for name in state) for stage in (1, 2, 3, 4)]
            raise ModelError(
                f"{file} is not an arcface_torch IResNet of the recipe's architecture.",
                f"Try --set architecture.depths={depths}.".replace(", ", ",") if all(depths) else None,
            ) from cause


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _build_convolution(inputs, outputs, 3)
        self.bn2, self.prelu = nn.BatchNorm2d(outputs), nn.PReLU(outputs)
        self.conv2, self.bn3 = _build_convolution(outputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        shortcut = (
            [_build_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        )
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.prelu(self.bn2(self.conv1(self.bn1(features))))
        return self.bn3(self.conv2(hidden)) + self.downsample(features)


def _build_convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


def _build_named_sequence(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _is_block_start(name: str, stage: int) -> bool:
    return name.startswith(f"layer{stage}.") and name.endswith(".conv1.weight")
