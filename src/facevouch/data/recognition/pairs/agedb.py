"""AgeDB's verification protocols, which are MATLAB files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from facevouch.data.recognition.pairs.pairs import Pairs
from facevouch.errors import DataError

_TIMEOUT_SECONDS = 60


def read_agedb(path: Path, image_directory: Path) -> Pairs:
    """Read the protocol at `path`, whose file names are relative to `image_directory`.

    A corrupt file can crash SciPy's MATLAB reader, so that runs in a subprocess.
    """
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    command = [sys.executable, "-P", str(Path(__file__).with_name("agedb_script.py")), str(path)]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread's buffer counts against the memory limit
    try:
        process = subprocess.run(command, capture_output=True, check=True, timeout=_TIMEOUT_SECONDS, env=env)
    except subprocess.SubprocessError as cause:
        raise DataError(
            f"{path} is corrupt, or is not an AgeDB protocol.",
            "It must be a MATLAB file with a `splits` variable.",
        ) from cause
    rows, folds = [], []
    for first, second, is_mated, fold in json.loads(process.stdout):
        rows.append((image_directory / f"{first}.jpg", image_directory / f"{second}.jpg", is_mated))
        folds.append(fold)
    return Pairs.from_rows(rows, np.array(folds))
