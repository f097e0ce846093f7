import os
import subprocess
import sys

import pytest
import torch

from tests.training.engine.noise_run import compute_weight_changes, create_recognition_task


@pytest.fixture(scope="module")
def distributed_runs(tmp_path_factory, pytestconfig):
    """The finished runs of two processes. Training in their directories again only loads the checkpoint."""
    directory = tmp_path_factory.mktemp("two")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *loopback, "-m", "tests.training.engine.noise_run", directory]
    subprocess.run(
        command,
        cwd=pytestconfig.rootpath,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=300,
    )
    return directory


def test_distributed_update_matches_single_process_with_batch_norm(distributed_runs, tmp_path):
    distributed, single_process = (
        compute_weight_changes(directory, create_recognition_task, steps=1)
        for directory in (distributed_runs / "recognition", tmp_path)
    )

    assert distributed["backbone.trunk.conv1.weight"].abs().max() > 1e-3
    torch.testing.assert_close(distributed, single_process, atol=2e-4, rtol=1e-2)


def test_distributed_update_matches_single_process_with_photometric_loss(distributed_runs, tmp_path):
    distributed = compute_weight_changes(distributed_runs / "liveness")

    assert distributed["vision.embed.weight"].abs().max() > 1e-3
    torch.testing.assert_close(distributed, compute_weight_changes(tmp_path / "one"), atol=1e-6, rtol=1e-3)


def test_activation_checkpointing_preserves_update(tmp_path):
    torch.testing.assert_close(
        compute_weight_changes(tmp_path / "recomputed", recompute=True),
        compute_weight_changes(tmp_path / "reference"),
    )


def test_bf16_update_approximates_fp32_update(tmp_path):
    mixed, full = (
        torch.cat(
            [
                change.flatten()
                for change in compute_weight_changes(tmp_path / precision, precision=precision).values()
            ]
        )
        for precision in ("bf16", "fp32")
    )

    assert 0 < (mixed - full).norm() < 0.1 * full.norm()
