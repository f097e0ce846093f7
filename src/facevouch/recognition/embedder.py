"""Running a recognition model on faces."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from facevouch.card import ONNX_FILE, WEIGHTS_FILE, Card, FaceSpec, RecognitionCard, read_typed_card
from facevouch.errors import ModelError
from facevouch.faces.face import Face
from facevouch.files import compute_sha256
from facevouch.reasons import Reason
from facevouch.recognition.cohort_normalisation import Cohort
from facevouch.recognition.crops import align, to_input
from facevouch.recognition.matcher import Matcher
from facevouch.recognition.quality import MIN_FACE_QUALITY, QualityEstimates
from facevouch.recognition.scoring import read_cohort, read_mapping
from facevouch.recognition.template import Template
from facevouch.recognition.template_mapping import TemplateMapping
from facevouch.runtime.model_directory import list_model_files
from facevouch.runtime.onnx import open_runner
from facevouch.runtime.runner import Runner


@dataclass(frozen=True, slots=True)
class Embeddings:
    """A model's outputs for N faces."""

    vectors: np.ndarray  # (N, D), unit length
    lengths: np.ndarray  # (N,), before they were scaled to that
    masked: np.ndarray  # (N,) bool; all False from a model with no mask classifier
    attention: np.ndarray | None  # (N, 3, 7, 7): unmasked, masked and background regions
    quality: QualityEstimates | None = None  # None from a model with no quality estimator

    @property
    def usable(self) -> np.ndarray:
        """(N,) bool: which faces have sufficient quality to be matched."""
        return self.quality.is_sufficient if self.quality else np.ones(len(self.vectors), bool)


