"""Simulated users: recorded head rotations, played forwards and backwards after a reaction time."""

import csv
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from facevouch.data.masks import apply_mask, sample_mask_style
from facevouch.data.scenes.occluders import add_glasses
from facevouch.data.scenes.scene import Scene
from facevouch.faces.face import Face, Image
from facevouch.faces.finder import FaceFinder
from facevouch.media.source import open_media

REACTION_SECONDS = 0.5
POSE_STEP_SECONDS = 0.25  # for each 15 degrees of Pointing'04
VIDEO_STEP_SECONDS = 1 / 15
HEAD_TRAINING_PEOPLE = ("p01", "p02", "p03", "p04", "p05")  # of Pointing'04; they train the masked-face head
# For each direction: the successive (tilt, pan) of Pointing'04, and the direction as (yaw, pitch).
DIRECTIONS = {
    "left": ([(0, -15), (0, -30), (0, -45)], (1, 0)),
    "right": ([(0, 15), (0, 30), (0, 45)], (-1, 0)),
    "up": ([(15, 0), (30, 0), (60, 0)], (0, -1)),
    "down": ([(-15, 0), (-30, 0), (-60, 0)], (0, 1)),
}


@dataclass(eq=False)
class SimulatedUser:
    """Follows prompts by stepping through recorded frames, one every `step_seconds`."""

    name: str
    reference: Image
    neutral_frame: Image
    rotation_frames: dict[str, list[Image]]  # for each direction, in order of increasing rotation
    step_seconds: float
    render: Callable[[Image], Image] = np.asarray  # applied to each frame that the camera sees
    _pending_prompts: deque = field(default_factory=deque, init=False)
    _requested_direction: str | None = field(default=None, init=False)
    _direction: str = field(default="left", init=False)
    _position: float = field(default=0, init=False)
    _timestamp: float | None = field(default=None, init=False)

    def get_frame(self, timestamp: float, prompt: str | None) -> Image:
        """Return the frame at `timestamp`, in seconds, if `prompt` was displayed since the last frame."""
        previous_time = timestamp if self._timestamp is None else self._timestamp
        self._timestamp = timestamp
        self._pending_prompts.append((previous_time + REACTION_SECONDS, prompt))
        while self._pending_prompts and self._pending_prompts[0][0] <= timestamp:
            self._requested_direction = self._pending_prompts.popleft()[1]
        if not self._position and self._requested_direction in self.rotation_frames:
            self._direction = self._requested_direction
        frames = [self.neutral_frame, *self.rotation_frames[self._direction]]
        change = (
            (timestamp - previous_time)
            / self.step_seconds
            * (1 if self._requested_direction == self._direction else -1)
        )
        self._position = min(max(self._position + change, 0), len(frames) - 1)
        return self.render(frames[round(self._position)])

    def copy_with_reset_state(self) -> "SimulatedUser":
        """Return a copy in the neutral pose, with no pending prompts."""
        return replace(self)

    def map_frames(self, transform: Callable[[Image], Image]) -> "SimulatedUser":
        """Return a copy that applies `transform` to each frame when it is first seen."""
        return replace(self, render=cache_by_identity(lambda frame: transform(self.render(frame))))


def cache_by_identity[Result](function: Callable[[Image], Result]) -> Callable[[Image], Result]:
    """Return `function` with a cache keyed by the array object, since arrays are not hashable."""
    entries: dict[int, tuple[Image, Result]] = {}  # holding the array keeps its id from being reused

    def get_result(frame: Image) -> Result:
        if id(frame) not in entries:
            entries[id(frame)] = frame, function(frame)
        return entries[id(frame)][1]

    return get_result


def load_simulated_users(corpus: Path) -> list[SimulatedUser]:
    """Load the vendors' subjects and Pointing'04's series 2 from `corpus`.

    Series 1 was used to set the challenge's thresholds. `HEAD_TRAINING_PEOPLE` are left out.
    """
    pointing_users = load_pointing_users(corpus / "dev-poses", series=2)
    held_out_users = [user for user in pointing_users if not user.name.endswith(HEAD_TRAINING_PEOPLE)]
    return [*load_vendor_users(corpus / "dev-vendors"), *held_out_users]


def load_pointing_users(poses_directory: Path, series: int) -> Iterator[SimulatedUser]:
    def read_pose_image(directory: Path, tilt: int = 0, pan: int = 0) -> Image:
        with open_media(directory / f"tilt{tilt:+}_pan{pan:+}.jpg") as source:
            return next(source.read([0]))

    for person in sorted(poses_directory.glob("p*")):
        probe_directory, reference_directory = person / f"series{series}", person / f"series{3 - series}"
        rotation_frames = {
            direction: [read_pose_image(probe_directory, *angles) for angles in path]
            for direction, (path, _) in DIRECTIONS.items()
        }
        yield SimulatedUser(
            f"pointing:{person.name}",
            read_pose_image(reference_directory),
            read_pose_image(probe_directory),
            rotation_frames,
            POSE_STEP_SECONDS,
        )


def load_vendor_users(directory: Path) -> Iterator[SimulatedUser]:
    for path, frames in load_recordings(directory):
        angles = np.array(
            [(face.yaw, face.pitch) if face else (np.nan, np.nan) for face in track_faces(frames)]
        )
        angles -= angles[0]
        distance, rotation_frames = np.hypot(*angles.T), {}
        for direction, (_, axis) in DIRECTIONS.items():
            peak = int(np.nanargmax(angles @ axis))
            # the last frame near the neutral pose
            start = int(np.nanargmin(distance[:peak] - 0.4 * np.arange(peak)))
            rotation_frames[direction] = frames[start : peak + 1]
        yield SimulatedUser(f"vendors:{path}", frames[-1], frames[0], rotation_frames, VIDEO_STEP_SECONDS)


def load_recordings(directory: Path) -> Iterator[tuple[str, list[Image]]]:
    """Yield the path and frames of each live head rotation video in `directory`."""
    with (directory / "manifest.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (row["label"], row["shows"]) == ("live", "turns")]
    for row in rows:
        with open_media(directory / row["path"]) as source:
            timestamps = np.arange(0, source.seconds[-1], VIDEO_STEP_SECONDS)
            yield row["path"], list(source.read(np.searchsorted(source.seconds, timestamps), 640))


def add_mask(person: SimulatedUser, rng: np.random.Generator, *, with_glasses: bool = False) -> SimulatedUser:
    """Return `person` with a synthetic mask sampled by `rng`, and with glasses if `with_glasses`."""
    style, seed = sample_mask_style(rng), rng.integers(2**32)

    def mask_frame(frame: Image) -> Image:
        if not (face := find_first_face(frame)):
            return frame
        frame = apply_mask(frame, face.landmarks, style)
        return add_glasses(Scene(frame, face), np.random.default_rng(seed)).image if with_glasses else frame

    return person.map_frames(mask_frame)


def track_faces(frames: list[Image]) -> Iterator[Face | None]:
    previous_face = None
    for frame in frames:
        previous_face = (previous_face and get_finder().track_face(frame, previous_face)) or find_first_face(
            frame
        )
        yield previous_face


@cache_by_identity
def find_first_face(frame: Image) -> Face | None:
    return next(iter(get_finder().find_faces(frame)), None)


@cache
def get_finder() -> FaceFinder:
    return FaceFinder()
