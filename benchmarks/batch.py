"""`facevouch batch`, on this machine and on a Ray cluster of two nodes on it. Run it from the clone's root.

    python -m benchmarks.batch verdicts CLIPS    equality with `check`, also after kills, and speed
    python -m benchmarks.batch memory            peak memory by number of rows

The Ray nodes have one CPU each, so the local runs are limited to two CPUs too.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from PIL import Image

from facevouch import Verifier
from facevouch.data.table import write_table
from facevouch.demo import load_portrait
from tests.batch.ray_cluster import start_cluster
from tests.batch.support import read_rows

COMMAND = Path(sys.executable).with_name("facevouch")
POLL_SECONDS = 0.2
VALID_FILE_INTERVAL = 200


def print_metrics(name: str, **metrics: object) -> None:
    print(json.dumps({"name": name, **metrics}), flush=True)


def iterate_executors(names: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each of `names` with its arguments. The cluster runs only during its own turn."""
    if "local" in names:
        yield "local", []
    if "ray" in names:
        with start_cluster() as address:
            yield "ray", ["--ray", address]


def start_batch(inputs: Path, output_directory: Path, arguments: list[str]) -> subprocess.Popen:
    return subprocess.Popen(
        [COMMAND, "batch", inputs, "--out", output_directory, *arguments], stdout=sys.stderr
    )


def find_workers() -> list[psutil.Process]:
    """Return the worker processes that descend from this one, through a driver or a Ray node."""
    workers = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "facevouch.batch.worker" in process.cmdline():
                workers.append(process)
    return workers


def wait_for_rows(driver: subprocess.Popen, output_directory: Path, row_count: int) -> None:
    while len(read_rows(output_directory)) < row_count:
        if driver.poll() is not None:
            raise SystemExit(f"The driver exited with {driver.returncode} before it was killed.")
        time.sleep(POLL_SECONDS)


def compare_rows(output_directory: Path, expected: dict[str, dict]) -> dict[str, int]:
    rows = read_rows(output_directory)
    counts = Counter(row["input"] for row in rows)
    return {
        "rows": len(rows),
        "missing": len(expected.keys() - counts.keys()),
        "repeated": len(rows) - len(counts),
        "other_decision": sum(row.get("decision") != expected[row["input"]].get("decision") for row in rows),
        "not_identical": sum(row != expected[row["input"]] for row in rows),
    }


def compute_steady_rate(output_directory: Path) -> float | None:
    """Return the rows a second after the first part file, which excludes start-up."""
    first, *later = sorted(output_directory.glob("*.jsonl"))
    if not later:
        return None
    row_count = sum(len(part.read_bytes().splitlines()) for part in later)
    return round(row_count / (later[-1].stat().st_mtime - first.stat().st_mtime), 2)


def time_warm_calls(clips: list[str]) -> None:
    verifier = Verifier()
    verifier.check(clips[0])
    start = time.perf_counter()
    for clip in clips:
        verifier.check(clip)
    print_metrics("warm calls, in sequence", rows_per_s=round(len(clips) / (time.perf_counter() - start), 2))


def measure_verdicts(options: argparse.Namespace, directory: Path) -> None:
    clips = sorted(map(str, options.clips.absolute().rglob("*.mp4")))[: options.count]
    inputs = directory / "clips.csv"
    write_table(inputs, ["path"], zip(clips))
    start = time.perf_counter()
    lines = subprocess.run([COMMAND, "check", "--json", *clips], stdout=subprocess.PIPE).stdout.splitlines()
    rate = round(len(clips) / (time.perf_counter() - start), 2)
    expected = dict(zip(clips, map(json.loads, lines), strict=True))
    print_metrics(
        "check", rows_per_s=rate, decisions=Counter(row.get("decision") for row in expected.values())
    )
    time_warm_calls(clips)

    for name, arguments in iterate_executors(options.executors):
        output_directory, start = directory / name, time.perf_counter()
        start_batch(inputs, output_directory, arguments).wait()
        print_metrics(
            name,
            rows_per_s=round(len(clips) / (time.perf_counter() - start), 2),
            rows_per_s_after_start_up=compute_steady_rate(output_directory),
            **compare_rows(output_directory, expected),
        )

        output_directory = directory / f"{name}-killed"
        driver = start_batch(inputs, output_directory, arguments)
        wait_for_rows(driver, output_directory, len(clips) // 4)
        worker = find_workers()[0]
        (worker.parent() if name == "ray" else worker).kill()  # on Ray, the actor
        wait_for_rows(driver, output_directory, len(clips) // 2)
        driver.kill()
        driver.wait()
        stored_count = len(read_rows(output_directory))
        start_batch(inputs, output_directory, arguments).wait()
        comparison = compare_rows(output_directory, expected)
        print_metrics(f"{name}, a worker and the driver killed", rows_at_kill=stored_count, **comparison)


def write_inputs(directory: Path, count: int) -> None:
    """Write `count` files, and beside them a CSV file. Most are corrupt images, which are quick to reject."""
    paths = [directory / f"{index // 1000:04d}" / f"selfie-{index:032d}.jpg" for index in range(count)]
    Image.fromarray(load_portrait()).save(portrait := BytesIO(), "JPEG")
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(portrait.getvalue()[: 100 if index % VALID_FILE_INTERVAL else None])
    write_table(directory.with_suffix(".csv"), ["path"], zip(paths))


def measure_peak_memory(driver: subprocess.Popen) -> dict[str, int]:
    """Sample the resident memory of `driver` and of its largest worker until it exits."""
    driver_bytes = worker_bytes = 0
    while driver.poll() is None:
        with suppress(psutil.NoSuchProcess):
            driver_bytes = max(driver_bytes, psutil.Process(driver.pid).memory_info().rss)
            worker_bytes = max([worker_bytes, *(worker.memory_info().rss for worker in find_workers())])
        time.sleep(POLL_SECONDS)
    return {"driver_mb": driver_bytes // 10**6, "worker_mb": worker_bytes // 10**6}


def measure_memory(options: argparse.Namespace, directory: Path) -> None:
    for count in options.counts:
        write_inputs(directory / str(count), count)
    for name, arguments in iterate_executors(options.executors):
        for kind, count in product(options.kinds, options.counts):
            inputs = directory / (f"{count}.csv" if kind == "csv" else str(count))
            output_directory = directory / f"{name}-{kind}-{count}"
            for phase in ("run", "resume with nothing left"):
                start = time.perf_counter()
                memory = measure_peak_memory(start_batch(inputs, output_directory, arguments))
                seconds = round(time.perf_counter() - start, 1)
                print_metrics(
                    f"{name}, {kind}, {phase}", rows=len(read_rows(output_directory)), s=seconds, **memory
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    verdicts, memory = commands.add_parser("verdicts"), commands.add_parser("memory")
    verdicts.add_argument("clips", type=Path, help="a directory tree of MP4 files")
    verdicts.add_argument("--count", type=int, default=300)
    memory.add_argument("--counts", type=int, nargs="+", default=[1000, 100_000])
    memory.add_argument("--kinds", nargs="+", choices=["csv", "tree"], default=["csv", "tree"])
    for command, measure in ((verdicts, measure_verdicts), (memory, measure_memory)):
        command.add_argument("--executors", nargs="+", choices=["local", "ray"], default=["local", "ray"])
        command.set_defaults(measure=measure)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with TemporaryDirectory() as directory:
        options.measure(options, Path(directory))


if __name__ == "__main__":
    main()
