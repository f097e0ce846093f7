"""The result of pushing one frame to a capture."""

from dataclasses import dataclass
from typing import Literal

from facevouch.decision import Verdict
from facevouch.reasons import Reason

Direction = Literal["left", "right", "up", "down"]  # left is the subject's left
Prompt = Literal["centre"] | Direction


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """What to display after a frame, and the verdict if the frame ended an attempt."""

    prompt: Prompt | None = None  # None if no attempt is in progress
    guidance: tuple[Reason, ...] = ()  # what the subject can correct now
    progress: float = 0  # of the attempt, from 0 to 1
    completed_moves: int = 0
    total_moves: int = 0  # of the challenge; it grows by one if a direction is waived
    is_complete: bool = False  # the attempt has ended, and needs no further frames
    verdict: Verdict | None = None  # only in the step that ends an attempt
