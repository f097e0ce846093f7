"""First-attempt pass rates without a challenge, for live videos and for single frames of them.

python benchmarks/capture/passive.py CORPUS live|photos COUNT SUBJECT...

CORPUS contains `dev-phones`. Each SUBJECT is a value of its manifest's `subject` column, and must be one that
the liveness models were not trained on. COUNT is the maximum number of videos, or the number of photos.
"""

import csv
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from attempts import Camera, cache_inference, format_models, run_attempt

from facevouch.faces.face import Image
from facevouch.media.source import open_media

FRAME_RATE, MAX_SIDE, JPEG_QUALITY = 10, 640, 85  # as the capture page sends them
# The amplitudes of the shift in frame widths, the rotation in degrees, the zoom and the perspective.
PHOTO_MOTIONS = {
    "still": (0, 0, 0, 0),
    "hand-held": (0.01, 1, 0.01, 0.01),
    "panned": (0.06, 0, 0.05, 0),
    "tilted": (0.02, 6, 0.03, 0.2),
}


def list_videos(corpus: Path, subjects: list[str]) -> list[Path]:
    directory = corpus / "dev-phones"
    with (directory / "manifest.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (row["label"], row["kind"]) == ("live", "video")]
    return [directory / row["path"] for row in rows if row["subject"] in subjects]


def encode_jpeg(frame: Image) -> bytes:
    return cv2.imencode(".jpg", frame[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def create_video_camera(path: Path) -> Camera:
    """Play the video at `path` forwards and backwards, as a person who repeats the action."""
    with open_media(path) as source:
        indices = np.searchsorted(source.seconds, np.arange(0, source.seconds[-1], 1 / FRAME_RATE))
        frames = list(map(encode_jpeg, source.read(indices, MAX_SIDE)))
    frames += frames[-2:0:-1]
    return lambda seconds, _: frames[round(seconds * FRAME_RATE) % len(frames)]


def create_photo_camera(path: Path, amplitudes: tuple[float, ...], rng: np.random.Generator) -> Camera:
    """Move a random frame of the video at `path` by `amplitudes`, with sensor noise."""
    with open_media(path) as source:
        photo = next(source.read([rng.integers(len(source.seconds))], MAX_SIDE))
    height, width = photo.shape[:2]
    frequencies, phases = rng.uniform(1, 4, 6), rng.uniform(0, 2 * np.pi, 6)
    noise = np.round(rng.uniform(0, 4) * rng.standard_normal((2 * height, width, 3))).astype(np.int16)
    to_centre = np.array([[1, 0, -width / 2], [0, 1, -height / 2], [0, 0, 1]])

    def render_frame(seconds: float, _: str | None) -> bytes:
        waves = np.sin(frequencies * seconds + phases) * np.repeat(amplitudes, (2, 1, 1, 2))
        matrix = np.vstack([cv2.getRotationMatrix2D((0, 0), waves[2], 1 + waves[3]), [*waves[4:] / width, 1]])
        matrix[:2, 2] = waves[:2] * width
        matrix = np.linalg.inv(to_centre) @ matrix @ to_centre
        frame = cv2.warpPerspective(photo, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
        return encode_jpeg(cv2.add(frame, noise[rng.integers(height) :][:height], dtype=cv2.CV_8U))

    return render_frame


def create_cameras(experiment: str, paths: list[Path], count: int) -> Iterator[tuple[str, Camera]]:
    """Yield at most `count` cameras for `experiment`, each with a description."""
    rng = np.random.default_rng(0)
    if experiment == "live":
        yield from ((path.name, create_video_camera(path)) for path in rng.permutation(paths)[:count])
        return
    for index in range(count):
        motion = list(PHOTO_MOTIONS)[index % len(PHOTO_MOTIONS)]
        path = paths[index // len(PHOTO_MOTIONS) % len(paths)]
        yield f"{path.name}, {motion}", create_photo_camera(path, PHOTO_MOTIONS[motion], rng)


if __name__ == "__main__":
    corpus_directory, experiment, count, *subjects = sys.argv[1:]
    if experiment == "live":
        cache_inference()
    print(format_models(), flush=True)
    outcomes, durations = Counter(), []
    for name, camera in create_cameras(experiment, list_videos(Path(corpus_directory), subjects), int(count)):
        outcome, seconds, _ = run_attempt(camera, None, FRAME_RATE, challenge=False)
        print(f"{name}: {outcome} after {seconds:.1f} s", file=sys.stderr, flush=True)
        outcomes[outcome] += 1
        durations.append(seconds)
    print(
        f"{outcomes['live']} of {outcomes.total()} pass, median {np.median(durations):.1f} s", dict(outcomes)
    )
