"""One training step, which the CPU and GPU benchmarks both time."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from facevouch.bench.literal import LiteralG2V2former
from facevouch.bench.workloads import to_model_device
from facevouch.models.g2v2former import G2V2former, Prediction


def create_training_step(
    model: G2V2former, inputs: dict[str, np.ndarray], *, literal: bool = False, bf16: bool = False
) -> Callable[[], float]:
    """Return a function that takes one AdamW step of `model` on `inputs` and returns the loss.

    `literal` selects the literal equations, and `bf16` mixed precision.
    """
    forward: Callable[[Tensor, Tensor], Prediction] = LiteralG2V2former(model) if literal else model.train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=None if literal else True)
    frames, landmarks = to_model_device(inputs, model)
    labels = torch.arange(len(frames), device=frames.device).repeat_interleave(frames.shape[1]) % 2

    def run_step() -> float:
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=bf16):
            loss = functional.cross_entropy(forward(frames, landmarks).logits.flatten(0, 1), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return run_step
