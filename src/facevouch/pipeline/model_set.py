"""The models of a verifier, each loaded on first use."""

import os
import threading
from collections.abc import Callable, Iterable
from copy import copy
from pathlib import Path
from typing import Any, Self

from facevouch.card import (
    DEFAULT_LIVENESS,
    DEFAULT_MOTION,
    DEFAULT_RECOGNITION,
    MOTION_DIRECTORY,
    Card,
    LivenessCard,
    MotionCard,
    read_typed_card,
)
from facevouch.errors import SetupError
from facevouch.faces.finder import FaceFinder
from facevouch.liveness.appearance import AppearanceScorer
from facevouch.liveness.motion import MotionScorer
from facevouch.recognition.embedder import Embedder
from facevouch.runtime.onnx import open_runner
from facevouch.runtime.pretrained_assets import get_base_weights_path
from facevouch.runtime.runner import Runner

ModelDirectory = str | os.PathLike[str]
PREVIOUS_RECOGNITION_VARIABLE = "FACEVOUCH_PREVIOUS_RECOGNITION"


class ModelSet:
    """Thread-safe lazy access to the models.

    Args:
        liveness: The liveness model's directory, or None for the shipped model.
        recognition: The recognition model's directory, or None for the shipped model.
        device: "cpu", "cuda" or "cuda:N".
        previous_recognition: The directories of previous recognition models; by default those in
            `PREVIOUS_RECOGNITION_VARIABLE`, separated as in PATH.
    """

    def __init__(
        self,
        liveness: ModelDirectory | None,
        recognition: ModelDirectory | None,
        device: str,
        previous_recognition: ModelDirectory | Iterable[ModelDirectory] | None = None,
    ) -> None:
        if device.partition(":")[0] not in ("cpu", "cuda"):
            raise SetupError(f"The device {device!r} is unknown.", "Use cpu or cuda.")
        self.liveness_directory = DEFAULT_LIVENESS if liveness is None else Path(liveness)
        self.recognition_directory = DEFAULT_RECOGNITION if recognition is None else Path(recognition)
        if previous_recognition is None:
            previous_recognition = filter(
                None, os.getenv(PREVIOUS_RECOGNITION_VARIABLE, "").split(os.pathsep)
            )
        elif isinstance(previous_recognition, str | os.PathLike):
            previous_recognition = [previous_recognition]
        self.previous_directories = list(map(Path, previous_recognition))
        self.device = device
        self._selected_embedder: Embedder | None = None
        self._cache: dict[str, Any] = {}
        self._locks: dict[str, threading.Lock] = {}

    def load(self) -> None:
        """Load every model, and download any that is missing."""
        _ = self.finder, self.appearance_scorer, self.motion_scorer, self.recognisers

    def preload_liveness(self) -> None:
        """Load the models for `check`, unless that needs a download, which Ctrl-C cannot stop in a thread."""
        base = self.liveness_card.base
        if base is None or get_base_weights_path(base).exists():
            _ = self.appearance_scorer, self.shipped_embedder

    @property
    def finder(self) -> FaceFinder:
        return self._get_or_load(
            "finder",
            lambda: FaceFinder(lambda image, face: self.shipped_embedder.estimate_quality(image, face)),
        )

    @property
    def liveness_card(self) -> LivenessCard:
        return self._get_or_load(
            "liveness_card", lambda: read_typed_card(LivenessCard, self.liveness_directory)
        )

    @property
    def appearance_scorer(self) -> AppearanceScorer:
        card = self.liveness_card
        return self._get_or_load(
            "appearance", lambda: AppearanceScorer(card, self._open_runner(self.liveness_directory, card))
        )

    @property
    def motion_card(self) -> MotionCard:
        return self._get_or_load("motion_card", lambda: read_typed_card(MotionCard, self.motion_directory))

    @property
    def motion_scorer(self) -> MotionScorer:
        card = self.motion_card
        return self._get_or_load(
            "motion", lambda: MotionScorer(card, self._open_runner(self.motion_directory, card))
        )

    @property
    def embedder(self) -> Embedder:
        """The recogniser in use, or the one that `with_embedder` selected."""
        return self._selected_embedder or self._get_embedder(self.recognition_directory)

    @property
    def recognisers(self) -> list[Embedder]:
        """The recogniser in use, and then the previous ones, of which the shipped model is the last.

        One is omitted if another before it can score its templates.
        """
        recognisers: list[Embedder] = []
        for directory in (self.recognition_directory, *self.previous_directories, DEFAULT_RECOGNITION):
            embedder = self._get_embedder(directory)
            if all(embedder.model not in other.tags + other.mapped_tags for other in recognisers):
                recognisers.append(embedder)
        return recognisers

    @property
    def shipped_embedder(self) -> Embedder:
        """It also rejects non-faces and estimates face quality for every other model."""
        return self._get_embedder(DEFAULT_RECOGNITION)

    def with_embedder(self, embedder: Embedder) -> Self:
        """Return a view of these models that matches faces with `embedder`, one of `recognisers`."""
        models = copy(self)
        models._selected_embedder = embedder
        return models

    def _get_embedder(self, directory: Path) -> Embedder:
        def load() -> Embedder:
            embedder = Embedder.open(directory, self._open_runner)
            if embedder.card.least_evidence is None and directory != DEFAULT_RECOGNITION:
                embedder.quality_estimator = self.shipped_embedder
            return embedder

        return self._get_or_load(f"embedder {directory}", load)

    @property
    def motion_directory(self) -> Path:
        custom_directory = self.liveness_directory / MOTION_DIRECTORY
        return custom_directory if custom_directory.exists() else DEFAULT_MOTION

    def _get_or_load[Value](self, key: str, load: Callable[[], Value]) -> Value:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._cache:
                self._cache[key] = load()
            return self._cache[key]

    def _open_runner(self, directory: Path, card: Card) -> Runner:
        if self.device == "cpu" or not card.architecture:  # a third-party model is only an ONNX file
            return open_runner(directory, card)
        try:
            from facevouch.models.runner import TorchRunner
        except ModuleNotFoundError as cause:
            raise SetupError.from_missing_extra("train", cause) from cause
        return TorchRunner(directory, self.device)
