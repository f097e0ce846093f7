"""Uploads over a raw socket, which a test can leave incomplete."""

import socket

from tests.service.harness import API_KEY

PART_HEADER = b'--b\r\nContent-Disposition: form-data; name="media"; filename="a"\r\n\r\n'


def start_upload(client, framing, body, path="/v1/check", authorization=f"Bearer {API_KEY}"):
    """Return a connection that has sent `body`, which may be shorter than the header `framing` declares."""
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {authorization}\r\n{framing}\r\n"
    connection.sendall(f"{head}Content-Type: multipart/form-data; boundary=b\r\n\r\n".encode() + body)
    return connection


def read_status(connection):
    with connection:
        return int(connection.recv(4096).split()[1])
