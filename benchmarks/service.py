"""Measure `facevouch serve` on loopback: throughput against the library, overload, routes and memory.

    python benchmarks/service.py [--video FILE] [--part load|routes|memory] [--requests 1000]

It starts and stops its own server. With no video it makes 3 seconds of 720p from the demo portrait.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import httpx
import numpy as np
import psutil

from facevouch import Template, Verifier
from facevouch.demo import load_portrait
from facevouch.media.writer import encode_video

CALLS_PER_ROUND = 24
OVERLOAD_SECONDS = 10
TIMEOUT_SECONDS = 120


def make_video() -> bytes:
    image = cv2.resize(load_portrait(), (1280, 1500))
    y, x = np.indices((720, 1280), dtype=np.float32)
    fields = (
        (1.6 * x - 380 + 9 * np.sin(y / 40 + phase), 1.6 * y + 7 * np.sin(x / 30 + 2 * phase))
        for phase in np.linspace(0, 3, 90).tolist()
    )
    frames = (cv2.remap(image, *field, cv2.INTER_LINEAR) for field in fields)
    return encode_video(frames, codec="libx264", options={"preset": "veryfast"})


@contextmanager
def run_server(
    options: list[str], key: str = "", prelude: str = "", variables: dict[str, str] | None = None
) -> Iterator[tuple[str, psutil.Process]]:
    """Yield the URL and process of a server run with `options` and the API key `key`.

    It first runs the Python code `prelude`, with the further environment `variables`. Afterwards, report its
    warnings and what it left on disk.
    """
    program = f"{prelude}\nfrom facevouch.cli.app import main; main()"
    command = [sys.executable, "-c", program, "serve", "--port", "0"]
    with (
        TemporaryDirectory() as temporary_directory,
        TemporaryDirectory() as data_directory,
        ThreadPoolExecutor(1) as reader,
    ):
        environment = os.environ | {
            "TMPDIR": temporary_directory,
            "FACEVOUCH_API_KEY": key,
            "FACEVOUCH_DATABASE": f"{data_directory}/db",
            **(variables or {}),
        }
        server = subprocess.Popen(command + options, env=environment, stderr=subprocess.PIPE, text=True)
        try:
            url = next(match[1] for line in server.stderr if (match := re.search(r"Serving on (\S+)", line)))
            log = reader.submit(server.stderr.read)
            yield url, psutil.Process(server.pid)
        finally:
            server.terminate()
        print_metrics(
            exit_code=server.wait(),
            warnings=[line for line in log.result().splitlines() if '"level": "info"' not in line],
            files_left=len(list(Path(temporary_directory).iterdir())),
        )


async def post_check(client: httpx.AsyncClient, media: bytes) -> httpx.Response:
    return await client.post("/v1/check", files={"media": media})


async def measure_load(client: httpx.AsyncClient, verifier: Verifier, video: bytes) -> None:
    """Report the best of three interleaved rounds. The library runs with one thread and with two."""

    async def post_checks(calls: int) -> list[dict]:
        return [(await post_check(client, video)).json() for _ in range(calls)]

    expected, library, service = verifier.check(video).to_dict(), 0.0, 0.0
    assert expected["score"] is not None, f"The video never reaches the model: {expected}"
    for _ in range(3):
        for threads in (1, 2):
            with ThreadPoolExecutor(threads) as pool:
                started = time.perf_counter()
                list(pool.map(verifier.check, [video] * CALLS_PER_ROUND))
                library = max(library, CALLS_PER_ROUND / (time.perf_counter() - started))
        started = time.perf_counter()
        responses = await asyncio.gather(*(post_checks(CALLS_PER_ROUND // 4) for _ in range(4)))
        service = max(service, CALLS_PER_ROUND / (time.perf_counter() - started))
        assert all(response == expected for batch in responses for response in batch), (
            "Concurrent results differ."
        )
    print_metrics(library_per_second=library, service_per_second=service, ratio=service / library)

    uploads, probes = [], []
    async with asyncio.TaskGroup() as group:
        started = time.perf_counter()
        for index in range(round(10 * service * OVERLOAD_SECONDS)):
            await asyncio.sleep(started + index / (10 * service) - time.perf_counter())
            uploads.append(group.create_task(post_check(client, video)))
            if index % 5 == 0:
                probes.append(group.create_task(client.get("/healthz")))
    for name, tasks in (("check", uploads), ("healthz", probes)):
        responses = [task.result() for task in tasks]
        for status in sorted({response.status_code for response in responses}):
            latencies = [1000 * a.elapsed.total_seconds() for a in responses if a.status_code == status]
            print_metrics(
                overload=name,
                status=status,
                count=len(latencies),
                median_ms=np.median(latencies),
                worst_ms=max(latencies),
            )


def generate_non_mated_templates(example: Template) -> Iterator[bytes]:
    """Yield template files with random vectors, of the same model and length as `example`."""
    rng = np.random.default_rng(0)
    while True:
        vector = rng.normal(size=len(example.vector))
        yield Template(vector / np.linalg.norm(vector), False, example.model).to_bytes()


async def measure_routes(client: httpx.AsyncClient, video: bytes, people: int) -> None:
    """One request at a time. A template in place of a photo excludes the models' latency."""
    photo, latencies = cv2.imencode(".jpg", load_portrait()[..., ::-1])[1].tobytes(), defaultdict(list)

    async def time_request(name: str, method: str, path: str, **options: object) -> httpx.Response:
        response = (await client.request(method, f"/v1/{path}", **options)).raise_for_status()
        latencies[name].append(1000 * response.elapsed.total_seconds())
        return response

    template = (await client.post("/v1/enroll", files={"photos": photo})).content
    for index, non_mated_template in enumerate(
        islice(generate_non_mated_templates(Template.from_bytes(template)), people)
    ):
        await time_request("add a template", "PUT", f"people/{index}", files={"photos": non_mated_template})
    for _ in range(CALLS_PER_ROUND):
        await time_request("add a photo", "PUT", "people/owner", files={"photos": photo})
        await time_request("list 100", "GET", "people")
        await time_request("compare photos", "POST", "compare", files={"a": photo, "b": photo})
        await time_request("search a photo", "POST", "search", files={"media": photo})
        await time_request("search a template", "POST", "search", files={"media": template})
        await time_request("verify", "POST", "verify", files={"media": video, "reference": template})
        await time_request("identify", "POST", "identify", files={"media": video})
        session_body = (
            await time_request("open a session", "POST", "sessions?person=owner&challenge=false")
        ).json()
        browser = {"Authorization": f"Bearer {session_body['token']}"}
        await time_request("read its state", "GET", "capture", headers=browser)
        await time_request("upload to it", "POST", "capture", headers=browser, files={"media": video})
        await time_request("delete it", "DELETE", f"sessions/{session_body['id']}")
        await time_request("remove a person", "DELETE", "people/owner")
    for name, values in latencies.items():
        print_metrics(
            route=name, people=people, count=len(values), median_ms=np.median(values), worst_ms=max(values)
        )


