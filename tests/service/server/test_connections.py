import socket
from contextlib import ExitStack, suppress

import pytest

from facevouch.service.server import connections
from tests.service.harness import run_service


def open_connection(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout=4)


def is_closed_by_the_service(connection):
    """Read until the end of the stream. Raises `TimeoutError` if it stays open."""
    with suppress(ConnectionError):
        while connection.recv(4096):
            pass
    return True


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET /healthz HTTP/1.1\r\nHo",
        b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea",
        b"POST /v1/check HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nnever finished",
    ],
)
def test_connection_with_incomplete_request_is_closed(fake_verifier, monkeypatch, sent):
    monkeypatch.setattr(connections, "IDLE_TIMEOUT_SECONDS", 0.1)
    with run_service(fake_verifier) as client, open_connection(client) as connection:
        connection.sendall(sent)
        assert is_closed_by_the_service(connection)


def test_oldest_idle_connections_are_evicted(fake_verifier, monkeypatch, capfd):
    monkeypatch.setattr(connections, "MAX_IDLE_CONNECTIONS", 10)
    with run_service(fake_verifier) as client, ExitStack() as stack:
        idle_connections = [stack.enter_context(open_connection(client)) for _ in range(50)]
        assert all(map(is_closed_by_the_service, idle_connections[:40]))
        assert client.get("/healthz").status_code == 200
    assert capfd.readouterr().err == ""
