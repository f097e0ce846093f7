"""The time of `GET /v1/events` among a thousand events and among a million.

    python benchmarks/events.py [--database EMPTY_DATABASE_URL] [--events 1000000]

Each request gets a full page of 100. One person has every fifth of the first thousand events, and no other.
"""

import argparse
import time
from contextlib import closing
from itertools import batched
from tempfile import TemporaryDirectory

import httpx
import numpy as np
from rich.progress import track
from service import TIMEOUT_SECONDS, print_metrics, run_server

from facevouch.storage.database import Database
from facevouch.storage.events import record_person_events

SMALL_COUNT, PAGE_SIZE, REQUEST_COUNT = 1000, 100, 200


def insert_events(database: Database, indices: range) -> None:
    """Store one event in `database` for each of `indices`."""
    for batch in track(list(batched(indices, 10_000)), "Storing events", transient=True):
        names = [
            "listed" if index < SMALL_COUNT and index % 5 == 0 else f"user-{index // 10}" for index in batch
        ]
        with database.begin() as connection:
            record_person_events(connection, "person.updated", names)


def time_page(client: httpx.Client, **parameters: object) -> float:
    """Return the median milliseconds of a request with the query `parameters`."""
    durations = []
    for _ in range(REQUEST_COUNT):
        start_time = time.perf_counter()
        response = client.get("/v1/events", params=parameters)
        durations.append(1000 * (time.perf_counter() - start_time))
        assert len(response.json()["events"]) == PAGE_SIZE
    return float(np.median(durations))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", help="By default a new SQLite file.")
    parser.add_argument("--events", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        location = arguments.database or f"{directory}/facevouch.db"
        with (
            closing(Database(location)) as database,
            run_server([f"--db={location}"], key="key") as (url, _),
            httpx.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False) as client,
        ):
            client.headers["Authorization"] = "Bearer key"
            for indices in (range(SMALL_COUNT), range(SMALL_COUNT, arguments.events)):
                insert_events(database, indices)
                print_metrics(
                    events=indices.stop,
                    first_page_ms=time_page(client),
                    middle_page_ms=time_page(client, after=indices.stop // 2),
                    last_page_ms=time_page(client, after=indices.stop - PAGE_SIZE),
                    one_person_ms=time_page(client, person="listed"),
                )


if __name__ == "__main__":
    main()
