"""Clips of real head rotations, assembled from Pointing'04's stills of heads at known angles."""

from pathlib import Path

import numpy as np

from facevouch.data.liveness.manifest import Sample

STEP, MAX_TILT, MAX_PAN = 15, 30, 45  # degrees
WALK_COUNT, FRAME_COUNT = 1, 8


def build_rotation_clips(poses: Path, output_directory: Path) -> list[Sample]:
    """Write random walks over adjacent angles in `poses`, as directories of links in `output_directory`."""
    rng, samples = np.random.default_rng(0), []
    for series in sorted(poses.glob("p*/series*")):
        for walk in range(WALK_COUNT):
            person = series.parent.name
            directory = output_directory / f"{person}-{series.name}-{walk}"
            directory.mkdir(parents=True, exist_ok=True)
            angles = [(0, 0)]
            while len(angles) < FRAME_COUNT:
                tilt, pan = angles[-1] + STEP * rng.integers(-1, 2, 2)
                if abs(tilt) <= MAX_TILT and abs(pan) <= MAX_PAN and (tilt, pan) != angles[-1]:
                    angles.append((tilt, pan))
            for index, (tilt, pan) in enumerate(angles):
                (directory / f"{index}.jpg").unlink(missing_ok=True)
                (directory / f"{index}.jpg").symlink_to(series / f"tilt{tilt:+}_pan{pan:+}.jpg")
            columns = {"use": "train", "framing": "full", "seconds_per_frame": "0.4"}
            samples.append(
                Sample(directory, True, subject=f"pointing:{person}", source="pointing", columns=columns)
            )
    return samples
