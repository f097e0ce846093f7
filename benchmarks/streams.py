"""Concurrent streams: simulated users follow a real service's prompts, at 10 frames a second.

    python benchmarks/streams.py CORPUS [--at-once 1 5 10] [--rounds 3]

It starts and stops its own server. The client shares the machine, and sends JPEGs that were made beforehand.
"""

import argparse
import asyncio
import json
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, cycle, islice
from pathlib import Path

import cv2
import httpx
import numpy as np
import psutil
from capture.simulated_users import SimulatedUser, load_simulated_users
from service import TIMEOUT_SECONDS, print_metrics, run_server
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

FRAME_RATE, MAX_SIDE, MAX_FRAMES_IN_FLIGHT = 10, 640, 2  # as in the capture page


@dataclass
class AttemptStats:
    outcome: str = ""
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)  # of each frame; the last is the verdict's


def encode_jpeg(image: np.ndarray) -> bytes:
    scale = MAX_SIDE / max(image.shape[:2])
    image = cv2.resize(image[..., ::-1], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


async def open_session(client: httpx.AsyncClient, person: SimulatedUser) -> dict:
    response = await client.post("/v1/sessions", files={"reference": encode_jpeg(person.reference)})
    return response.raise_for_status().json()


async def run_attempt(
    client: httpx.AsyncClient, session: dict, person: SimulatedUser, **options: object
) -> AttemptStats:
    attempt, url = (
        AttemptStats(),
        f"ws{str(client.base_url).removeprefix('http').rstrip('/')}/v1/capture/stream",
    )
    async with connect(url, proxy=None, compression=None, **options) as socket:
        await socket.send(json.dumps({"token": session["token"]}))
        started, last_message = time.monotonic(), json.loads(await socket.recv())
        if last_message["type"] == "ready":
            last_message = await follow_prompts(socket, person, attempt.latencies)
        attempt.seconds = time.monotonic() - started
    result = (await client.delete(f"/v1/sessions/{session['id']}")).json()["result"]
    attempt.outcome = (
        last_message.get("code")
        or ",".join(advice["reason"] for advice in last_message["guidance"])
        or result["decision"]
    )
    return attempt


async def follow_prompts(socket: ClientConnection, person: SimulatedUser, latencies: list[float]) -> dict:
    """Returns the service's last message."""
    started, message, send_times = time.monotonic(), {}, deque()

    async def send_frames() -> None:
        with suppress(ConnectionClosed):
            for index in count():
                await asyncio.sleep(started + index / FRAME_RATE - time.monotonic())
                frame = person.get_frame(time.monotonic() - started, message.get("prompt"))
                if len(send_times) < MAX_FRAMES_IN_FLIGHT:
                    send_times.append(time.monotonic())
                    await socket.send(frame)

    camera = asyncio.create_task(send_frames())
    while message.get("type", "step") == "step":
        message = json.loads(await socket.recv())
        latencies.append(time.monotonic() - send_times.popleft())
    camera.cancel()
    return message


async def measure(
    client: httpx.AsyncClient, server: psutil.Process, groups: list[list[SimulatedUser]]
) -> None:
    """The users of each of `groups` start together, so that their verdicts are computed concurrently."""
    attempts, busy_seconds, peak_bytes = [], 0.0, 0
    for group in groups:
        sessions = [await open_session(client, person) for person in group]
        before = sum(server.cpu_times()[:2])
        attempts += await asyncio.gather(*map(run_attempt, cycle([client]), sessions, group))
        busy_seconds += sum(server.cpu_times()[:2]) - before
        peak_bytes = max(peak_bytes, server.memory_info().rss)
    frames = 1000 * np.array([wait for attempt in attempts for wait in attempt.latencies[:-1]])
    print_metrics(
        at_once=len(groups[0]),
        outcomes=Counter(attempt.outcome for attempt in attempts),
        median_seconds=np.median([attempt.seconds for attempt in attempts]),
        frames_a_second=len(frames) / sum(attempt.seconds for attempt in attempts),
        frame_median_ms=np.median(frames),
        frame_p99_ms=np.percentile(frames, 99),
        verdict_median_ms=1000
        * np.median([attempt.latencies[-1] for attempt in attempts if attempt.latencies]),
        cpu_seconds_each=busy_seconds / len(attempts),
        memory_after_mb=peak_bytes >> 20,
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--at-once", type=int, nargs="+", default=[1, 5, 10])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    users = [person.map_frames(encode_jpeg) for person in load_simulated_users(arguments.corpus)]
    with run_server([f"--captures={max(arguments.at_once)}"]) as (url, server):
        async with httpx.AsyncClient(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
            for size in arguments.at_once:
                people = (person.copy_with_reset_state() for person in cycle(users))
                await measure(client, server, [list(islice(people, size)) for _ in range(arguments.rounds)])


if __name__ == "__main__":
    asyncio.run(main())
