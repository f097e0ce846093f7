from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from facevouch.service.http import uploads
from tests.service.fakes import LIVE
from tests.service.harness import run_service, wait_until
from tests.service.raw_uploads import PART_HEADER, read_status, start_upload


def test_full_queue_returns_503_while_health_check_succeeds(fake_verifier):
    fake_verifier.gate.clear()
    with run_service(fake_verifier, workers=1, queue=2) as client, ThreadPoolExecutor(3) as pool:
        admitted = [pool.submit(client.upload, "/v1/check", media=LIVE) for _ in range(3)]
        client.wait_for_active_count(3)
        rejected = client.upload("/v1/check", media=LIVE)
        assert (rejected.status_code, rejected.headers["Retry-After"]) == (503, "1")
        assert (client.get("/healthz").status_code, client.get("/readyz").status_code) == (200, 503)
        assert fake_verifier.call_count <= 1
        fake_verifier.gate.set()
        assert [response.result().status_code for response in admitted] == [200] * 3
        assert client.get("/readyz").status_code == 200


def test_size_limit_applies_before_the_upload_ends(fake_verifier):
    chunk = PART_HEADER + bytes(2000)
    with run_service(fake_verifier, max_upload_mb=0.001) as client:
        assert read_status(start_upload(client, "Content-Length: 999999999999", b"")) == 413
        chunked = start_upload(client, "Transfer-Encoding: chunked", b"%x\r\n%b\r\n" % (len(chunk), chunk))
        assert read_status(chunked) == 413


def test_stalled_uploads_and_slow_decoding_time_out(fake_verifier):
    with run_service(fake_verifier, upload_seconds=0.05) as client:
        assert read_status(start_upload(client, "Content-Length: 999", PART_HEADER)) == 408
    with run_service(fake_verifier, decode_seconds=1e-9) as client:
        assert "time limit" in client.upload("/v1/check", media=LIVE).json()["error"]


def test_disconnected_request_frees_its_slot_and_is_not_evaluated(fake_verifier, capfd):
    body = PART_HEADER + LIVE + b"\r\n--b--\r\n"
    fake_verifier.gate.clear()
    with run_service(fake_verifier, workers=1) as client, ThreadPoolExecutor() as pool:
        running = pool.submit(client.upload, "/v1/check", media=LIVE)
        wait_until(lambda: fake_verifier.call_count)
        length = f"Content-Length: {len(body)}"
        with start_upload(client, length, body), start_upload(client, length, PART_HEADER):
            client.wait_for_active_count(3)
        client.wait_for_active_count(2)
        fake_verifier.gate.set()
        client.wait_for_active_count(0)
        assert (running.result().status_code, fake_verifier.call_count) == (200, 1)
    assert capfd.readouterr().err == ""


def test_stalled_browser_uploads_do_not_starve_the_backend(fake_verifier):
    with run_service(fake_verifier, workers=1, queue=2) as client, ExitStack() as stack:
        *stalled, extra_headers = [client.create_session(challenge=False)[1] for _ in range(4)]
        for headers in stalled:
            stack.enter_context(
                start_upload(client, "Content-Length: 999", PART_HEADER, "/v1/capture", *headers.values())
            )
        client.wait_for_active_count(3)

        assert client.upload("/v1/capture", extra_headers, media=LIVE).status_code == 503
        assert (client.upload("/v1/check", media=LIVE).status_code, client.get("/readyz").status_code) == (
            200,
            200,
        )


def test_idle_upload_times_out(fake_verifier, monkeypatch):
    monkeypatch.setattr(uploads, "IDLE_TIMEOUT_SECONDS", 0.05)
    with run_service(fake_verifier) as client:
        assert read_status(start_upload(client, "Content-Length: 999", PART_HEADER)) == 408
