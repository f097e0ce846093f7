"""One attempt with a simulated camera, and a cache that makes repeated frames cheap."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import Any

import cv2
import numpy as np

from facevouch import Template, Verifier
from facevouch.faces.face import Image
from facevouch.runtime import session

START_TIMEOUT_SECONDS = 8
CACHE_SIZE = 5000
Camera = Callable[[float, str | None], Image]  # maps a timestamp and the displayed prompt to a frame

verifier = Verifier()


def run_attempt(
    camera: Camera, reference: Template | None, rate: float = 10, start: float = 0, *, challenge: bool = True
) -> tuple[str, float, int]:
    """Return the outcome, the duration in seconds, and the number of confirmed moves."""
    capture, prompt = verifier.capture(reference, challenge=challenge, start_over=False), None
    for index in count():
        seconds = index / rate
        step = capture.push(camera(start + seconds, prompt), seconds)
        prompt = step.prompt
        if step.verdict:
            return " ".join([step.verdict.decision, *step.verdict.reasons]), seconds, step.completed_moves
        if not prompt and seconds > START_TIMEOUT_SECONDS:
            return " ".join(["never began:", *step.guidance]), seconds, 0
    raise AssertionError


def cache_inference() -> None:
    """Reuse a model's outputs for identical inputs: simulated users repeat frames. No result changes."""
    session_class = session.onnxruntime.InferenceSession
    run_session = session_class.run
    get_slot = lru_cache(CACHE_SIZE)(lambda *_: [])

    def run_cached(self: Any, output_names: list[str] | None, inputs: dict[str, np.ndarray]) -> list:
        digests = (hashlib.sha1(np.ascontiguousarray(array)).digest() for array in inputs.values())
        if not (slot := get_slot(self, tuple(output_names or ()), *digests)):
            slot[:] = run_session(self, output_names, inputs)
        return [output.copy() for output in slot]

    session_class.run = run_cached
    cv2.setNumThreads(1)


def format_models() -> str:
    """Name the models that the figures depend on."""
    models = verifier.pipeline.models
    cards = (models.liveness_card, models.motion_scorer.card, verifier.embedder.card)
    return "Models: " + ", ".join(card.name for card in cards)
