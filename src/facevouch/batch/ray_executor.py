"""Runs a job with Ray Data. Rows return to the driver, so a task that Ray retries cannot repeat a row."""

import logging
import pickle
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import batched, islice
from typing import Any

from facevouch.batch.job import Job, Row
from facevouch.batch.pending import PendingInputs
from facevouch.batch.ray_connection import connect_to_ray
from facevouch.batch.worker import WORKERS_PER_GPU, WorkerProcess
from facevouch.errors import FacevouchError, SetupError

_BLOCKS_PER_WORKER = 32  # so that a worker idles for only a small part of the run, at its end
_MAX_BLOCK_SIZE = 100  # inputs; a worker that is killed repeats its block
_MIN_BLOCKS_PER_DATASET = 2000  # the driver holds one dataset's blocks in memory


class BlockProcessor:
    """The actor of Ray Data. It keeps one worker process, and with it the models of `job`."""

    def __init__(self, job: Job) -> None:
        self._worker = WorkerProcess(job)

    def __call__(self, block: Any) -> Any:
        try:
            return _encode_block([self._worker.compute_row(item) for item in _decode_block(block)])
        except (FacevouchError, OSError, MemoryError) as error:
            return _encode_block([error])  # the driver raises it, without Ray's traceback


def compute_rows_on_ray(
    job: Job, inputs: PendingInputs, worker_count: int | None = None, *, address: str
) -> Generator[Row]:
    """Yield the row of each of `inputs` in order of completion, from `worker_count` actors at `address`."""
    with connect_to_ray(address) as variables:
        import ray.data  # after `connect_to_ray` has set the environment

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        gpu_fraction = 0 if job.options.device == "cpu" else 1 / WORKERS_PER_GPU
        input_count = len(inputs)
        worker_count = min(worker_count or _count_slots(ray.cluster_resources(), gpu_fraction), input_count)
        target_block_count = _BLOCKS_PER_WORKER * worker_count
        block_size = min(max(input_count // target_block_count, 1), _MAX_BLOCK_SIZE)
        blocks = map(_encode_block, batched(inputs, block_size))
        while dataset_blocks := list(islice(blocks, max(_MIN_BLOCKS_PER_DATASET, 2 * target_block_count))):
            dataset = ray.data.from_blocks(dataset_blocks).map_batches(
                BlockProcessor,
                fn_constructor_args=(replace(job, environment=variables),),
                compute=ray.data.ActorPoolStrategy(size=worker_count),
                batch_size=None,
                batch_format="pyarrow",
                num_cpus=1,
                num_gpus=gpu_fraction,
            )
            try:
                for block in dataset.iter_batches(
                    batch_size=None, batch_format="pyarrow", prefetch_batches=0
                ):
                    for row in _decode_block(block):
                        if isinstance(row, Exception):
                            raise row
                        yield row
            except (ray.exceptions.RayError, ray.data.exceptions.ExecutionTimeoutError) as cause:
                raise SetupError(
                    f"Ray failed: {cause}",
                    "Every node needs facevouch with its `batch` extra. The same command resumes the batch.",
                ) from cause


def _count_slots(resources: dict[str, float], gpu_fraction: float) -> int:
    """Return how many actors fit into `resources`; at least one, for which an autoscaler can add a node."""
    slot_count = resources.get("CPU", 0)
    if gpu_fraction:
        slot_count = min(slot_count, resources.get("GPU", 0) / gpu_fraction)
    return max(1, int(slot_count))


def _encode_block(items: Iterable[object]) -> Any:
    """Return a table of the pickled `items`: rows differ in their keys, and paths may not be valid UTF-8."""
    import pyarrow

    return pyarrow.table({"item": list(map(pickle.dumps, items))})


def _decode_block(block: Any) -> Iterator[Any]:
    return map(pickle.loads, block["item"].to_pylist())
