"""Attacks synthesised from the user's live samples.

Real attacks differ from the live samples in background, lighting and subject as well. A synthetic attack
differs only in the artefact, and every attack type is covered, including those the user did not record.
"""

from collections.abc import Sequence
from functools import partial
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facevouch.data.liveness.attack_synthesis.scene_synthesis import (
    synthesise_paper_mask_attack,
    synthesise_recapture_attack,
)
from facevouch.data.liveness.manifest import Sample
from facevouch.data.liveness.probing import probe_sample
from facevouch.data.liveness.splits import shuffle_subjects
from facevouch.data.scenes.scene import Scene
from facevouch.evaluation.liveness.scores import ScoreTable
from facevouch.evaluation.result_cache import CachedResult, compute_model_fingerprint, map_with_cache
from facevouch.faces.track import FaceTrack
from facevouch.files import compute_fingerprint
from facevouch.liveness.clips import make_views
from facevouch.verifier import Verifier

_MAX_SOURCES, _MAX_SOURCES_PER_SUBJECT = 100, 6


class SyntheticAttacks(NamedTuple):
    """The appearance model's output for S synthetic attacks."""

    values: np.ndarray  # (S,) scores
    features: np.ndarray  # (S, F)
    source_indices: np.ndarray  # (S,), the index of the live sample that each was made from

    def select(self, source_mask: np.ndarray) -> "SyntheticAttacks":
        """Return the attacks whose source is in `source_mask` (N,), indexed within that selection."""
        values, features, source_indices = (column[source_mask[self.source_indices]] for column in self)
        return SyntheticAttacks(values, features, (np.cumsum(source_mask) - 1)[source_indices])


def select_sources(samples: Sequence[Sample]) -> set[Sample]:
    """Return the live `samples` to synthesise from: a few for each subject, since synthesis is slow."""
    subjects = shuffle_subjects([sample for sample in samples if sample.live], seed=0)
    per_subject = min(_MAX_SOURCES_PER_SUBJECT, ceil(_MAX_SOURCES / max(len(subjects), 1)))
    return {clip for clips in subjects[:_MAX_SOURCES] for clip in clips[:: ceil(len(clips) / per_subject)]}


def score_synthetic_attacks(
    verifier: Verifier, samples: Sequence[Sample], scores: ScoreTable, cache_directory: Path | None = None
) -> SyntheticAttacks:
    """Synthesise attacks from some of the live `samples`, and score them with the model of `verifier`.

    `scores` holds the appearance scores and features of `samples`. `cache_directory` stores the results.
    """
    sources = select_sources(samples)
    model_key = compute_model_fingerprint(verifier.models.liveness_directory)
    indices = [index for index in np.flatnonzero(scores.is_scored).tolist() if samples[index] in sources]

    def get_key(sample: Sample) -> str:
        return compute_fingerprint("synthetic attacks", model_key, verifier.device, *sample.inputs)

    score_source, selected = partial(_score_source, verifier), [samples[index] for index in indices]
    results = list(map_with_cache(score_source, get_key, selected, cache_directory, None, "Synthesising"))
    values = [result.fields["scores"] for result in results]
    feature_count = np.asarray(scores.features).shape[1]
    features = np.array([result.vector for result in results]).reshape(-1, feature_count)
    source_indices = np.repeat(np.array(indices, dtype=int), np.array(list(map(len, values)), dtype=int))
    return SyntheticAttacks(np.ravel(values), features, source_indices)


def _score_source(verifier: Verifier, sample: Sample) -> CachedResult:
    """Score the middle frame of `sample` as a print, on a screen and as a paper mask."""
    spec, scorer = verifier.liveness_card.input, verifier.models.appearance_scorer
    track = probe_sample(sample, spec, verifier.finder).track
    middle = len(track.faces) // 2
    scene = Scene(track.images[middle], track.faces[middle])
    rng = np.random.default_rng(int(scene.image.sum()))

    def get_same_scene() -> Scene:
        return scene  # another subject's face or background would leak into this subject's fold

    attacks = (
        synthesise_recapture_attack(scene, "print", get_same_scene, rng, may_show_edges=True),
        synthesise_recapture_attack(scene, "screen_photo", get_same_scene, rng, may_show_edges=True),
        synthesise_paper_mask_attack(scene, get_same_scene, get_same_scene, rng),
    )
    tracks = (FaceTrack((0,), (0.0,), (attack.image,), (attack.face,)) for attack in attacks)
    results = [scorer.score([make_views(attack_track, spec)]) for attack_track in tracks]
    features = np.concatenate([result.features for result in results])
    return CachedResult({"scores": [result.score for result in results]}, features)
