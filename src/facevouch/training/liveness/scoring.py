"""Measuring and deciding cached samples with a model that is still in memory."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from facevouch.card import ClipSpec, LivenessCard
from facevouch.data.liveness.crops import CachedSample
from facevouch.decision import LivenessMeasurements, Policy, decide
from facevouch.liveness.appearance import AppearanceScorer, combine_outputs
from facevouch.liveness.clips import Clip
from facevouch.media.sampling import pick_frames
from facevouch.models.g2v2former import G2V2former
from facevouch.models.runner import ModuleRunner
from facevouch.progress import track_progress
from facevouch.reasons import Reason

FAILURE_TO_ACQUIRE = LivenessMeasurements(failure_reasons=(Reason.NO_FACE,))


def build_uncalibrated_card(name: str, model: G2V2former, spec: ClipSpec) -> LivenessCard:
    """Return a card called `name` for `model` and its input `spec`, with every threshold at logit 0."""
    families = dict.fromkeys(model.architecture.families, 0.0)
    return LivenessCard(name=name, input=spec, threshold=0.5, families=families)


def measure_cached_samples(
    model: G2V2former, cached: Sequence[CachedSample], spec: ClipSpec, frame_count: int | None = None
) -> list[LivenessMeasurements]:
    """Measure the appearance of each of the `cached` samples, with no early exit and no motion model.

    Args:
        model: The appearance model, which is not modified.
        cached: The samples' crops.
        spec: The model's input.
        frame_count: Subsample each clip to this many frames.
    """
    runner = ModuleRunner(deepcopy(model), str(model.head.weight.device))  # a runner modifies its model
    scorer, results = AppearanceScorer(build_uncalibrated_card("in training", model, spec), runner), []
    for crop in track_progress(cached, "Scoring", len(cached)):
        clips = crop.load_clips(spec)
        if frame_count:
            clips = [_subsample_clip(clip, spec, frame_count) for clip in clips]
        if clips:
            appearance = tuple(map(scorer.run, clips))
            results.append(LivenessMeasurements(appearance=appearance, quality=crop.image_quality))
        else:
            results.append(FAILURE_TO_ACQUIRE)
    return results


def compute_appearance_scores(measurements: Sequence[LivenessMeasurements], card: LivenessCard) -> np.ndarray:
    """Return the appearance scores (N,) of `measurements` under `card`, with no decision rule applied.

    A static video of an attack keeps its score, since only appearance can reject it as a single photo.
    """
    outputs = (item.appearance for item in measurements)
    return np.array([combine_outputs(clips, card.families).score if clips else np.nan for clips in outputs])


def compute_decided_scores(measurements: Sequence[LivenessMeasurements], card: LivenessCard) -> np.ndarray:
    """Return the scores (N,) that `decide` gives `measurements` under `card`, with NaN for a retry."""
    policy = Policy(liveness=card)
    return np.array([decide(item, policy).counted_score for item in measurements], dtype=float)


def _subsample_clip(clip: Clip, spec: ClipSpec, frame_count: int) -> Clip:
    timestamps = np.arange(len(clip.frames) // spec.views) * (spec.step_seconds or 1.0)
    (frame_indices,) = pick_frames(timestamps, spec.model_copy(update={"frames": frame_count, "clips": 1}))
    view_indices = (spec.views * frame_indices[:, None] + np.arange(spec.views)).ravel()
    return Clip(clip.frames[view_indices], clip.landmarks[view_indices])
