"""Time this checkout, an earlier release and MiniFASNet in turn, on the same clips.

    python benchmarks/comparison.py BASELINE_PYTHON PEER_CLONE SELFIE_VIDEO...

BASELINE_PYTHON is the interpreter of an environment with the earlier release, PyTorch and OpenCV 4, which
MiniFASNet's detector needs. PEER_CLONE is a clone of minivision-ai/Silent-Face-Anti-Spoofing. Each video is
looped into 3 seconds of 720p, and its first frame is the photo.
"""

import argparse
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from commands import read_frames, resize_frame, write_clip
from PIL import Image

WORKER_PATH = Path(__file__).with_name("comparison_worker.py")
CALLS = ("check_video", "verify_video", "check_photo")
CALL_ROUNDS, PROCESS_ROUNDS = 7, 3


def time_call(worker: subprocess.Popen, call: str, directory: Path) -> float:
    """Return the seconds that `worker` takes for `call` on the files in `directory`."""
    print(call, directory, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def time_process(command: list[str | Path], directory: Path) -> float:
    """Return the seconds that a new worker, started by `command`, takes to check the clip in `directory`."""
    start = time.perf_counter()
    subprocess.run(command, input=f"check_video {directory}\n", text=True, check=True, capture_output=True)
    return time.perf_counter() - start


def write_inputs(video: Path, directory: Path) -> None:
    frames = read_frames(video)
    directory.mkdir()
    write_clip(directory / "clip.mp4", frames, 720, 3)
    Image.fromarray(resize_frame(frames[0], 720)).save(directory / "photo.jpg")


def measure_durations(commands: dict[str, list], directories: list[Path]) -> dict[str, dict[str, list]]:
    """Return the seconds of each run, by call and by the name in `commands`."""
    durations: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(subprocess.Popen(args, **pipes)) for name, args in commands.items()
        }
        for round_index, directory in enumerate(directories[:1] + directories * CALL_ROUNDS):
            for call in CALLS:
                for name, worker in workers.items():
                    if name == "MiniFASNet" and call == "verify_video":
                        continue
                    seconds = time_call(worker, call, directory)
                    if round_index:  # the first round loads the models
                        durations[call][name].append(seconds)
    for directory in directories * PROCESS_ROUNDS:
        for name, command in commands.items():
            durations["new_process"][name].append(time_process(command, directory))
    return durations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("baseline_python", type=Path)
    parser.add_argument("peer_clone", type=Path)
    parser.add_argument("videos", type=Path, nargs="+")
    options = parser.parse_args()
    commands = {
        "current": [sys.executable, WORKER_PATH],
        "baseline": [options.baseline_python, WORKER_PATH],
        "MiniFASNet": [options.baseline_python, WORKER_PATH, options.peer_clone],
    }
    with TemporaryDirectory() as root:
        directories = [Path(root, str(index)) for index in range(len(options.videos))]
        for video, directory in zip(options.videos, directories, strict=True):
            write_inputs(video, directory)
        for call, durations in measure_durations(commands, directories).items():
            medians = {name: median(values) for name, values in durations.items()}
            cells = ", ".join(f"{name} {1000 * seconds:.0f} ms" for name, seconds in medians.items())
            print(f"{call}: {cells}; {medians['current'] / medians['baseline']:.2f} of the baseline")


if __name__ == "__main__":
    main()
