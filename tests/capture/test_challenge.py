import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facevouch.capture import challenge as challenge_module
from facevouch.capture.challenge import Challenge, HeadRotation, Pose, measure_rotation
from facevouch.reasons import Reason

NO_ROTATION = HeadRotation("left", 0)


@pytest.fixture(autouse=True)
def seeded_random(monkeypatch):
    assert isinstance(challenge_module._random, random.SystemRandom)
    monkeypatch.setattr(challenge_module, "_random", random.Random(0))


def run_challenge(get_direction):
    """Return the failure, prompts and duration. `get_direction(timestamp, prompt)` simulates the user."""
    challenge, prompts, progress = Challenge(0), ["centre"], 0
    for timestamp in (tenths / 10 for tenths in range(600)):
        direction = get_direction(timestamp, challenge.prompt)
        rotation = HeadRotation(direction, 2) if direction else NO_ROTATION
        if failure := challenge.update(rotation, timestamp):
            return failure, prompts, timestamp
        if rotation.move == challenge.prompt:
            challenge.confirm_move(timestamp)
        assert progress <= (progress := challenge.progress) <= 1
        if challenge.is_complete:
            assert progress == 1
            return None, prompts, timestamp
        if challenge.prompt != prompts[-1]:
            prompts.append(challenge.prompt)
    raise AssertionError("The challenge never ended.")


def follow_prompt(_, prompt):
    return None if prompt == "centre" else prompt


def test_compliant_user_passes_and_prompt_order_is_uniform():
    runs = [run_challenge(follow_prompt) for _ in range(800)]
    assert {failure for failure, _, _ in runs} == {None}
    assert all(set(prompts[::2]) == {"centre"} for _, prompts, _ in runs)
    assert {len(prompts[1::2]) for _, prompts, _ in runs} == {4, 5}
    pairs = Counter((prompts[1], prompts[3]) for _, prompts, _ in runs)
    assert len(pairs) == 16
    assert 25 < min(pairs.values()) <= max(pairs.values()) < 80


@pytest.mark.parametrize("forces_waiver", [False, True])
def test_best_guessing_strategy_passes_under_one_percent_of_sessions(forces_waiver):
    def make_guesser():
        """The guesser knows when each prompt appears, but not its direction."""
        return lambda timestamp, prompt: (
            "left" if prompt != "centre" and timestamp > 5.4 * forces_waiver else None
        )

    pass_count = sum(run_challenge(make_guesser())[0] is None for _ in range(6000))
    assert 0 < 3 * pass_count / 6000 < 0.01


def test_wrong_direction_fails_challenge():
    opposite = {"left": "right", "right": "left", "up": "down", "down": "up"}
    assert run_challenge(lambda _, prompt: opposite.get(prompt))[0] == Reason.WRONG_MOVE


def test_move_before_prompt_fails_challenge():
    assert run_challenge(lambda timestamp, _: "up" if timestamp else None)[:2] == (
        Reason.WRONG_MOVE,
        ["centre"],
    )


def test_each_prompt_allows_four_seconds():
    prompt_times = {}

    def respond_slowly(timestamp, prompt):
        if prompt == "centre":
            return prompt_times.clear()
        return prompt if timestamp - prompt_times.setdefault(prompt, timestamp) >= 4 else None

    failure, prompts, _ = run_challenge(respond_slowly)
    assert (failure, len(prompts[1::2]) <= 5) == (None, True)


@pytest.mark.parametrize(("delay_seconds", "expected_failure"), [(6, None), (9, Reason.NOT_CENTRED)])
def test_slow_return_to_the_centre_has_its_own_timeout_and_reason(delay_seconds, expected_failure):
    last_move = {}

    def return_slowly(timestamp, prompt):
        if prompt != "centre":
            last_move.update(direction=prompt, end_time=timestamp + delay_seconds)
        return last_move["direction"] if timestamp < last_move.get("end_time", 0) else None

    assert run_challenge(return_slowly)[0] == expected_failure


def test_opposite_turn_suggests_mirroring_only_before_a_correct_horizontal_move():
    challenge = Challenge(0)
    challenge.prompt = "left"
    suggestions = [challenge.suggests_mirroring(HeadRotation(move, 2)) for move in ("right", "up")]
    assert suggestions == [True, False]
    challenge.confirm_move(1)
    challenge.prompt = "left"
    assert not challenge.suggests_mirroring(HeadRotation("right", 2))


def test_waived_direction_adds_one_move():
    for _ in range(50):
        failure, prompts, _ = run_challenge(lambda _, prompt: None if prompt in ("centre", "up") else prompt)
        assert failure is None
        assert prompts.count("up") <= 1
        assert len(prompts[1::2]) - 2 * prompts.count("up") in (4, 5)


def test_static_head_fails_challenge():
    failure, prompts, _ = run_challenge(lambda *_: None)
    assert (failure, len(prompts[1::2])) == (Reason.NO_MOVE, 2)


@given(st.floats(-15, 15), st.floats(-25, 25))
def test_rotation_is_relative_to_neutral_pose(yaw, pitch):
    moves = {
        (20, 0): "left",
        (-20, 5): "right",
        (0, -13): "up",
        (4, 13): "down",
        (10, 8): None,
        (20, 21): None,
    }
    for (left, down), move in moves.items():
        assert measure_rotation(Pose(yaw + left, pitch + down), Pose(yaw, pitch)).move == move
