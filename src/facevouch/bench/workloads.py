"""PyTorch benchmark workloads: a preset with random weights, and its baseline."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facevouch.bench.literal import LiteralG2V2former
from facevouch.card import ClipSpec, LivenessCard
from facevouch.models.g2v2former import G2V2former, G2V2formerArchitecture


def create_random_model(preset: str, **overrides: Any) -> tuple[G2V2former, LivenessCard]:
    """Create a seeded model and card from `preset` and `overrides`, without a download.

    Zero-initialised tensors are randomised, so that every layer affects the output.
    """
    torch.manual_seed(0)
    architecture = G2V2formerArchitecture.from_preset(preset, **{"frozen": False} | overrides)
    model = G2V2former(architecture, load_base=False)
    for parameter in model.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.02)
    return model.eval(), LivenessCard(name=preset, threshold=0.5, input=ClipSpec(size=architecture.size))


def to_model_device(inputs: dict[str, np.ndarray], model: G2V2former) -> list[Tensor]:
    """Return the frames and landmarks in `inputs` as tensors on the device of `model`."""
    return [torch.from_numpy(inputs[name]).to(model.head.weight.device) for name in ("frames", "landmarks")]


def create_baseline_pass(model: G2V2former, inputs: dict[str, np.ndarray]) -> Callable[[], np.ndarray]:
    """Return a function that runs the literal equations of `model` on `inputs` and returns the features."""
    literal = LiteralG2V2former(model)
    return torch.no_grad()(lambda: literal(*to_model_device(inputs, model)).features.cpu().numpy())