class Embedder(Matcher):
    """A recognition model with its input rules and thresholds. As thread-safe as its runner."""

    quality_estimator: "Embedder | None" = None  # another model, which estimates quality if this one cannot

    def __init__(
        self,
        card: RecognitionCard,
        runner: Runner,
        external_hashes: Sequence[str] = (),
        cohort: Cohort | None = None,
        mapping: TemplateMapping | None = None,
    ) -> None:
        super().__init__(card, [*_compute_tags(card, external_hashes), *card.accepts], cohort, mapping)
        self.runner = runner

    @classmethod
    def open(cls, directory: Path, create_runner: Callable[[Path, Card], Runner] = open_runner) -> Self:
        """Open the model in `directory`, ours or any ArcFace-style one with a card, by `create_runner`."""
        card = read_typed_card(RecognitionCard, directory)
        runner = create_runner(directory, card)
        cohort, mapping = read_cohort(directory, card), read_mapping(directory, card)
        if cohort or mapping or WEIGHTS_FILE in card.hashes:
            return cls(card, runner, cohort=cohort, mapping=mapping)
        hashes = {name: compute_sha256(directory / name) for name in list_model_files(directory)}
        card = card.model_copy(update={"hashes": {ONNX_FILE: hashes.pop(ONNX_FILE)}})
        return cls(card, runner, list(hashes.values()))

    def embed(
        self, images: Sequence[np.ndarray], faces: Sequence[Face], *, alternate_mirroring: bool = False
    ) -> Embeddings:
        """Embed each of `faces` from the RGB image at the same index of `images`.

        Args:
            alternate_mirroring: For frames that will be averaged: run each once, every other one mirrored.
        """
        crops = self._align_faces(images, faces)
        if alternate_mirroring and self.card.mirror:
            crops[1::2] = crops[1::2, :, ::-1].copy()
            embeddings = self._parse_embeddings(self._run(crops))
        else:
            embeddings = self.embed_crops(crops)
        return (
            replace(embeddings, quality=self.quality_estimator.estimate_qualities(images, faces))
            if self.quality_estimator
            else embeddings
        )

    def embed_crops(self, crops: np.ndarray, mirror: bool = False) -> Embeddings:
        """Embed aligned RGB `crops` (N, S, S, 3) uint8; `mirror` adds their mirror images in any case."""
        count, is_doubled = len(crops), mirror or self.card.mirror
        outputs = self._run(np.concatenate([crops, crops[:, :, ::-1]]) if is_doubled else crops)
        if is_doubled:
            outputs = {
                name: both[:count] if name == "attention" else (both[:count] + both[count:]) / 2
                for name, both in outputs.items()
            }
        return self._parse_embeddings(outputs)

    def estimate_qualities(
        self, images: Sequence[np.ndarray], faces: Sequence[Face]
    ) -> QualityEstimates | None:
        """Return the quality of `faces` in `images`, not mirrored; None if the model has no estimator."""
        return self._parse_quality(self._run(self._align_faces(images, faces)))

    def estimate_quality(self, image: np.ndarray, face: Face) -> float:
        """Return the quality score of `face` in `image`, from 0 for a non-face to 1."""
        evidence = self.estimate_qualities([image], [face])
        return evidence.scores.item() if evidence else 1

    def get_non_face_reason(self, images: Sequence[np.ndarray], faces: Sequence[Face]) -> Reason | None:
        """Return the defect if all `faces` in `images` score under `MIN_FACE_QUALITY`, else None."""
        defect = None
        for image, face in zip(images, faces, strict=True):
            evidence = self.estimate_qualities([image], [face])
            if not evidence or evidence.scores.item() >= min(MIN_FACE_QUALITY, evidence.threshold):
                return None
            defect = evidence.get_defect()
        return defect

    def average_embeddings(self, embeddings: Embeddings) -> Template:
        """Return the mean template of one person's `embeddings`: of the usable ones, if there are any."""
        rows = embeddings.usable if embeddings.usable.any() else slice(None)
        return self.average_vectors(embeddings.vectors[rows], embeddings.masked[rows])

    def list_templates(self, embeddings: Embeddings) -> list[Template]:
        """Return a template for each of `embeddings`."""
        rows = zip(embeddings.vectors, embeddings.masked.tolist(), strict=True)
        return [self.create_template(vector, masked) for vector, masked in rows]

    def _align_faces(self, images: Sequence[np.ndarray], faces: Sequence[Face]) -> np.ndarray:
        pairs = zip(images, faces, strict=True)
        return np.stack([align(image, face.five_points, self.card.input.size) for image, face in pairs])

    def _parse_embeddings(self, outputs: dict[str, np.ndarray]) -> Embeddings:
        vectors = outputs["embedding"]
        lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
        if vectors.ndim != 2 or not (np.isfinite(lengths) & (lengths > 0)).all():
            raise ModelError(f"The model {self.card.name} does not give one finite embedding for each face.")
        masked = outputs.get("masked", np.zeros(len(vectors))) >= 0.5
        return Embeddings(
            vectors / lengths, lengths[:, 0], masked, outputs.get("attention"), self._parse_quality(outputs)
        )

    def _parse_quality(self, outputs: dict[str, np.ndarray]) -> QualityEstimates | None:
        if self.card.least_evidence is None:
            return None
        if not outputs.keys() >= {"evidence", "flaws"}:
            raise ModelError(
                f"The card of {self.card.name} has least_evidence, but the model gives no evidence."
            )
        return QualityEstimates(outputs["evidence"], outputs["flaws"], self.card.least_evidence)

    def _run(self, crops: np.ndarray) -> dict[str, np.ndarray]:
        return self.runner({"faces": to_input(crops, self.card.input)})


def _compute_tags(card: RecognitionCard, external_hashes: Sequence[str]) -> list[str]:
    """Return the hash that new templates carry, then any other that stored templates may carry."""
    spec = card.input
    weights_hash = card.hashes.get(
        WEIGHTS_FILE
    )  # not the graph's, so that a new export keeps templates valid
    if weights_hash and spec == FaceSpec():
        return [weights_hash]
    model_hash = weights_hash or card.hashes[ONNX_FILE]
    inputs = [model_hash, *external_hashes, spec.size, spec.channels, float(spec.mean), float(spec.std)]
    combined_hash = hashlib.sha256(" ".join(map(str, inputs)).encode()).hexdigest()
    return (
        [combined_hash] if weights_hash else [combined_hash, model_hash]
    )  # up to 0.2.0, the graph's hash was the tag
