"""Running a model in PyTorch: on a GPU in bf16, or on the CPU in full precision."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from facevouch.errors import SetupError
from facevouch.models.checkpoint import Model, load_model
from facevouch.models.cuda import GPU_LOCK, CapturedGraph, disable_tf32
from facevouch.models.g2v2former import G2V2former
from facevouch.models.layers.block import compile_blocks
from facevouch.models.layers.projection import Projection

_MAX_GRAPH_COUNT = 8  # each CUDA graph holds its own activations; further input shapes run eagerly


class ModuleRunner:
    """A `Runner` for a model in memory.

    Args:
        model: The network. On a GPU its projections are merged in place, so it can no longer be trained.
        device: "cpu", "cuda" or "cuda:N".
        compiled: Whether to apply `torch.compile` to the blocks, which is worthwhile for thousands of clips.
    """

    def __init__(self, model: Model, device: str = "cpu", *, compiled: bool = False) -> None:
        self._device = find_device(device)
        self._model = model.to(self._device).eval()
        self._on_gpu = self._device.type == "cuda"
        # Embeddings stay in fp32, so that match scores do not depend on the enrolment device.
        self._bf16 = self._on_gpu and isinstance(model, G2V2former) and torch.cuda.is_bf16_supported(False)
        if self._bf16:
            for layer in model.modules():
                if isinstance(layer, Projection):
                    layer.merge_parameters(torch.bfloat16)
        if compiled:
            compile_blocks(model)
        self._graphs: dict[tuple[torch.Size, ...], CapturedGraph] = {}
        self._lock = GPU_LOCK if self._on_gpu else Lock()

    def __call__(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = {name: torch.from_numpy(np.require(x, None, ["C", "W"])) for name, x in inputs.items()}
        with self._lock, torch.no_grad(), ExitStack() as stack:
            if self._on_gpu:
                stack.enter_context(torch.cuda.device(self._device))
                stack.enter_context(disable_tf32())
            outputs = self._select_forward(tensors)(**tensors)
            return {name: x.cpu().numpy() for name, x in outputs.items()}

    def _select_forward(self, inputs: dict[str, Tensor]) -> Callable[..., dict[str, Tensor]]:
        shapes = tuple(x.shape for x in inputs.values())
        if self._on_gpu and shapes not in self._graphs and len(self._graphs) < _MAX_GRAPH_COUNT:
            self._graphs[shapes] = CapturedGraph(self._forward, inputs, self._device)
        return self._graphs.get(shapes, self._forward)

    def _forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        with torch.autocast(self._device.type, torch.bfloat16, self._bf16, cache_enabled=False):
            outputs = self._model.compute_outputs(**{name: x.to(self._device) for name, x in inputs.items()})
        return {name: x.float() for name, x in outputs.items()}


class TorchRunner(ModuleRunner):
    """A `ModuleRunner` for the model directory `folder`, with the same `device` and `compiled`."""

    def __init__(self, folder: Path, device: str = "cpu", *, compiled: bool = False) -> None:
        super().__init__(load_model(folder)[0], device, compiled=compiled)


def find_device(name: str) -> torch.device:
    """Return the device `name`, which is "cpu", "cuda" or "cuda:N"; raise `SetupError` if it is absent."""
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available_names = ["cpu", "cuda", *gpu_names] if gpu_names else ["cpu"]
    if name not in available_names:
        raise SetupError(f"PyTorch finds no device {name!r}.", f"Use {' or '.join(available_names)}.")
    return torch.device(name)
