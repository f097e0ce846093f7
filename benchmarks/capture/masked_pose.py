"""Errors of Face Mesh and of the head for masked faces: python benchmarks/capture/masked_pose.py CORPUS

Each simulated user's rotations are tracked in a synthetic mask and glasses. The ground truth is Face Mesh on
the same frames without them. The real masks of `dev-masks` have none, so only lost faces are counted there.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from simulated_users import SimulatedUser, add_mask, find_first_face, get_finder, load_simulated_users

from facevouch.capture.masked_landmarks import load_masked_face_tracker
from facevouch.faces.face import Face
from facevouch.media.source import open_media

FRAMES_PER_ROTATION = 3


def compute_errors(face: Face | None, expected: Face) -> list[float]:
    """Return the yaw and pitch errors in degrees and the eyes' in face sizes, or NaN if `face` is None."""
    if face is None:
        return [np.nan] * 3
    eye_error = np.hypot(*(face.five_points - expected.five_points)[:2].T).mean() / expected.size
    return [abs(face.yaw - expected.yaw), abs(face.pitch - expected.pitch), eye_error]


def measure_synthetic_masks(users: list[SimulatedUser], trackers: dict) -> None:
    rng, errors = np.random.default_rng(0), {name: [] for name in trackers}
    for user in users:
        masked_user, neutral_face = (
            add_mask(user, rng, with_glasses=True),
            find_first_face(user.neutral_frame),
        )
        for frames in user.rotation_frames.values():
            previous_faces = dict.fromkeys(trackers, neutral_face)
            for index in np.linspace(0, len(frames) - 1, FRAMES_PER_ROTATION).round().astype(int):
                if expected := find_first_face(frames[index]):
                    for name, tracker in trackers.items():
                        face = tracker.track_face(masked_user.render(frames[index]), previous_faces[name])
                        previous_faces[name] = face or expected
                        errors[name].append(compute_errors(face, expected))
    for name, rows in errors.items():
        yaw, pitch, eyes = np.nanmean(rows, axis=0)
        lost_count = np.isnan(rows)[:, 0].sum()
        print(f"{name}: yaw {yaw:.1f}, pitch {pitch:.1f}, eyes {eyes:.3f}, lost {lost_count} of {len(rows)}")


def measure_real_masks(directory: Path, trackers: dict) -> None:
    with (directory / "manifest.csv").open(encoding="utf-8") as file:
        paths = {row["subject"]: row["path"] for row in csv.DictReader(file) if row["shows"] == "masked"}
    kept = {name: [] for name in trackers}
    for path in paths.values():
        with open_media(directory / path) as source:
            image = next(source.read([0], 640))
        if face := find_first_face(image):
            for name, tracker in trackers.items():
                kept[name].append(tracker.track_face(image, face) is not None)
    for name, flags in kept.items():
        print(f"{name}: keeps {sum(flags)} of {len(flags)} faces in real masks")


if __name__ == "__main__":
    corpus_directory = Path(sys.argv[1])
    trackers_by_name = {"Face Mesh": get_finder(), "Head": load_masked_face_tracker()}
    measure_synthetic_masks(load_simulated_users(corpus_directory), trackers_by_name)
    measure_real_masks(corpus_directory / "dev-masks", trackers_by_name)
