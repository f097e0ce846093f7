"""Two `facevouch serve` processes with the shipped models on one database, and requests alternating.

python benchmarks/replicas.py postgresql://USER@HOST/EMPTY_DATABASE --video LIVE.mp4 [--rounds 5]
"""

import argparse
import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path

import httpx
import numpy as np
import psutil
from service import TIMEOUT_SECONDS, generate_non_mated_templates, print_metrics, run_server

from facevouch import Template

REQUEST_COUNT, PERSON_COUNT = 200, 200

Client = httpx.AsyncClient


@asynccontextmanager
async def run_replica(database: str) -> AsyncIterator[tuple[Client, psutil.Process]]:
    with run_server([f"--db={database}"]) as (url, process):
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        async with Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False, limits=limits) as client:
            yield client, process


async def open_session(client: Client, reference: bytes) -> tuple[str, dict[str, str]]:
    session_body = (await client.post("/v1/sessions?challenge=false", files={"reference": reference})).json()
    return f"/v1/sessions/{session_body['id']}", {"Authorization": f"Bearer {session_body['token']}"}


async def count_verdicts(pair: list[Client]) -> int:
    texts = [(await client.get("/metrics")).text for client in pair]
    return sum(map(int, re.findall(r"^facevouch_decisions_total\S+ (\d+)", "".join(texts), re.M)))


async def race_uploads(pair: list[Client], video: bytes, reference: bytes) -> None:
    """Each upload differs in its padding, so that none is treated as a repeat."""
    (path, browser), before = await open_session(pair[0], reference), await count_verdicts(pair)
    uses = await asyncio.gather(
        *(
            pair[n % 2].post("/v1/capture", headers=browser, files={"media": video + bytes(n)})
            for n in range(REQUEST_COUNT)
        )
    )
    reads = await asyncio.gather(*(pair[n % 2].delete(path) for n in range(REQUEST_COUNT)))
    print_metrics(
        uses=Counter(response.status_code for response in uses),
        verdicts=await count_verdicts(pair) - before,
        deletes=Counter(response.status_code for response in reads),
        outcomes=[describe_outcome(response) for response in reads if response.is_success],
    )


async def kill_during_attempt(survivor: Client, database: str, video: bytes, reference: bytes) -> None:
    async def is_checking() -> bool:
        return (await survivor.get("/v1/capture", headers=browser)).raise_for_status().json()["is_checking"]

    async with run_replica(database) as (killed_replica, process):
        path, browser = await open_session(killed_replica, reference)
        upload = asyncio.create_task(
            killed_replica.post("/v1/capture", headers=browser, files={"media": video})
        )
        while not await is_checking():
            await asyncio.sleep(0.01)
        process.kill()
        killed, (lost,) = time.monotonic(), await asyncio.gather(upload, return_exceptions=True)
    while await is_checking():
        await asyncio.sleep(0.05)
    free_after = time.monotonic() - killed
    await survivor.post("/v1/capture", headers=browser, files={"media": video})
    print_metrics(
        killed=type(lost).__name__,
        free_after_seconds=free_after,
        then=describe_outcome(await survivor.delete(path)),
    )


async def add_and_find(pair: list[Client], example: Template) -> None:
    found, gone, latencies = 0, 0, []
    for index, template in enumerate(islice(generate_non_mated_templates(example), PERSON_COUNT)):
        writer, reader = pair[index % 2], pair[1 - index % 2]
        (await writer.put(f"/v1/people/{index}", files={"photos": template})).raise_for_status()
        response = await reader.post("/v1/search", files={"media": template})
        found += [match["person"] for match in response.json()["matches"]] == [str(index)]
        latencies.append(1000 * response.elapsed.total_seconds())
        await writer.delete(f"/v1/people/{index}")
        gone += (await reader.post("/v1/search", files={"media": template})).json()["matches"] == []
    print_metrics(
        added=PERSON_COUNT,
        found_by_next_search=found,
        gone_once_removed=gone,
        search_median_ms=np.median(latencies),
    )


def describe_outcome(response: httpx.Response) -> str:
    return f"{response.json()['result']['decision']}, {response.json()['tries_left']} tries left"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database")
    parser.add_argument("--video", type=Path, required=True, help="Of a live person.")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    video = arguments.video.read_bytes()
    async with run_replica(arguments.database) as (first, _), run_replica(arguments.database) as (second, _):
        reference = (await first.post("/v1/enroll", files={"photos": video})).raise_for_status().content
        for index in range(arguments.rounds):
            await race_uploads([first, second], video, reference)
            await kill_during_attempt([first, second][index % 2], arguments.database, video, reference)
        await add_and_find([first, second], Template.from_bytes(reference))


if __name__ == "__main__":
    asyncio.run(main())
