"""Loading a sampler's batches, in an order that does not depend on the number of processes."""

import os
import sys
from collections.abc import Generator, Mapping
from typing import Any

import cv2
from lightning_fabric import Fabric
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from facevouch.concurrency import get_cpu_count
from facevouch.errors import TrainingError
from facevouch.training.engine.schedule import Schedule
from facevouch.training.engine.stopping import ignore_stop_signals
from facevouch.training.engine.task import TrainingSampler

_MAX_WORKER_COUNT = 16
# Not Python's default on Linux, forkserver: SIGTERM to the process group kills that server, and the workers
# exit with it before the last step has its batch.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class _SamplerDataset(Dataset):
    def __init__(self, sampler: TrainingSampler) -> None:
        self.sampler = sampler

    def __getitem__(self, index: int) -> Mapping[str, Any]:
        return self.sampler.draw(index)


def load_batches(
    sampler: TrainingSampler, schedule: Schedule, steps: range, fabric: Fabric
) -> Generator[dict[str, Tensor], None, None]:
    """Yield this process's `schedule.accumulation` batches from `sampler` for each of `steps`.

    The tensors are on `fabric.device`.
    """
    local_batch_size, remainder = divmod(schedule.batch_size, schedule.accumulation * fabric.world_size)
    if remainder:
        raise TrainingError(
            f"schedule.batch_size ({schedule.batch_size}) must be a multiple of schedule.accumulation"
            f" ({schedule.accumulation}) times the process count ({fabric.world_size}).",
            "Change schedule.batch_size or schedule.accumulation.",
        )
    starts = range(
        steps.start * schedule.batch_size + fabric.global_rank * local_batch_size,
        steps.stop * schedule.batch_size,
        local_batch_size * fabric.world_size,
    )
    worker_count = _get_worker_count(schedule.hardware.workers, fabric)
    loader = DataLoader(
        _SamplerDataset(sampler),
        batch_sampler=(list(range(start, start + local_batch_size)) for start in starts),
        num_workers=worker_count,
        multiprocessing_context=_START_METHOD if worker_count else None,
        worker_init_fn=ignore_stop_signals,
        pin_memory=fabric.device.type == "cuda",
    )
    # OpenCV's thread pool is stopped during the fork: a worker would inherit it without its threads.
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    batches = iter(loader)
    cv2.setNumThreads(thread_count)
    for batch in batches:
        yield {name: values.to(fabric.device, non_blocking=True) for name, values in batch.items()}


def _get_worker_count(requested_count: int | None, fabric: Fabric) -> int:
    if requested_count is not None:
        return requested_count
    cpu_count = get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    # On a CPU the model itself needs most of them.
    return min(_MAX_WORKER_COUNT, cpu_count // 4 if fabric.device.type == "cpu" else max(1, cpu_count - 2))
