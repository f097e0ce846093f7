"""The page's images that need no PyTorch: the recording, the two faces, and the recogniser's attention."""

from dataclasses import dataclass

import numpy as np

from facevouch.card import ClipSpec
from facevouch.explain.heatmaps import draw_heatmap, resize_for_display
from facevouch.faces.face import Face
from facevouch.faces.track import FaceTrack
from facevouch.liveness.clips import make_clip
from facevouch.media.source import Media, open_media
from facevouch.recognition.crops import align
from facevouch.recognition.embedder import Embedder
from facevouch.recognition.template import Template, is_template
from facevouch.verifier import Verifier

_PREVIEW_FRAME_COUNT = 4
_FRAME_SIZE = 448
_PORTRAIT_MARGIN = 1.9


@dataclass(frozen=True, slots=True)
class Portrait:
    title: str
    image: np.ndarray | None
    caption: str = ""


@dataclass(frozen=True, slots=True)
class RecognitionView:
    face: np.ndarray
    maps: list[np.ndarray]  # unmasked, masked, background; empty for a model without MFSA
    masked: bool
    model: str


def read_preview_frames(media: Media) -> list[tuple[float, np.ndarray]]:
    """Return evenly spaced RGB frames (H, W, 3) of `media`, each after its timestamp in seconds."""
    with open_media(media) as source:
        indices = np.unique(np.linspace(0, len(source.seconds) - 1, _PREVIEW_FRAME_COUNT).round().astype(int))
        return list(zip(source.seconds[indices].tolist(), source.read(indices, _FRAME_SIZE), strict=True))


def build_portrait(title: str, track: FaceTrack, media: Media) -> Portrait:
    """Return, under `title`, the most frontal crop of `track`, or a frame of `media` if it has no face."""
    if not track.faces:
        frames = read_preview_frames(media)
        return Portrait(title, frames[len(frames) // 2][1], "No face was found in it.")
    frontal_track = track.select_positions([_find_frontal_index(track.faces)])
    (image,) = make_clip(frontal_track, _PORTRAIT_MARGIN, _FRAME_SIZE).frames
    return Portrait(title, image)


def build_reference_portrait(verifier: Verifier, reference: Media | Template) -> Portrait:
    """Return the portrait of the face that `verifier` detects in `reference`. A template has no image."""
    title = "The reference"
    if isinstance(reference, Template) or is_template(reference):
        return Portrait(title, None, "It is a template, which holds no picture.")
    return build_portrait(title, verifier.probe(reference, ClipSpec()).track, reference)


def build_recognition_view(embedder: Embedder, track: FaceTrack) -> RecognitionView:
    """Return the attention maps of `embedder` for the most frontal frame of `track`."""
    index = _find_frontal_index(track.faces)
    image, face = track.images[index], track.faces[index]
    embeddings = embedder.embed([image], [face])
    crop = align(image, face.five_points, embedder.card.input.size)
    regions = [] if embeddings.attention is None else embeddings.attention[0]
    maps = [draw_heatmap(crop, weights) for weights in regions]
    return RecognitionView(resize_for_display(crop), maps, bool(embeddings.masked[0]), embedder.card.name)


def _find_frontal_index(faces: tuple[Face, ...]) -> int:
    return int(np.argmin([face.rotation_angle for face in faces]))
