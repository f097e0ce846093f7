import numpy as np
import pytest

from facevouch.data.liveness.attack_synthesis.planar_motion import animate_image
from facevouch.faces.track import build_face_track, detect_faces_in_frames
from facevouch.liveness.alignment import make_aligned_clip
from facevouch.liveness.clips import Clip
from facevouch.liveness.motion import freeze_most_active_region
from facevouch.media.source import open_media
from tests.support import get_real_video_path


def compute_alignment_residual(media, indices, finder):
    """Return the mean absolute deviation of the aligned frames, in grey levels."""
    with open_media(media) as source:
        frames = make_aligned_clip(
            build_face_track(detect_faces_in_frames(source, indices, finder)), 64
        ).frames.astype(float)
    return np.abs(frames - frames.mean(axis=0))[:, frames[0, ..., 2] > 0, 0].mean()


@pytest.mark.parametrize("synthesis_method", ["moved", "curled", "mirrored"])
def test_planar_artefact_has_lower_residual_than_talking_face(finder, portrait, synthesis_method):
    frames = animate_image(
        np.ascontiguousarray(portrait[:440:2, 40:480:2]), synthesis_method, 6, np.random.default_rng(1)
    )

    assert (
        compute_alignment_residual(frames, range(6), finder)
        < compute_alignment_residual(get_real_video_path(), range(0, 120, 20), finder) / 3
    )


def test_freezing_most_active_region_removes_only_local_change():
    rng = np.random.default_rng(0)
    static_frame = np.dstack([rng.integers(90, 170, (64, 64, 2)), np.full((64, 64), 255)]).astype(np.uint8)
    local_change, global_change = (
        np.stack([static_frame] * 8),
        np.stack([np.roll(static_frame, n, axis=1) for n in range(8)]),
    )
    local_change[::2, 20:28, 10:50, :2] = 0

    residuals = [
        freeze_most_active_region(Clip(frames, None), 0.35).frames.std(axis=0).mean()
        for frames in (local_change, global_change)
    ]

    assert residuals[0] < 0.01 * local_change.std(axis=0).mean()
    assert residuals[1] > 0.5 * global_change.std(axis=0).mean()
