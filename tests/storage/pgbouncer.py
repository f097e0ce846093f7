"""A real PgBouncer in transaction mode, in front of a test database."""

import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import make_url

_CONFIGURATION = """
[databases]
{url.database} = host={url.host} port={url.port} user={url.username} {password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {pool_size}
log_connections = 0
log_disconnections = 0
"""


@contextmanager
def run_pgbouncer(database_url, pool_size):
    """Yield the URL of `database_url` through a PgBouncer that has `pool_size` server connections."""
    url = make_url(database_url)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    password = f"password={url.password}" if url.password else ""
    user_options = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
    with TemporaryDirectory() as directory:
        path = Path(directory, "pgbouncer.ini")
        path.write_text(_CONFIGURATION.format(url=url, port=port, password=password, pool_size=pool_size))
        with subprocess.Popen(["pgbouncer", *user_options, path], stderr=subprocess.PIPE) as process:
            try:
                assert any(b"process up" in line for line in process.stderr), "PgBouncer did not start."
                yield url.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)
            finally:
                process.kill()
