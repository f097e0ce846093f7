"""Connects to a Ray cluster, with everything off that makes Ray contact another address."""

import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from facevouch.errors import SetupError

_CONNECT_TIMEOUT_SECONDS = 10
_DRIVER_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # a head node otherwise reports that reporting is off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working directory
}
_HOME_VARIABLE = "USERPROFILE" if os.name == "nt" else "HOME"


@contextmanager
def connect_to_ray(address: str) -> Iterator[dict[str, str]]:
    """Connect to `address`: HOST:PORT, "auto", or "local" for a temporary cluster on this machine.

    Yields the environment variables that worker processes need.
    """
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address not in ("auto", "local"):
        _require_listener(address)
    worker_variables = {_HOME_VARIABLE: str(Path.home())} if address == "local" else {}
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints cluster events among the results
        stack.enter_context(_set_variables(_DRIVER_VARIABLES))
        startup_variables = stack.enter_context(configure_private_cluster()) if address == "local" else {}
        try:
            import ray  # reads the variables
        except ModuleNotFoundError as cause:
            raise SetupError.from_missing_extra("batch", cause) from cause
        stack.callback(ray.shutdown)
        try:
            with _set_variables(startup_variables):
                ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
        except Exception as cause:  # Ray reports a start-up timeout as a bare `Exception`
            raise SetupError(f"Cannot connect to Ray at {address}: {cause}") from cause
        yield worker_variables


@contextmanager
def configure_private_cluster() -> Iterator[dict[str, str]]:
    """Set the environment for a cluster that listens on loopback only, and contacts no other address.

    Enter it before importing Ray. It yields further variables, to be set while the head node starts.
    """
    variables = _DRIVER_VARIABLES | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every platform, this selects the loopback address
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with TemporaryDirectory() as home_directory, _set_variables(variables):
        # Without this file, the head node queries cloud metadata services, even with usage reporting off.
        Path(home_directory, "ray_bootstrap_config.yaml").write_text("{}")
        yield {_HOME_VARIABLE: home_directory}


def _require_listener(address: str) -> None:
    """Fail quickly if nothing listens at `address`: Ray would retry for minutes."""
    remedy = "Run the command on a node of the cluster, with --ray auto or the head node's HOST:PORT."
    try:
        parts = urlsplit(f"//{address}")
        if parts.path or not parts.hostname or not parts.port:  # Ray Data does not support ray://
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT_SECONDS).close()
    except ValueError:
        raise SetupError(f"--ray must be HOST:PORT, auto or local; got {address!r}.", remedy) from None
    except OSError as cause:
        raise SetupError(f"Cannot connect to Ray at {address}: {cause.strerror or cause}.", remedy) from cause


@contextmanager
def _set_variables(variables: Mapping[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)
