"""The inputs of `facevouch demo`: a portrait, and synthetic attacks made from it."""

import numpy as np
from PIL import Image as PILImage

from facevouch.data.liveness.attack_synthesis.recapture import Medium, recapture_clip
from facevouch.data.liveness.augment import add_noise
from facevouch.faces.face import Image
from facevouch.faces.finder import FaceFinder
from facevouch.liveness.clips import Clip
from facevouch.media.writer import encode_video

_FRAME_SIZE, _FRAME_COUNT = 480, 8
_ATTACK_MEDIA: dict[str, Medium] = {
    "simulated print attack": "print",
    "simulated screen attack": "screen_photo",
}


def load_portrait() -> Image:
    """Load the U.S. Navy's public-domain photo of Grace Hopper, RGB (600, 512, 3), from Matplotlib."""
    from matplotlib.cbook import get_sample_data

    return np.array(PILImage.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))


def build_demo_inputs(finder: FaceFinder) -> dict[str, np.ndarray | bytes]:
    """Return the inputs by label, using `finder`. The last is an MP4 file, to exercise the video decoder."""
    attacks = synthesise_attacks(finder)
    video = encode_video(attacks["simulated screen attack"], rate=4)
    return {
        "original portrait": load_portrait(),
        **attacks,
        "simulated screen attack, as an MP4 video": video,
    }


def synthesise_attacks(finder: FaceFinder) -> dict[str, np.ndarray]:
    """Return attack videos (T, S, S, 3) by label. `finder` detects the portrait's landmarks."""
    scene = np.pad(load_portrait(), ((60, 0), (74, 74), (0, 0)), mode="reflect")
    scene = np.array(PILImage.fromarray(scene).resize((_FRAME_SIZE, _FRAME_SIZE)))
    landmarks = finder.find_faces(scene)[0].landmarks * 2 / _FRAME_SIZE - np.array([1, 1, 0], np.float32)
    static_clip = Clip(np.stack([scene] * _FRAME_COUNT), np.stack([landmarks] * _FRAME_COUNT))
    shading = np.linspace(1, 0.7, _FRAME_SIZE)[:, None, None]
    background = (shading * np.full((_FRAME_SIZE, 3), [178, 168, 150])).astype(np.uint8)
    rng = np.random.default_rng(0)
    return {
        label: add_noise(recapture_clip(static_clip, medium, background, rng), rng).frames
        for label, medium in _ATTACK_MEDIA.items()
    }
