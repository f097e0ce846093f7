"""A Ray cluster of two nodes on this machine's loopback interface, for tests and benchmarks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from unittest.mock import patch

from facevouch.batch.ray_connection import configure_private_cluster
from facevouch.runtime.pretrained_assets import CACHE_VARIABLE, get_cache_directory


@contextmanager
def start_cluster() -> Iterator[str]:
    """Yield the address of two nodes with one CPU each. Subprocesses inherit the cluster's token."""
    with (
        TemporaryDirectory() as directory,
        patch.dict(os.environ, {"RAY_TMPDIR": directory, CACHE_VARIABLE: str(get_cache_directory())}),
        configure_private_cluster() as startup_variables,
    ):
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            with patch.dict(os.environ, startup_variables):
                for _ in range(2):
                    cluster.add_node(num_cpus=1, include_dashboard=False)
            yield cluster.address
        finally:
            cluster.shutdown()
