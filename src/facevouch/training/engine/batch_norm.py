"""Batch norm over the batches of all processes. PyTorch's `SyncBatchNorm` does not run on a CPU."""

from functools import partial

import torch
from torch import Tensor, distributed, nn

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d


def find_batch_norms(model: nn.Module) -> list[BatchNorm]:
    """Return the batch norm layers of `model`."""
    return [layer for layer in model.modules() if isinstance(layer, BatchNorm)]


def share_batch_statistics(model: nn.Module) -> None:
    """Make every batch norm in `model` train on statistics of all processes. Its state dict is unchanged."""
    for layer in find_batch_norms(model):
        layer.forward = partial(_normalise_across_processes, layer)  # type: ignore[method-assign]


def _normalise_across_processes(layer: BatchNorm, features: Tensor) -> Tensor:
    """Apply `layer` to `features` (B, C, ...). B must be equal in every process."""
    if not layer.training:
        return type(layer).forward(layer, features)
    features_fp32, axes = features.float(), [0, *range(2, features.ndim)]
    mean = _MeanOverProcesses.apply(features_fp32.mean(axes, keepdim=True))
    variance = _MeanOverProcesses.apply((features_fp32 - mean).square().mean(axes, keepdim=True))
    element_count = distributed.get_world_size() * features.numel() // features.shape[1]
    with torch.no_grad():
        unbiased_variance = variance.flatten() * element_count / (element_count - 1)
        layer.get_buffer("running_mean").lerp_(mean.flatten(), layer.momentum or 0)
        layer.get_buffer("running_var").lerp_(unbiased_variance, layer.momentum or 0)
        layer.get_buffer("num_batches_tracked").add_(1)
    normalised = (features_fp32 - mean) * (variance + layer.eps).rsqrt()
    return (normalised * layer.weight.view_as(mean) + layer.bias.view_as(mean)).to(features.dtype)


class _MeanOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: object, local: Tensor) -> Tensor:
        total = local.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total / distributed.get_world_size()

    @staticmethod
    def backward(ctx: object, gradient: Tensor) -> Tensor:
        return _MeanOverProcesses.forward(ctx, gradient)
