"""Time from file to verdict, by API and command line: python benchmarks/commands.py SELFIE_VIDEO

The video is looped and scaled into H.264 clips of several sizes, and its first frame is the reference.
A shared machine's speed drifts, so the workloads are interleaved over several rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import av
import numpy as np
from PIL import Image, ImageOps

from facevouch import People, Verifier
from facevouch.media.source import open_media
from facevouch.media.writer import encode_video

CLIPS = {"720p-3s": (720, 3), "720p-30s": (720, 30), "720p-60s": (720, 60), "4k-3s": (2160, 3)}
COMMAND = Path(sys.executable).with_name("facevouch")


def resize_frame(frame: np.ndarray, short_side: int) -> np.ndarray:
    """Crop and scale `frame` to 16:9 or 9:16, as it is oriented, with `short_side` pixels."""
    size = short_side * 16 // 9, short_side
    return np.array(ImageOps.fit(Image.fromarray(frame), size[::-1] if len(frame) > frame.shape[1] else size))


def write_clip(path: Path, frames: list[np.ndarray], short_side: int, seconds: int) -> None:
    """Loop `frames` for `seconds` at 30 fps and a phone's bit rate, with one key frame a second."""
    resized = [resize_frame(frame, short_side) for frame in frames]
    looped = islice(cycle(resized + resized[::-1]), 30 * seconds)
    options, pixel_count = {"preset": "superfast", "g": "30"}, resized[0][..., 0].size
    path.write_bytes(encode_video(looped, codec="libx264", bit_rate=4 * pixel_count, options=options))


def read_frames(video: Path) -> list[np.ndarray]:
    with open_media(video) as source:
        return list(source.read(range(min(75, len(source.seconds))), 1280))


def write_media(video: Path, directory: Path) -> None:
    frames = read_frames(video)
    for name, size in CLIPS.items():
        write_clip(directory / f"{name}.mp4", frames, *size)
    for name, short_side in (("photo", 720), ("50mp", 5300)):
        Image.fromarray(resize_frame(frames[0], short_side)).save(directory / f"{name}.jpg")


def decode_all_frames(path: Path) -> None:
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def run_command(*arguments: str | Path) -> dict[str, int]:
    process = subprocess.Popen([COMMAND, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) > 1:
        raise SystemExit(f"{arguments} gave an error or a retry")
    return {"peak_mb": usage.ru_maxrss // 1024}


def time_interleaved(kind: str, workloads: dict[str, Callable[[], object]], rounds: int) -> None:
    """Print each workload's median time over `rounds`."""
    times, results = defaultdict(list), {}
    for _ in range(rounds):
        for name, workload in workloads.items():
            start = time.perf_counter()
            results[name] = workload()
            times[name].append(time.perf_counter() - start)
    for name, durations in times.items():
        metrics = {kind: name, "s": round(median(durations), 3)}
        print(json.dumps(metrics | (results[name] if isinstance(results[name], dict) else {})), flush=True)


def create_command_workloads(directory: Path, temporary_directory: Path) -> dict[str, Callable[[], object]]:
    photo, clip, database = (
        directory / "photo.jpg",
        directory / "720p-3s.mp4",
        ["--db", temporary_directory / "people.db"],
    )
    arguments_by_name = {
        "--help": ["--help"],
        **{f"check {name}": ["check", directory / f"{name}.mp4"] for name in CLIPS},
        "check of 20 files": ["check", *[clip] * 20],
        "verify": ["verify", clip, "--reference", photo],
        "people add": ["people", "add", "user-17", photo, *database],
        "people list": ["people", "list", *database],
        "people search": ["people", "search", photo, *database],
        "identify": ["identify", clip, *database],
        "compare": ["compare", photo, photo],
        "enroll 50 MP": ["enroll", directory / "50mp.jpg", "--out", temporary_directory / "template"],
        "explain": ["explain", clip, "--out", temporary_directory / "page.html"],
    }
    return {name: partial(run_command, *arguments) for name, arguments in arguments_by_name.items()}


def create_call_workloads(directory: Path, temporary_directory: Path) -> dict[str, Callable[[], object]]:
    verifier, photo, clip = Verifier(), directory / "photo.jpg", directory / "720p-3s.mp4"
    verifier.load()
    return {
        "check photo": partial(verifier.check, photo),
        "compare": partial(verifier.compare, photo, photo),
        "verify with a photo": partial(verifier.verify, clip, photo),
        "verify with a template": partial(verifier.verify, clip, verifier.enroll(photo)),
        "identify": partial(verifier.identify, clip, People(temporary_directory / "people.db")),
        **{f"check {name}": partial(verifier.check, directory / f"{name}.mp4") for name in CLIPS},
        "decode all of 720p-3s": partial(decode_all_frames, clip),
        "verify 720p-60s": partial(verifier.verify, directory / "720p-60s.mp4", photo),
        "enroll 50 MP": partial(verifier.enroll, directory / "50mp.jpg"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--clips", type=Path, help="a directory that caches the clips between runs")
    options = parser.parse_args()
    # Memory-intensive work runs in another process: a command's peak memory starts from this process's.
    with tempfile.TemporaryDirectory() as temporary_directory, ProcessPoolExecutor(1) as executor:
        directory = options.clips or Path(temporary_directory)
        if not (directory / "50mp.jpg").exists():
            executor.submit(write_media, options.video, directory).result()
        time_interleaved("command", create_command_workloads(directory, Path(temporary_directory)), rounds=3)
        time_interleaved("call", create_call_workloads(directory, Path(temporary_directory)), rounds=11)


if __name__ == "__main__":
    main()
