import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.service.browser.node_packages import install_packages, run_npm
from tests.service.fakes import LIVE_LEVEL, PHOTO, make_frame
from tests.service.harness import API_KEY

pytestmark = pytest.mark.contract

EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples" / "typescript-client"


def test_generated_client_compiles_and_completes_a_sign_in(client, tmp_path):
    directory = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "client")
    (directory / "openapi.json").write_bytes(client.get("/openapi.json").content)
    (directory / "photo.png").write_bytes(PHOTO)
    (directory / "frame.jpg").write_bytes(make_frame(LIVE_LEVEL))
    install_packages(directory)
    for script in ("generate", "check"):
        process = run_npm(directory, "run", script)
        assert process.returncode == 0, process.stdout + process.stderr

    sign_in = subprocess.run(
        ["node", "sign-in.ts", client.server.url, "Zoë/17", "photo.png", "frame.jpg"],
        cwd=directory,
        env=os.environ | {"FACEVOUCH_API_KEY": API_KEY},
        capture_output=True,
        text=True,
        timeout=60,
    )

    assert sign_in.stdout.split()[:2] == ["Zoë/17", "accept"], sign_in.stderr
