"""Runs a job on this machine, with one worker process for each CPU."""

from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from queue import SimpleQueue

from facevouch.batch.inputs import BatchInput
from facevouch.batch.job import Job, Row
from facevouch.batch.pending import PendingInputs
from facevouch.batch.worker import WORKERS_PER_GPU, WorkerProcess
from facevouch.concurrency import get_cpu_count, open_thread_pool

_QUEUED_INPUTS_PER_WORKER = 8  # the workers stay busy while the consumer writes a part file


def compute_rows_locally(job: Job, inputs: PendingInputs, worker_count: int | None = None) -> Generator[Row]:
    """Yield the row of each of `inputs` in order of completion, from `worker_count` processes."""
    cpu_count = get_cpu_count()
    default_count = cpu_count if job.options.device == "cpu" else min(cpu_count, WORKERS_PER_GPU)
    worker_count = min(worker_count or default_count, len(inputs))
    workers = [WorkerProcess(job, max(1, cpu_count // worker_count)) for _ in range(worker_count)]
    idle_workers: SimpleQueue[WorkerProcess] = SimpleQueue()
    for worker in workers:
        idle_workers.put(worker)

    def compute_row(batch_input: BatchInput) -> Row:
        worker = idle_workers.get()
        try:
            return worker.compute_row(batch_input)
        finally:
            idle_workers.put(worker)

    remaining_inputs = iter(inputs)
    running: set[Future[Row]] = set()
    try:
        with open_thread_pool(worker_count) as pool:
            try:
                while True:
                    free_count = _QUEUED_INPUTS_PER_WORKER * worker_count - len(running)
                    running |= {
                        pool.submit(compute_row, item) for item in islice(remaining_inputs, free_count)
                    }
                    if not running:
                        return
                    completed, running = wait(running, return_when=FIRST_COMPLETED)
                    yield from (future.result() for future in completed)
            finally:
                for worker in workers:  # or the pool would wait for the inputs in progress
                    worker.kill()
    finally:
        for worker in workers:
            worker.close()
