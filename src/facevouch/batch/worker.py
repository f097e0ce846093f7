"""A subprocess that runs an `InputProcessor`, so that an input that crashes a decoder costs only its own row.

It reads pickles from standard input, the job and then each input, and answers each with one pickle.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, Any, cast

from facevouch.batch.inputs import BatchInput
from facevouch.batch.job import Job, Row
from facevouch.batch.processor import InputProcessor
from facevouch.errors import FacevouchError, SetupError

_MAX_ATTEMPTS = 3
WORKERS_PER_GPU = 4  # each has its own CUDA context; decoding on the CPU is most of their time


class WorkerProcess:
    """Computes the rows of `job`, one at a time, on `cpu_count` CPUs. The subprocess starts on first use."""

    def __init__(self, job: Job, cpu_count: int = 1) -> None:
        self._job = job
        # `get_cpu_count` obeys the first variable, and with it ONNX Runtime and the decoders.
        variables = (
            "LOKY_MAX_CPU_COUNT",
            "OMP_NUM_THREADS",
            "OPENBLAS_NUM_THREADS",
            "OPENCV_FOR_THREADS_NUM",
        )
        self._environment = os.environ | job.environment | dict.fromkeys(variables, str(cpu_count))
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._is_stopped = False

    def compute_row(self, batch_input: BatchInput) -> Row:
        """Return the row of `batch_input`. If the subprocess dies, a new one tries again, up to 3 times."""
        for _ in range(_MAX_ATTEMPTS):
            is_loaded = self._process is not None
            try:
                if not is_loaded:
                    self._start_process()
                    self._send_request(self._job)
                    is_loaded = True
                return self._send_request(batch_input)
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                exit_code = self._reap_process()
        problem = f"The worker process died {_MAX_ATTEMPTS} times, last with exit code {exit_code},"
        if not is_loaded:
            raise SetupError(f"{problem} while it loaded the models.", "If memory is short, lower --workers.")
        return self._job.create_row(batch_input, {"error": f"{problem} on this input."})

    def kill(self) -> None:
        """Kill the subprocess and prevent a restart. Another thread's `compute_row` then raises."""
        with self._lock:
            self._is_stopped = True
            if self._process:
                self._process.kill()

    def close(self) -> None:
        """Kill the subprocess and release its pipes. No `compute_row` may be running."""
        if self._process:
            self._reap_process()

    def _start_process(self) -> None:
        with self._lock:
            if self._is_stopped:
                raise SetupError("The batch was stopped.")
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
                process_group=0,  # Ctrl-C reaches only the parent
            )

    def _send_request(self, request: Job | BatchInput) -> Any:
        assert self._process
        _write_pickle(cast(IO[bytes], self._process.stdin), request)
        response = pickle.load(cast(IO[bytes], self._process.stdout))
        if isinstance(response, Exception):
            self._reap_process()
            raise response
        return response

    def _reap_process(self) -> int:
        with self._lock:
            process, self._process = self._process, None
        assert process
        with suppress(BrokenPipeError), process:  # closes the pipes, and waits
            process.kill()
        return process.returncode


def _write_pickle(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve_requests() -> None:
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's output must not corrupt the responses
    try:
        processor = InputProcessor(pickle.load(sys.stdin.buffer))
        _write_pickle(responses, None)
        while True:
            _write_pickle(responses, processor.compute_row(pickle.load(sys.stdin.buffer)))
    except (EOFError, BrokenPipeError):  # the parent died
        os._exit(0)
    except (FacevouchError, OSError, MemoryError) as error:
        _write_pickle(responses, error)


if __name__ == "__main__":
    _serve_requests()
