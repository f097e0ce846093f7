"""A proxy with fault injection, and a site that links to or embeds the capture page."""

import socket
import threading
from contextlib import contextmanager, suppress
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

PREFIX = "/face"
STALL = "stall"


class Proxy(ThreadingTCPServer):
    """Serves the service under `PREFIX`, and nothing outside it.

    `api_fault` applies to API requests and `upgrade_fault` to WebSocket handshakes: None forwards them,
    a number is the status to respond with, 0 closes the connection, and `STALL` never responds.
    """

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port = port
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.streams = []
        self.reset_faults()

    def reset_faults(self):
        self.api_fault = self.upgrade_fault = None
        self.invalid_script = None  # the path of a script that is served with a syntax error
        self.drops_responses = False  # on streams

    def close_streams(self):
        while self.streams:
            _shut_down(self.streams.pop())


class _Relay(BaseRequestHandler):
    def handle(self):
        proxy, self.is_stream = self.server, False
        with socket.create_connection(("127.0.0.1", proxy.port)) as service, suppress(OSError):
            service.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._forward_responses, args=(service,), daemon=True).start()
            try:
                while chunk := self.request.recv(1 << 16):
                    if not self._forward_request(chunk, service):
                        break
            finally:
                _shut_down(service)

    def _forward_request(self, chunk, service):
        proxy, fault = self.server, None
        if not self.is_stream and chunk.startswith((b"GET /", b"POST /", b"DELETE /", b"OPTIONS /")):
            path = chunk.split(b" ")[1].decode()
            chunk = chunk.replace(PREFIX.encode(), b"", 1)
            if not path.startswith(f"{PREFIX}/"):
                fault = 404
            elif path.removeprefix(PREFIX) == proxy.invalid_script:
                head = "HTTP/1.1 200 OK\r\nContent-Type: text/javascript\r\nContent-Length: 1"
                self.request.sendall(f"{head}\r\n\r\n(".encode())
                return True
            elif path.endswith("/stream"):
                fault, self.is_stream = proxy.upgrade_fault, True
                proxy.streams.append(self.request)
            elif "/v1/" in path:
                fault = proxy.api_fault
        if fault is None:
            service.sendall(chunk)
        elif fault not in (0, STALL):
            head = f"HTTP/1.1 {fault} Error\r\nContent-Length: 9\r\nConnection: close\r\n\r\n"
            self.request.sendall(f"{head}<p>No</p>".encode())
        return fault in (None, STALL)

    def _forward_responses(self, service):
        with suppress(OSError):
            while chunk := service.recv(1 << 16):
                if not (self.is_stream and self.server.drops_responses):
                    self.request.sendall(chunk)
        is_dropping = self.is_stream and self.server.drops_responses
        if not (is_dropping or STALL in (self.server.api_fault, self.server.upgrade_fault)):
            _shut_down(self.request)


def _shut_down(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Site(ThreadingHTTPServer):
    """Every page records the messages that it receives, and `?src=...&allow=...` embeds a frame.

    `routes` maps further paths to a function that returns the response's media type and text.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _SitePage)
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.routes = {}


class _SitePage(BaseHTTPRequestHandler):
    def do_POST(self):
        self._respond(*self.server.routes[self.path]())

    def do_GET(self):
        if self.path in self.server.routes:
            self.do_POST()
            return
        given = " ".join(f'{name}="{escape(value)}"' for name, value in parse_qsl(urlsplit(self.path).query))
        frame = f'<iframe {given} width="320" height="560"></iframe>' if given else ""
        script = (
            "<script>receivedMessages = []; onmessage = ({ data }) => receivedMessages.push(data)</script>"
        )
        self._respond("text/html", f'<!doctype html><body data-state="site">{script}{frame}')

    def _respond(self, media_type, text):
        self.send_response(200)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def run_server(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()
