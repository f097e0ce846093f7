"""Frames of a real person, and bent prints of them."""

from functools import cache

import cv2
import numpy as np

from facevouch.media.source import open_media
from tests.support import get_real_video_path


@cache
def load_talking_frames():
    """Return the 120 frames of the real video, at 30 frames per second and twice their size."""
    with open_media(get_real_video_path()) as source:
        return [
            cv2.resize(frame, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
            for frame in source.read(range(120))
        ]


def render_curled_print(photo, face, degrees, radius=0.6):
    """Wrap `photo` around a vertical cylinder, rotated by `degrees` towards the image's right."""
    y, x = np.indices(photo.shape[:2], dtype=np.float32)
    centre_x, radius = face.centre[0], np.float32(radius * face.size)
    angle = np.arcsin(((x - centre_x) / radius).clip(-1, 1)) - np.float32(np.radians(degrees))
    warped = cv2.remap(photo, centre_x + radius * angle, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return np.where((abs(x - centre_x) < radius)[..., None], warped, 128).astype(np.uint8)
