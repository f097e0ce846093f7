"""Comparison trials for calibrating a recogniser: all pairs of photos, as taken and with synthetic masks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facevouch.data.masks import MaskStyle, apply_mask, sample_mask_style
from facevouch.data.recognition.crops import FaceCache
from facevouch.progress import track_progress
from facevouch.recognition.embedder import Embedder
from facevouch.recognition.scoring import EmbeddingScorer

_MAX_PHOTOS = 3000  # 4.5 million pairs
_MASK_STYLE_COUNT = 12
_FRACTION_PER_STYLE = 0.3
_BATCH_SIZE = 32


class TrialFaces(NamedTuple):
    """N embedded faces. A photo appears once as taken, and again for each synthetic mask drawn on it."""

    vectors: np.ndarray  # (N, D), unit length
    references: np.ndarray  # (N, D): each face as a stored template; `vectors`, unless templates are mapped
    masked: np.ndarray  # (N,) bool
    photos: np.ndarray  # (N,), indices into the face cache
    people: np.ndarray  # (N,)
    sources: np.ndarray  # (N,) str
    mask_styles: np.ndarray  # (N,): 0 for a photo as taken, else the number of its synthetic mask

    def select(self, rows: np.ndarray) -> "TrialFaces":
        """Return the faces at `rows`."""
        return TrialFaces(*(column[rows] for column in self))


class PairScores(NamedTuple):
    mated: np.ndarray
    non_mated: np.ndarray


def embed_trial_faces(
    embedder: Embedder, cache: FaceCache, indices: Sequence[int] | np.ndarray
) -> TrialFaces:
    """Embed the faces of `cache` at `indices` with `embedder`, and samples of the bare ones in masks."""
    rng = np.random.default_rng(0)
    parts = [embed_faces(embedder, cache, rng.permutation(indices)[:_MAX_PHOTOS])]
    bare_photos = parts[0].photos[~parts[0].masked]
    count = max(_BATCH_SIZE, int(len(bare_photos) * _FRACTION_PER_STYLE))
    styles = range(1, _MASK_STYLE_COUNT + 1) if len(bare_photos) else range(0)
    for style in track_progress(styles, "Trying masks", len(styles)):
        faces = embed_faces(embedder, cache, rng.permutation(bare_photos)[:count], sample_mask_style(rng))
        parts.append(faces._replace(mask_styles=np.full(len(faces.photos), style)))
    return TrialFaces(*map(np.concatenate, zip(*parts, strict=True)))


def embed_faces(
    embedder: Embedder, cache: FaceCache, indices: np.ndarray, style: MaskStyle | None = None
) -> TrialFaces:
    """Embed the faces of `cache` at `indices` with `embedder`, as taken or all in a mask of one `style`."""
    batches = []
    for start in range(0, len(indices), _BATCH_SIZE):
        faces = map(cache.read_face, indices[start : start + _BATCH_SIZE])
        crops = [apply_mask(crop, landmarks, style) if style else crop for crop, landmarks in faces]
        batches.append(embedder.embed_crops(np.stack(crops)))
    vectors = np.concatenate([batch.vectors for batch in batches])
    masked = np.concatenate([batch.masked for batch in batches]) | cache.masked[indices] | (style is not None)
    people = cache.identities[indices]
    mask_styles = np.zeros(len(indices), int)
    return TrialFaces(vectors, vectors, masked, indices, people, cache.sources[people], mask_styles)


def score_trials(scorer: EmbeddingScorer, faces: TrialFaces) -> list[PairScores]:
    """Return `scorer`'s scores for pairs of different photos in `faces` with 0, 1 and 2 masks.

    Two synthetic masks are paired only if they are the same, which is the hardest case.
    """
    probes, references = scorer.normalise(faces.vectors), scorer.normalise(faces.references)
    parts: list[list[PairScores]] = [[], [], []]
    for style in np.unique(faces.mask_styles):
        rows = np.flatnonzero(faces.mask_styles == style)
        columns = np.flatnonzero(np.isin(faces.mask_styles, (0, style)))
        scores = probes.select(rows).score_all(references.select(columns))
        is_counted = (rows[:, None] > columns) & (faces.photos[rows, None] != faces.photos[columns])
        is_mated = faces.people[rows, None] == faces.people[columns]
        mask_counts = np.add.outer(faces.masked[rows], faces.masked[columns], dtype=np.int8)
        for mask_count, part in enumerate(parts):
            is_selected = is_counted & (mask_counts == mask_count)
            part.append(PairScores(scores[is_selected & is_mated], scores[is_selected & ~is_mated]))
    return [PairScores(*map(np.concatenate, zip(*part, strict=True))) for part in parts]
