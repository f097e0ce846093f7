import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's units")
def test_corrupt_files_yield_frames_or_media_error(tmp_path):
    command = [sys.executable, "-m", "tests.media.fuzzing", tmp_path, "12"]
    process = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
