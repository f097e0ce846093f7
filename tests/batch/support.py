"""A stub verifier for batches, whose behaviour is selected by the content of each input file.

`python -m tests.batch.support INPUTS OUTPUT_DIRECTORY [RAY_ADDRESS]` runs a driver with it.
"""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from facevouch.batch.job import TaskOptions
from facevouch.batch.run import run_batch
from facevouch.errors import FaceError, MediaError, ModelError
from facevouch.reasons import Reason

ROOT = Path(__file__).parents[2]


class StubVerifier:
    """Its decision is the input's content. Rows also name the process that computed them."""

    finder = recognisers = None

    def load(self):
        print("A library may write to standard output.", flush=True)

    def check(self, media):
        return _create_result(_run_instruction(media))

    def verify(self, media, reference):
        return _create_result(
            "accept" if _run_instruction(media) == _run_instruction(reference) else "reject"
        )

    def enroll(self, media, live):
        content = _run_instruction(media).encode()
        return SimpleNamespace(to_bytes=lambda: content, masked=False, model="stub")


@dataclass(frozen=True, kw_only=True)
class StubOptions(TaskOptions):
    model: str = "stub"

    def create_verifier(self):
        if self.model == "corrupt":
            raise ModelError("The model is corrupt.")
        if self.model == "crashing":
            os.kill(os.getpid(), signal.SIGKILL)
        return StubVerifier()

    def compute_settings(self):
        return {"task": self.task.value, "model": os.getpid() if self.model == "per-node" else self.model}


def _create_result(decision):
    fields = {"input": None, "decision": decision, "pid": os.getpid(), "parent_pid": os.getppid()}
    return SimpleNamespace(to_dict=lambda: fields)


def _run_instruction(media):
    """Return the content of `media`, after any failure that it names. A `kill` happens only once."""
    if isinstance(media, Path) and not media.is_file():
        raise MediaError(f"Cannot read {media}: no such file.")
    content = (media if isinstance(media, bytes) else media.read_bytes()).decode()
    instruction, _, argument = content.partition(" ")
    if instruction == "corrupt":
        raise MediaError("The video is corrupt.")
    if instruction == "faceless":
        raise FaceError("There is no face.", reasons=(Reason.NO_FACE,))
    if instruction == "bug":
        raise ZeroDivisionError("division by zero")
    if instruction == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if instruction == "sleep":
        time.sleep(float(argument))
        return "live"
    if instruction == "kill":
        media.write_text("live")
        target, _, output_directory = argument.partition(" ")
        if target == "driver":
            wait_until(lambda: read_rows(Path(output_directory)))
            os.kill(int(Path(output_directory).with_suffix(".pid").read_text()), signal.SIGKILL)
        else:
            os.kill(os.getppid() if target == "parent" else os.getpid(), signal.SIGKILL)
        return "live"
    return content


def wait_until(condition, timeout=120):
    """Poll `condition` until it is true, for at most `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def write_files(directory, contents):
    """Write `contents`, which maps relative paths to text, under `directory`."""
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


def read_rows(output_directory):
    """Return the rows of all part files in `output_directory`."""
    parts = sorted(output_directory.glob("*.jsonl"))
    return [json.loads(line) for part in parts for line in part.read_text().splitlines()]


def run_driver(*arguments):
    """Run a driver with the stub in a subprocess, and return its exit code."""
    command = [sys.executable, "-m", "tests.batch.support", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, timeout=400).returncode


if __name__ == "__main__":
    from tests.batch import support  # workers cannot unpickle a class of `__main__`

    inputs, output_directory, *address = sys.argv[1:]
    Path(output_directory).with_suffix(".pid").write_text(str(os.getpid()))
    run_batch(
        inputs, output_directory, support.StubOptions(), ray_address=next(iter(address), None), worker_count=2
    )
