"""A self-contained HTML page with the cause of a verdict and the relevance maps of each model."""

from typing import overload

import numpy as np
from matplotlib.colors import to_hex

from facevouch.decision import Check, Verification, decide
from facevouch.errors import SetupError
from facevouch.evaluation.page import render_page
from facevouch.explain.face_views import (
    build_portrait,
    build_recognition_view,
    build_reference_portrait,
    read_preview_frames,
)
from facevouch.explain.heatmaps import COLOUR_MAP
from facevouch.explain.summary import build_score_cards, summarise_verdict
from facevouch.faces.probe import Probe
from facevouch.liveness.clips import make_clips
from facevouch.media.encoded import read_if_stream
from facevouch.media.source import Media
from facevouch.recognition.template import Template
from facevouch.verifier import Verifier


@overload
def explain(
    verifier: Verifier, media: Media, name: str = "", *, reference: None = None
) -> tuple[Check, str]: ...
@overload
def explain(
    verifier: Verifier, media: Media, name: str = "", *, reference: Media | Template
) -> tuple[Verification, str]: ...
def explain(
    verifier: Verifier, media: Media, name: str = "", *, reference: Media | Template | None = None
) -> tuple[Check | Verification, str]:
    """Return the result of `verifier.check(media)` and the HTML of a page that explains it.

    With a `reference`, the result is that of `verify`. `name` is the page's title.
    """
    media, reference = read_if_stream(media), read_if_stream(reference)  # each is read again for its images
    template = None if reference is None else verifier.extract_template(reference)
    probe, measurements = verifier.measure(media, detect_shots=reference is not None)
    check, match, portraits = decide(measurements, verifier.policy), None, []
    verdict: Check | Verification = check
    if reference is not None:
        verdict = verifier.verify_probe(probe, measurements, template)
        check, match = verdict.liveness, verdict.match
        portraits = [
            build_portrait("The recording", probe.track, media),
            build_reference_portrait(verifier, reference),
        ]
    return verdict, render_page(
        "explain.html",
        package=__package__,
        name=name,
        verdict=verdict,
        check=check,
        match=match,
        summary=summarise_verdict(verdict),
        score_cards=build_score_cards(verdict),
        portraits=portraits,
        preview_frames=read_preview_frames(media),
        view_count=verifier.liveness_card.input.views,
        **_build_liveness_context(verifier, probe, check),
        recognition=None if check.score is None else build_recognition_view(verifier.embedder, probe.track),
        colours=[to_hex(colour) for colour in COLOUR_MAP(np.linspace(0, 1, 9))],
    )


def _build_liveness_context(verifier: Verifier, probe: Probe, check: Check) -> dict[str, object]:
    """Return the template variables for the relevance maps, or for the reason why there are none."""
    card = verifier.liveness_card
    if check.score is None:
        return {"no_maps_reason": "Liveness was not scored, so there are no maps."}
    if not card.architecture:
        return {"no_maps_reason": "This liveness model is only an ONNX file, which gives no maps."}
    try:
        from facevouch.explain.liveness_view import build_liveness_view, build_motion_view
    except ModuleNotFoundError as cause:
        error = SetupError.from_missing_extra("train", cause)
        return {"no_maps_reason": f"The maps of what the liveness model looked at are left out. {error}"}
    scored_positions = np.flatnonzero(np.isin(probe.track.timestamps, check.seconds))
    clips = make_clips(probe.track.select_positions(scored_positions), probe.clip_indices, card.input)
    context: dict[str, object] = {"liveness": build_liveness_view(verifier, check, clips)}
    if check.motion:
        context["motion"] = build_motion_view(
            verifier, check.motion, probe.track.select_frames(probe.motion_indices)
        )
    return context