async def measure_memory(client: httpx.AsyncClient, server: psutil.Process, video: bytes, count: int) -> None:
    photo = cv2.imencode(".jpg", load_portrait()[..., ::-1])[1].tobytes()
    rng, statuses = np.random.default_rng(0), Counter()

    async def send(path: str, headers: dict | None = None, **files: bytes) -> httpx.Response:
        response = await client.post(path, files=files, headers=headers)
        statuses[response.status_code] += 1
        return response

    async def run_session() -> None:
        session_body = (await send("/v1/sessions?challenge=false", reference=photo)).json()
        await send("/v1/capture", {"Authorization": f"Bearer {session_body['token']}"}, media=video)

    async def drop_upload(fraction: float) -> None:
        request = client.build_request("POST", "/v1/check", files={"media": video})
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        body = request.read()
        _, writer = await asyncio.open_connection(request.url.host, request.url.port)
        writer.write(f"POST /v1/check HTTP/1.1\r\n{head}\r\n".encode() + body[: int(fraction * len(body))])
        writer.close()
        await writer.wait_closed()
        statuses["dropped"] += 1

    def flip_bits(content: bytes) -> bytes:
        corrupted = np.frombuffer(content, np.uint8).copy()
        corrupted[rng.integers(len(corrupted), size=rng.choice([2, 200]))] ^= 16
        return corrupted.tobytes()

    scenarios = [
        run_session,
        lambda: send("/v1/check", media=flip_bits(video)),
        lambda: send("/v1/check", media=flip_bits(photo)),
        lambda: send("/v1/check", media=video[: rng.integers(len(video))]),
        lambda: send("/v1/check", media=rng.bytes(2_000_000)),
        lambda: send("/v1/verify", media=video, reference=b"not a picture"),
        lambda: send("/v1/compare", a=photo, b=photo),
        lambda: drop_upload(rng.random()),
        lambda: drop_upload(1),
    ]
    rss_samples = []
    while statuses.total() < count:
        await asyncio.gather(*(scenario() for scenario in scenarios))
        rss_samples.append(server.memory_info().rss >> 20)
    print_metrics(
        statuses=statuses,
        median_mb_by_tenth=[int(np.median(tenth)) for tenth in np.array_split(rss_samples, 10)],
        open_files=server.num_fds(),
        threads=server.num_threads(),
    )


def print_metrics(**metrics: object) -> None:
    rounded = {
        name: round(value, 2) if isinstance(value, float) else value for name, value in metrics.items()
    }
    print(json.dumps(rounded), flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", type=Path)
    parser.add_argument("--part", choices=["load", "routes", "memory"], help="All by default.")
    parser.add_argument("--people", type=int, default=1000, help="Enrolled for the routes part.")
    parser.add_argument("--db", help="An empty database, in place of a temporary SQLite file.")
    parser.add_argument("--requests", type=int, default=1000, help="For the memory part; at least 100.")
    parser.add_argument("--liveness")
    parser.add_argument("--recognition")
    arguments = parser.parse_args()
    video = arguments.video.read_bytes() if arguments.video else make_video()
    models = {
        name: directory for name in ("liveness", "recognition") if (directory := getattr(arguments, name))
    }
    options = [f"--{name}={value}" for name, value in (models | {"db": arguments.db}).items() if value]
    with run_server(options) as (url, server):
        async with httpx.AsyncClient(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
            if arguments.part in (None, "load"):
                await measure_load(client, Verifier(**models), video)
            if arguments.part in (None, "routes"):
                await measure_routes(client, video, arguments.people)
            if arguments.part in (None, "memory"):
                await measure_memory(client, server, video, arguments.requests)


if __name__ == "__main__":
    asyncio.run(main())
