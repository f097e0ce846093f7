"""Devices, precision and the processes that `torchrun` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy
from torch import Tensor, distributed

from facevouch.errors import TrainingError
from facevouch.training.engine.schedule import Hardware

# The other processes wait while the main one extracts a data set's crops or scores a test set.
_COLLECTIVE_TIMEOUT = timedelta(days=1)


def launch_fabric(hardware: Hardware) -> Fabric:
    """Return a Fabric on `hardware.device`; under `torchrun`, also join the distributed process group."""
    if hardware.device == "cuda" and not torch.cuda.is_available():
        raise TrainingError("PyTorch finds no CUDA device.", "Set schedule.hardware.device=cpu.")
    accelerator = "cuda" if hardware.device != "cpu" and torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    if not TorchElasticEnvironment.detect():
        return Fabric(accelerator=accelerator, devices=1, plugins=LightningEnvironment())
    world_size, local_world_size = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
    strategy = DDPStrategy(timeout=_COLLECTIVE_TIMEOUT, find_unused_parameters=True)
    node_count = world_size // local_world_size
    fabric = Fabric(
        accelerator=accelerator, strategy=strategy, devices=local_world_size, num_nodes=node_count
    )
    fabric.launch()
    return fabric


def is_main_process() -> bool:
    """Return whether this is rank 0, the only process that scores, calibrates and writes."""
    return os.environ.get("RANK", "0") == "0"


def wait_for_all_processes() -> None:
    """Block until every distributed process has called this function."""
    if distributed.is_initialized():
        distributed.barrier()


@contextmanager
def run_main_process_first() -> Iterator[None]:
    """Run the block in the main process and then in the others, so that a cache is filled only once."""
    if not is_main_process():
        wait_for_all_processes()
    yield
    if is_main_process():
        wait_for_all_processes()


def create_autocast(hardware: Hardware, device: torch.device) -> torch.autocast:
    """Return the mixed precision context for `hardware.precision` on `device`.

    Fabric's own would also cast the inputs, and landmark coordinates need fp32.
    """
    if hardware.precision != "auto":
        bf16 = hardware.precision == "bf16"
    elif device.type == "cuda":
        bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16)


def gather_across_processes(local: Tensor) -> Tensor:
    """Concatenate every process's `local` (B, ...) into (processes · B, ...), for a global batch loss.

    Each process computes the same loss and back-propagates through its own rows only. DDP averages these
    gradients where their sum is needed, so they are multiplied by the process count here.
    """
    if not distributed.is_initialized():
        return local
    parts = [torch.empty_like(local) for _ in range(distributed.get_world_size())]
    distributed.all_gather(parts, local.detach().contiguous())
    parts[distributed.get_rank()] = local + (len(parts) - 1) * (local - local.detach())
    return torch.cat(parts)
