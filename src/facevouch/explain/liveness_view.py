"""The scored frames and the liveness models' relevance maps. This module needs PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt
from typing import cast

import numpy as np

from facevouch.decision import Check
from facevouch.decision.results import Motion
from facevouch.explain.heatmaps import draw_heatmap, draw_landmark_map, resize_for_display
from facevouch.explain.relevance import Relevance, StreamRelevance, compute_relevance
from facevouch.faces.track import FaceTrack
from facevouch.liveness.alignment import make_aligned_clip
from facevouch.liveness.clips import Clip
from facevouch.models.checkpoint import load_model
from facevouch.models.g2v2former import G2V2former
from facevouch.verifier import Verifier

MapRenderer = Callable[[int, np.ndarray], np.ndarray]  # from a frame's index and weights (L,) to an image


@dataclass(frozen=True, slots=True)
class MapRow:
    """One relevance map for each frame."""

    kind: str  # "spatial", "temporal" or "from_key_frame"
    images: list[np.ndarray]
    fraction: float | None = None  # of the clip's total relevance


@dataclass(frozen=True, slots=True)
class LivenessView:
    """The clip whose scores agree most with the verdict."""

    frames: list[np.ndarray]
    timestamps: np.ndarray
    scores: np.ndarray
    clip_count: int
    key_frame: int  # the index of the frame whose score agrees most with the verdict
    streams: dict[str, list[MapRow]]
    has_texture: bool


@dataclass(frozen=True, slots=True)
class MotionView:
    """The aligned frames that the motion model scored, and the total relevance in each of its streams."""

    frames: list[np.ndarray]
    timestamps: tuple[float, ...]
    is_live: bool  # whether the maps show evidence of facial motion, or of a moved image
    streams: dict[str, list[np.ndarray]]


def build_motion_view(verifier: Verifier, motion: Motion, track: FaceTrack) -> MotionView:
    """Compute the relevance maps of `verifier`'s motion model for `motion`, which it measured on `track`."""
    model, card = load_model(verifier.models.motion_directory)
    clip, is_live = make_aligned_clip(track, card.input.size), motion.score >= motion.threshold
    result = compute_relevance(cast(G2V2former, model).requires_grad_(False), clip, live=is_live)
    fine_bands = Clip(clip.frames[..., [0, 0, 0]].copy(), clip.landmarks)
    streams = {
        name: [render(index, weights) for index, weights in enumerate(_normalise_weights(stream.total))]
        for name, (stream, render) in _pair_streams_with_renderers(result, fine_bands).items()
    }
    return MotionView(list(map(resize_for_display, fine_bands.frames)), track.timestamps, is_live, streams)


def build_liveness_view(verifier: Verifier, check: Check, clips: list[Clip]) -> LivenessView:
    """Compute the relevance maps of `verifier`'s liveness model for `check`, which scored `clips`."""
    live = not check.failed
    card = verifier.liveness_card
    # Each view of a frame is shown as a separate image, with the frame's timestamp and score.
    timestamps = np.repeat(check.seconds, card.input.views)
    scores = np.repeat(check.frame_scores, card.input.views)
    agreement = scores if live else -scores
    ends = np.cumsum([len(clip.frames) for clip in clips])
    spans = [slice(end - len(clip.frames), end) for clip, end in zip(clips, ends, strict=True)]
    clip, span = max(zip(clips, spans, strict=True), key=lambda pair: agreement[pair[1]].mean())
    key_frame = int(agreement[span].argmax())

    model = cast(G2V2former, load_model(verifier.models.liveness_directory)[0]).requires_grad_(False)
    head = int(np.argmin([check.family_scores[name] for name in card.families])) if card.families else 0
    result = compute_relevance(model, clip, live=live, head=head)
    total = sum(stream.total.sum() for stream in (result.vision, result.graph) if stream) or 1
    streams = {
        name: _build_rows(stream, render, key_frame, total)
        for name, (stream, render) in _pair_streams_with_renderers(result, clip).items()
    }
    frames = list(map(resize_for_display, clip.frames))
    return LivenessView(
        frames, timestamps[span], scores[span], len(clips), key_frame, streams, model.texture is not None
    )


def _pair_streams_with_renderers(
    result: Relevance, clip: Clip
) -> dict[str, tuple[StreamRelevance, MapRenderer]]:
    def draw_patches(index: int, weights: np.ndarray) -> np.ndarray:
        return draw_heatmap(clip.frames[index], weights.reshape(isqrt(len(weights)), -1))

    def draw_landmarks(index: int, weights: np.ndarray) -> np.ndarray:
        return draw_landmark_map(clip.frames[index], clip.landmarks[index], weights)

    streams: dict[str, tuple[StreamRelevance, MapRenderer]] = {"vision": (result.vision, draw_patches)}
    if result.graph:
        streams["graph"] = result.graph, draw_landmarks
    return streams


def _build_rows(stream: StreamRelevance, render: MapRenderer, key_frame: int, total: float) -> list[MapRow]:
    rows = {"spatial": stream.spatial}
    if stream.temporal is not None:
        rows |= {"temporal": stream.temporal.sum(axis=0), "from_key_frame": stream.temporal[key_frame]}
    return [
        MapRow(
            kind,
            [render(index, weights) for index, weights in enumerate(_normalise_weights(row))],
            None if kind == "from_key_frame" else float(row.sum() / total),
        )
        for kind, row in rows.items()
    ]


def _normalise_weights(weights: np.ndarray) -> np.ndarray:
    """Scale to 0..1 by the 99th percentile, since transformers concentrate relevance on a few tokens."""
    return (weights / (np.quantile(weights, 0.99) or 1)).clip(0, 1)
