"""The driver: lists the inputs, skips those that have a row, and stores the rows of the rest."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

from facevouch.batch.inputs import InputSource
from facevouch.batch.job import Job, Row, Task, TaskOptions
from facevouch.batch.local_executor import compute_rows_locally
from facevouch.batch.locations import parse_location
from facevouch.batch.output_directory import OutputDirectory
from facevouch.batch.pending import PendingInputs
from facevouch.batch.ray_executor import compute_rows_on_ray
from facevouch.errors import DataError
from facevouch.progress import track_progress

log = logging.getLogger(__name__)


def run_batch(
    inputs: str,
    output_directory: str,
    options: TaskOptions,
    *,
    ray_address: str | None = None,
    worker_count: int | None = None,
    retry_errors: bool = False,
) -> Counter[str]:
    """Run or resume a batch. Return the number of rows of each outcome, those of earlier runs included.

    Args:
        inputs: The path or URI of a directory tree or a CSV file.
        output_directory: The path or URI of the output directory.
        options: The task and its models.
        ray_address: The Ray cluster to run on; None for this machine.
        worker_count: The number of worker processes; by default one for each CPU.
        retry_errors: Whether the inputs of stored error rows are processed again.
    """
    source, output = InputSource.from_argument(inputs), OutputDirectory(parse_location(output_directory))
    compute_rows = partial(compute_rows_on_ray, address=ray_address) if ray_address else compute_rows_locally
    counts: Counter[str] = Counter()

    def count_outcomes(rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            counts["error" if "error" in row else row.get("decision", "enrolled")] += 1
            yield row

    log.info("Listing the inputs in %s", source.location)
    with closing(
        PendingInputs(source.iterate_inputs(options.task == Task.VERIFY, output.location))
    ) as pending:
        if not pending:
            raise DataError(f"{source.location} holds no files outside the output directory.")
        settings = options.compute_settings()
        with output.acquire_lock():
            prefix = output.register_settings(
                settings | {"inputs": str(source.location.resolve())}, source.prefix
            )
            job = Job(options, replace(source, prefix=prefix), output.location, settings)
            for row in count_outcomes(output.read_rows(delete_errors=retry_errors)):
                pending.discard(job.get_input(row))
            log.info("%d inputs to process, %d already done", len(pending), counts.total())
            if pending:
                with closing(compute_rows(job, pending, worker_count)) as rows:
                    output.write_rows(count_outcomes(track_progress(rows, "Processing", len(pending))))
    return counts
