"""The pretrained image models that can initialise the spatial blocks."""

from dataclasses import dataclass
from math import isqrt
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from facevouch.card import BaseWeights
from facevouch.runtime.pretrained import read_pretrained
from facevouch.runtime.pretrained_assets import DINOV2_SMALL, VIT_BASE


@dataclass(frozen=True, slots=True)
class BaseSpec:
    """A pretrained checkpoint, with the settings that its tensors do not record."""

    weights: BaseWeights | None = None
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[float, float, float] = (0.5, 0.5, 0.5)
    epsilon: float = 1e-6  # of its layer norms
    gain: bool = False  # whether it has layer scale


BASES = {
    None: BaseSpec(),
    "vit_base": BaseSpec(VIT_BASE, epsilon=1e-12),
    "dinov2_small": BaseSpec(DINOV2_SMALL, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), gain=True),
}


def load_base_state(path: Path, grid: int) -> dict[str, Tensor]:
    """Load the checkpoint at `path` under the vision stream's tensor names.

    The position embedding is resized to `grid` by `grid` patches.
    """
    state = {
        name.removeprefix("vision."): torch.from_numpy(array) for name, array in read_pretrained(path).items()
    }
    class_position, patch_positions = state["position"][:1], state["position"][1:]
    stored_grid = isqrt(len(patch_positions))
    patch_positions = functional.interpolate(
        patch_positions.T.reshape(1, -1, stored_grid, stored_grid), (grid, grid), mode="bicubic"
    )
    return state | {"position": torch.cat([class_position, patch_positions[0].flatten(1).T])}
