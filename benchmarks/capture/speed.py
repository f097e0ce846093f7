"""Latency of a capture's frames and of its verdict: python benchmarks/capture/speed.py CORPUS

Simulated users follow the prompts at 10 frames per second, scaled and padded to 720p.
"""

import json
import sys
import time
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from simulated_users import SimulatedUser, add_mask, load_vendor_users

from facevouch import Verifier


def pad_to_720p(frame: np.ndarray) -> np.ndarray:
    frame = cv2.resize(frame, (round(720 * frame.shape[1] / frame.shape[0]), 720))
    left = (1280 - frame.shape[1]) // 2
    return cv2.copyMakeBorder(frame, 0, 0, left, 1280 - frame.shape[1] - left, cv2.BORDER_REPLICATE)


def time_pushes(verifier: Verifier, person: SimulatedUser) -> tuple[list[float], bool]:
    """Return the duration of each push in milliseconds, and whether the last push scored the frames."""
    capture, prompt, durations = verifier.capture(person.reference, start_over=False), None, []
    for index in count():
        frame, start = person.get_frame(index / 10, prompt), time.perf_counter()
        step = capture.push(frame, index / 10)
        durations.append(1000 * (time.perf_counter() - start))
        prompt = step.prompt
        if step.verdict or index > 400:
            break
    return durations, bool(step.verdict and step.verdict.liveness.score is not None)


if __name__ == "__main__":
    verifier, rng = Verifier(), np.random.default_rng(0)
    verifier.load()
    people = list(load_vendor_users(Path(sys.argv[1]) / "dev-vendors"))
    for name, users in {"bare": people, "masked": [add_mask(user, rng) for user in people]}.items():
        runs = [time_pushes(verifier, person.map_frames(pad_to_720p)) for person in users]
        frames, verdicts = (
            np.concatenate([durations[:-1] for durations, _ in runs]),
            [durations[-1] for durations, scored in runs if scored],
        )
        metrics = {
            "frames": len(frames),
            "mean_ms": frames.mean(),
            "median_ms": np.median(frames),
            "verdicts": len(verdicts),
            "verdict_median_ms": np.median(verdicts),
            "verdict_worst_ms": max(verdicts),
        }
        print(json.dumps({"faces": name} | {key: round(float(value), 1) for key, value in metrics.items()}))
    capture, blank_frame, start = (
        verifier.capture(),
        rng.integers(90, 160, (720, 1280, 3), np.uint8),
        time.perf_counter(),
    )
    for index in range(100):
        capture.push(blank_frame, index / 10)
    print(json.dumps({"faces": "none", "mean_ms": round(10 * (time.perf_counter() - start), 1)}))
