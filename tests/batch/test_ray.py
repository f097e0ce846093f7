"""Batches on Ray, with a stub in place of the models."""

import signal
import socket
from collections import Counter
from pathlib import Path

import pytest

from facevouch.batch.ray_connection import connect_to_ray
from facevouch.errors import SetupError
from tests.batch.ray_cluster import start_cluster
from tests.batch.support import ROOT, read_rows, run_driver, write_files


@pytest.mark.ray
def test_two_nodes_give_each_input_one_row_despite_killed_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    output_directory = tmp_path / "out"
    contents = {f"{index:03d}": "sleep 0.02" for index in range(200)} | {
        "010": "kill worker",
        "020": "corrupt",
        "090": f"kill driver {output_directory}",
        "150": "kill parent",  # the actor
        "180": "crash",
    }
    write_files(tmp_path, contents | {"list.csv": "\n".join(["path", *contents])})

    with start_cluster() as address:
        assert run_driver(tmp_path / "list.csv", output_directory, address) == -signal.SIGKILL
        first_rows = read_rows(output_directory)
        assert run_driver(tmp_path / "list.csv", output_directory, address) == 0

    rows = read_rows(output_directory)
    assert 0 < len(first_rows) < len(contents)
    assert rows[: len(first_rows)] == first_rows
    assert Counter(row["input"] for row in rows) == Counter(list(contents))
    assert {row["input"] for row in rows if "error" in row} == {"020", "180"}
    # Two workers in each run, and a replacement after each kill and after the last crash.
    assert 2 <= len({row["pid"] for row in rows if "pid" in row}) <= 7


@pytest.mark.ray
def test_local_address_starts_a_temporary_cluster(tmp_path):
    write_files(tmp_path / "in", {"a": "live"})

    assert run_driver(tmp_path / "in", tmp_path / "out", "local") == 0

    assert [(Path(row["input"]).name, row["decision"]) for row in read_rows(tmp_path / "out")] == [
        ("a", "live")
    ]


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "head", "127.0.0.1:port"])
def test_malformed_address_is_rejected(address):
    with pytest.raises(SetupError, match="must be HOST:PORT"), connect_to_ray(address):
        pass


def test_address_without_a_listener_is_rejected():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(SetupError, match="Cannot connect to Ray"), connect_to_ray(address):
            pass
