"""Challenge pass rates for compliant users, replayed recordings, and prints that follow the prompts.

python benchmarks/capture/challenge.py CORPUS follow|blind|prints [COUNT [SETTING...]]

CORPUS contains `dev-vendors` and `dev-poses`. COUNT is the number of attempts per person, sessions or prints.
Each SETTING restricts `follow` to that setting, such as `mask-glasses`; `mask` also restricts `prints`.
"""

import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from attempts import Camera, cache_inference, format_models, run_attempt, verifier
from prints import SHAPES, BentPrint
from simulated_users import (
    DIRECTIONS,
    VIDEO_STEP_SECONDS,
    SimulatedUser,
    add_mask,
    find_first_face,
    load_recordings,
    load_simulated_users,
)

from facevouch.data.masks import apply_mask, sample_mask_style
from facevouch.faces.face import Image

ATTEMPTS_PER_SESSION = 3
DEFAULT_COUNTS = {"follow": 8, "blind": 300, "prints": 375}


def add_bystander(person: SimulatedUser, bystander: SimulatedUser) -> SimulatedUser:
    """Place `bystander` on both sides of `person`, at four fifths of the face size."""
    scale = 0.8 * find_first_face(person.neutral_frame).size / find_first_face(bystander.neutral_frame).size
    bystander_frame, height = (
        cv2.resize(bystander.neutral_frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA),
        len(person.neutral_frame),
    )
    side = np.pad(bystander_frame, [(max(height - len(bystander_frame), 0), 0), (0, 0), (0, 0)], "edge")[
        -height:
    ]
    # A bystander on each side keeps `person` at the centre.
    return person.map_frames(lambda frame: np.hstack([side, frame, side]))


def measure_compliant_users(
    people: list[SimulatedUser], repeats: int, setting_names: list[str], rng: np.random.Generator
) -> None:
    masked = partial(add_mask, rng=rng)
    settings = {
        "bare": (10, SimulatedUser.copy_with_reset_state),
        "bare-5fps": (5, SimulatedUser.copy_with_reset_state),
        "mask": (10, masked),
        "mask-5fps": (5, masked),
        "mask-glasses": (10, partial(masked, with_glasses=True)),
        "bystander": (10, lambda person: add_bystander(person, people[people.index(person) - 1])),
    }
    templates = [verifier.enroll(person.reference) for person in people]
    for name in setting_names or settings:
        rate, prepare = settings[name]
        outcomes, durations = Counter(), []
        for person, template in list(zip(people, templates, strict=True)) * repeats:
            camera = prepare(person).get_frame
            outcome, seconds, _ = run_attempt(camera, template, rate)
            outcomes[outcome if outcome == "accept" else f"{outcome} ({person.name})"] += 1
            print(f"{name}, {person.name}: {outcome} after {seconds:.1f} s", file=sys.stderr, flush=True)
            durations += [seconds] if outcome == "accept" else []
        print(
            f"{name}: {outcomes['accept']} of {outcomes.total()}, median {np.median(durations):.1f} s",
            dict(outcomes),
            flush=True,
        )


def measure_replays(
    people: list[SimulatedUser], corpus: Path, sessions: int, rng: np.random.Generator
) -> None:
    """Replay real recordings in a loop, and synthetic ones that move in random directions."""
    videos = [frames for _, frames in load_recordings(corpus / "dev-vendors")]

    def make_looped_camera() -> tuple[Camera, Image]:
        frames = videos[rng.integers(len(videos))]
        return lambda seconds, _: frames[round(seconds / VIDEO_STEP_SECONDS) % len(frames)], frames[0]

    def make_random_move_camera() -> tuple[Camera, Image]:
        person, directions = (
            people[rng.integers(len(people))].copy_with_reset_state(),
            rng.choice(list(DIRECTIONS), 99),
        )
        period = rng.uniform(2.5, 4.5)
        return (
            lambda seconds, _: person.get_frame(
                seconds, directions[int(seconds / period)] if seconds % period > period - 1.2 else None
            ),
            person.reference,
        )

    for name, make_camera in {"Looped": make_looped_camera, "Staged": make_random_move_camera}.items():
        outcomes, move_counts, pass_count = Counter(), Counter(), 0
        for _ in range(sessions):
            (camera, reference), clock = (
                make_camera(),
                rng.uniform(0, 10) * (make_camera is make_looped_camera),
            )
            reference_template = verifier.enroll(reference)
            for _ in range(ATTEMPTS_PER_SESSION):
                outcome, seconds, move_count = run_attempt(camera, reference_template, 5, clock)
                clock += seconds
                outcomes[outcome] += 1
                move_counts[move_count] += 1
                if outcome == "accept":
                    pass_count += 1
                    break
        print(
            f"{name}: {pass_count} of {sessions} sessions",
            dict(outcomes),
            "moves:",
            dict(move_counts),
            flush=True,
        )


def measure_prints(
    people: list[SimulatedUser], total: int, masked_only: bool, rng: np.random.Generator
) -> None:
    """Attack with `total` bent prints. Every third one shows a synthetic mask, or all if `masked_only`."""
    for shape in SHAPES:
        outcomes = Counter()
        for index in range(total // len(SHAPES)):
            person = people[rng.integers(len(people))]
            face = find_first_face(person.neutral_frame)
            photo = (
                apply_mask(person.neutral_frame, face.landmarks, sample_mask_style(rng))
                if masked_only or index % 3 == 2
                else person.neutral_frame
            )
            bent_print = BentPrint.sample(photo, face, shape, rng)
            rotation_frames = {
                direction: [bent_print.render(direction, degrees, rng) for degrees in (20, 32, 44, 56)]
                for direction in DIRECTIONS
            }
            attacker = replace(
                person,
                neutral_frame=bent_print.render("left", 0, rng),
                rotation_frames=rotation_frames,
                step_seconds=0.2,
            )
            outcomes[run_attempt(attacker.get_frame, verifier.enroll(person.neutral_frame), 5)[0]] += 1
        print(f"{shape}: {outcomes['accept']} of {outcomes.total()}", dict(outcomes), flush=True)


if __name__ == "__main__":
    corpus_directory, experiment, rng = Path(sys.argv[1]), sys.argv[2], np.random.default_rng(0)
    sample_count = int(sys.argv[3]) if sys.argv[3:] else DEFAULT_COUNTS[experiment]
    cache_inference()
    print(format_models(), flush=True)
    users = load_simulated_users(corpus_directory)
    if experiment == "follow":
        measure_compliant_users(users, sample_count, sys.argv[4:], rng)
    elif experiment == "blind":
        measure_replays(users, corpus_directory, sample_count, rng)
    else:
        measure_prints(users, sample_count, "mask" in sys.argv[4:], rng)
