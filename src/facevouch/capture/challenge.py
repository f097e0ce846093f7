"""The challenge's random prompts, and whether the head pose follows them."""

import secrets
from typing import NamedTuple, get_args

from facevouch.capture.step import Direction, Prompt
from facevouch.reasons import Reason

# A recording guesses each prompt with probability 1/4, so it passes at most one attempt in 409.
_MOVE_COUNTS = (4, 5)
_RESPONSE_TIMEOUT_SECONDS = 4.5
_CENTRING_TIMEOUT_SECONDS = 8.0  # longer, because a head that is turned away cannot see the prompt
_PAUSE_SECONDS = (0.1, 0.7)
_YAW_THRESHOLD, _PITCH_THRESHOLD = 18, 12  # degrees from the neutral pose that count as a move
_MIN_PITCH_TO_YAW_RATIO = 1.25  # of a vertical move
_CENTRED_MAGNITUDE = 0.75  # fraction of the threshold
_MAX_OVERSHOOT = 1.5  # during the pause, a smaller magnitude is not a move

_random = secrets.SystemRandom()


class Pose(NamedTuple):
    """A head's yaw and pitch."""

    yaw: float  # degrees to the subject's left
    pitch: float  # degrees down


class HeadRotation(NamedTuple):
    """A rotation from the neutral pose.

    Correct and wrong moves have the same threshold, and a pose has one direction, so no move satisfies two
    prompts.
    """

    direction: Direction | None  # None: diagonal
    magnitude: float  # relative to the threshold

    @property
    def move(self) -> Direction | None:
        return self.direction if self.magnitude >= 1 else None

    @property
    def is_horizontal(self) -> bool:
        return self.direction in ("left", "right")


def measure_rotation(pose: Pose, neutral_pose: Pose, gain: float = 1) -> HeadRotation:
    """Return the rotation from `neutral_pose` to `pose`, with the angles multiplied by `gain`."""
    yaw, pitch = gain * (pose.yaw - neutral_pose.yaw), gain * (pose.pitch - neutral_pose.pitch)
    if abs(yaw) >= abs(pitch):
        return HeadRotation("left" if yaw > 0 else "right", abs(yaw) / _YAW_THRESHOLD)
    if abs(pitch) >= _MIN_PITCH_TO_YAW_RATIO * abs(yaw):
        return HeadRotation("down" if pitch > 0 else "up", abs(pitch) / _PITCH_THRESHOLD)
    return HeadRotation(None, abs(pitch) / _PITCH_THRESHOLD)


class Challenge:
    """Alternates the prompt "centre" with a move, which is sampled only when it is due.

    Every `timestamp` is in seconds.
    """

    def __init__(self, timestamp: float) -> None:
        self.prompt: Prompt = "centre"
        self.is_answered = False  # the threshold was reached, and the move awaits `confirm_move`
        self.progress = 0.0
        self.completed_moves = 0
        self.total_moves = _random.choice(_MOVE_COUNTS)
        self._has_horizontal_move = False
        self._directions: list[Direction] = list(get_args(Direction))
        self._previous_prompt: Prompt = "centre"
        self._prompt_time = timestamp
        self._pause_end: float | None = None

    @property
    def is_complete(self) -> bool:
        return self.completed_moves == self.total_moves

    def is_overdue(self, timestamp: float) -> bool:
        """Return whether half of the response timeout has elapsed at `timestamp`."""
        return timestamp - self._prompt_time > _RESPONSE_TIMEOUT_SECONDS / 2

    def suggests_mirroring(self, wrong_rotation: HeadRotation) -> bool:
        """Return whether a camera that mirrors its frames explains `wrong_rotation` and all earlier moves."""
        is_opposite = {self.prompt, wrong_rotation.move} == {"left", "right"}
        return is_opposite and not self._has_horizontal_move

    def update(self, rotation: HeadRotation, timestamp: float) -> Reason | None:
        """Process the `rotation` of the frame at `timestamp`. Return a reason if the attempt fails."""
        if self.prompt == "centre":
            return self._update_centring(rotation, timestamp)
        if timestamp - self._prompt_time > _RESPONSE_TIMEOUT_SECONDS:
            reason = Reason.FLAT_TURN if self.is_answered else Reason.NO_MOVE
            return None if self.waive_direction(timestamp) else reason
        if rotation.move not in (None, self.prompt):
            return Reason.WRONG_MOVE
        self.is_answered |= rotation.move == self.prompt
        return None

    def confirm_move(self, timestamp: float) -> None:
        """Count the prompted move as completed at `timestamp`."""
        self._has_horizontal_move |= self.prompt in ("left", "right")
        self._set_prompt("centre", timestamp)
        self.completed_moves += 1

    def waive_direction(self, timestamp: float) -> bool:
        """Waive the prompted direction at `timestamp`, and return whether that was allowed.

        One direction per challenge may be waived, since a stiff neck or a mask can make it impossible.
        """
        if self.prompt == "centre" or len(self._directions) < len(get_args(Direction)):
            return False
        self._directions.remove(self.prompt)
        self.total_moves += 1  # compensates for the higher chance of guessing among three directions
        self._set_prompt("centre", timestamp)
        return True

    def _update_centring(self, rotation: HeadRotation, timestamp: float) -> Reason | None:
        if timestamp - self._prompt_time > _CENTRING_TIMEOUT_SECONDS:
            return Reason.NOT_CENTRED
        # Until the head is centred again, its rotation may be too large to estimate reliably.
        is_wrong = rotation.magnitude >= _MAX_OVERSHOOT and rotation.move not in (None, self._previous_prompt)
        if self._pause_end is not None and is_wrong:
            return Reason.WRONG_MOVE
        if rotation.magnitude < _CENTRED_MAGNITUDE:
            if self._pause_end is None:
                self._prompt_time = self._pause_end = timestamp + _random.uniform(*_PAUSE_SECONDS)
            if timestamp >= self._pause_end:
                self._set_prompt(_random.choice(self._directions), timestamp)
        return None

    def _set_prompt(self, prompt: Prompt, timestamp: float) -> None:
        remaining_moves = self.total_moves - self.completed_moves
        remaining_prompts = 2 * remaining_moves - 1 if prompt == "centre" else 2 * remaining_moves
        self.progress += (1 - self.progress) / remaining_prompts
        self._previous_prompt, self.prompt, self.is_answered = self.prompt, prompt, False
        self._prompt_time, self._pause_end = timestamp, None
