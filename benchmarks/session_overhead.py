"""The time that the lockout, events, keys, idempotency, webhooks and logs add to one sign-in.

    python benchmarks/session_overhead.py BASELINE/src --video LIVE.mp4 [--databases URL URL] [--sessions 300]

BASELINE is a checkout that has none of them, such as release 0.3.0. Sign-ins alternate between a server of
each version: create a session for a person, upload, and delete it. Both servers repeat their first verdict,
so the models' time is left out. By default each has a new SQLite file; `--databases` takes two empty ones.
"""

import argparse
import secrets
import threading
import time
from base64 import b64encode
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
from service import TIMEOUT_SECONDS, print_metrics, run_server

from facevouch.storage.api_keys import add_key
from facevouch.storage.database import Database

_REPEAT_FIRST_VERDICT = """
from facevouch.verifier import Verifier
verify, verdicts = Verifier.verify, []
def repeat_first_verdict(*arguments, **options):
    if not verdicts:
        verdicts.append(verify(*arguments, **options))
    return verdicts[0]
Verifier.verify = repeat_first_verdict
"""


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def time_sign_in(client: httpx.Client, media: bytes) -> float:
    """Return the milliseconds that the three requests of a sign-in with `media` take."""
    start_time = time.perf_counter()
    headers = {"Idempotency-Key": secrets.token_hex(16)}
    session = client.post("/v1/sessions?person=user&challenge=false", headers=headers).json()
    client.post(
        "/v1/capture", headers={"Authorization": f"Bearer {session['token']}"}, files={"media": media}
    )
    decision = client.delete(f"/v1/sessions/{session['id']}").json()["result"]["decision"]
    assert decision == "accept", decision
    return 1000 * (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("--video", type=Path, required=True, help="Of a live person.")
    parser.add_argument("--databases", nargs=2, metavar="URL")
    parser.add_argument("--sessions", type=int, default=300)
    arguments = parser.parse_args()
    video = arguments.video.read_bytes()
    with ExitStack() as stack:
        directory = stack.enter_context(TemporaryDirectory())
        databases = arguments.databases or [f"{directory}/baseline.db", f"{directory}/current.db"]
        with closing(Database(databases[1])) as database:
            key = add_key(database, "benchmark", ["verify", "people:write"])
        receiver = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler))
        threading.Thread(target=receiver.serve_forever).start()
        stack.callback(receiver.shutdown)
        baseline_variables = {"PYTHONPATH": str(arguments.baseline), "FACEVOUCH_API_KEY": key}
        current_variables = {
            "FACEVOUCH_WEBHOOK_URL": f"http://127.0.0.1:{receiver.server_port}",
            "FACEVOUCH_WEBHOOK_SECRET": "whsec_" + b64encode(secrets.token_bytes(32)).decode(),
        }
        clients, processes, headers = [], [], {"Authorization": f"Bearer {key}"}
        for location, variables in zip(databases, (baseline_variables, current_variables), strict=True):
            server = run_server([f"--db={location}"], prelude=_REPEAT_FIRST_VERDICT, variables=variables)
            url, process = stack.enter_context(server)
            processes.append(process)
            client = httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False)
            clients.append(stack.enter_context(client))
            client.put("/v1/people/user", files={"photos": video}).raise_for_status()
            time_sign_in(client, video)
        cpu_before = [sum(process.cpu_times()[:2]) for process in processes]
        durations = np.array(
            [[time_sign_in(client, b"unread") for client in clients] for _ in range(arguments.sessions)]
        )
        cpu_seconds = np.subtract([sum(process.cpu_times()[:2]) for process in processes], cpu_before)
        baseline_ms, current_ms = np.median(durations, axis=0)
        print_metrics(
            sessions=arguments.sessions,
            baseline_median_ms=baseline_ms,
            current_median_ms=current_ms,
            added_median_ms=current_ms - baseline_ms,
            added_mean_ms=np.diff(durations).mean(),
            added_cpu_ms=1000 * np.diff(cpu_seconds)[0] / arguments.sessions,  # includes sending the webhooks
        )


if __name__ == "__main__":
    main()
