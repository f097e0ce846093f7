"""The service in a subprocess, with the fake verifier."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from tests.service.harness import API_KEY, create_client, wait_until

_SERVE = """
import facevouch.verifier, facevouch.cli.app, facevouch.storage.outbox, facevouch.storage.session_repository
import tests.service.fakes as fakes
facevouch.verifier.Verifier = lambda *_, **__: fakes.FakeVerifier()
facevouch.storage.session_repository.LEASE_SECONDS = facevouch.storage.outbox.CLAIM_SECONDS = {}
facevouch.cli.app.main()
"""


@contextmanager
def run_replica(database, lease_seconds=60, **variables):
    """Yield a client with the API key, whose `process` serves `database` and logs to `log_path`."""

    def find_url():
        log = Path(log_file.name).read_text()
        assert process.poll() is None, log
        return re.search(r"Serving on (http://127.0.0.1:\d+) ", log)

    with (
        NamedTemporaryFile() as log_file,  # a pipe that nobody reads would block the process
        subprocess.Popen(
            [sys.executable, "-c", _SERVE.format(lease_seconds), "serve", "--port", "0", "--db", database],
            cwd=Path(__file__).parents[3],
            env=os.environ | {"FACEVOUCH_API_KEY": API_KEY} | variables,
            stderr=log_file,
        ) as process,
    ):
        try:
            wait_until(find_url, timeout_seconds=120)
            with create_client(find_url()[1]) as client:
                client.process, client.log_path = process, Path(log_file.name)
                yield client
        finally:
            process.kill()
