"""deploy/nginx.conf, run by a real nginx on loopback with a self-signed certificate."""

import socket
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.service.harness import API_KEY, Client, wait_until

_CONFIGURATION = Path(__file__).parents[3] / "deploy" / "nginx.conf"
_CERTIFICATE_COMMAND = (
    "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost -out face.pem -keyout face.key"
)


@contextmanager
def run_proxy(urls, directory, key=API_KEY):
    """Yield a client of the two replicas at `urls`. Only addresses and paths are changed in the file."""
    subprocess.run(
        [*_CERTIFICATE_COMMAND.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=directory,
        check=True,
        capture_output=True,
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    site = _CONFIGURATION.read_text().replace("listen 443", f"listen 127.0.0.1:{port}")
    site = site.replace("/etc/ssl", str(directory))
    for index, url in enumerate(urls, start=1):
        site = site.replace(f"replica-{index}:8000", str(url).split("/")[2])
    assert "replica-" not in site
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = "".join(f"{module}_temp_path {module};" for module in modules)
    (directory / "nginx.conf").write_text(
        f"daemon off; pid nginx.pid; events {{}} http {{ access_log access.log; {temp_paths}\n{site} }}"
    )

    def is_listening():
        assert nginx.poll() is None, (directory / "error.log").read_text()
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    ssl_context, headers = (
        ssl.create_default_context(cafile=directory / "face.pem"),
        {"Authorization": f"Bearer {key}"},
    )
    with subprocess.Popen(["nginx", "-p", directory, "-c", "nginx.conf", "-e", "error.log"]) as nginx:
        try:
            wait_until(is_listening)
            url = f"https://127.0.0.1:{port}"
            with Client(
                base_url=url, headers=headers, verify=ssl_context, trust_env=False, timeout=60
            ) as client:
                client.ssl_context = ssl_context
                yield client
        finally:
            nginx.terminate()
