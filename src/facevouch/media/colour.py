"""Conversion of HDR (BT.2100 HLG and PQ) and wide-gamut pixels for a standard display."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

# Code points of ITU-T H.273 for transfer characteristics and colour primaries.
HLG, PQ = 18, 16
BT709, BT2020, DISPLAY_P3 = 1, 9, 12

_WHITE_NITS = 203  # the reference white of BT.2408
_KNEE = 0.5  # luminance below this fraction of white is not compressed
_LEVELS = np.linspace(0, 1, 2**16, dtype=np.float32)
_BT2020_LUMA = np.array([[0.2627, 0.6780, 0.0593]])
_TO_BT709 = {
    BT709: np.eye(3),
    BT2020: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]),
    DISPLAY_P3: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]),
}
_GAMMA = 2.2


class ColourCodes(NamedTuple):
    """The H.273 code points of a video, or of an image without an ICC profile."""

    primaries: int
    transfer: int

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (HLG, PQ)


def convert_to_srgb(signal: np.ndarray, codes: ColourCodes) -> np.ndarray:
    """Convert `signal` (H, W, 3), encoded as `codes` declares, to sRGB uint8 (H, W, 3).

    `signal` is RGB: uint16 for HDR, otherwise uint8.
    """
    if codes.is_hdr:
        return tone_map_hdr(signal, codes.transfer, codes.primaries)
    if codes.primaries not in (BT2020, DISPLAY_P3):
        return signal
    light = cv2.transform(cv2.LUT(signal, _LEVELS[::257] ** _GAMMA), _TO_BT709[codes.primaries])
    return cv2.convertScaleAbs(cv2.pow(light.clip(0, 1), 1 / _GAMMA), alpha=255)


def tone_map_hdr(signal: np.ndarray, transfer: int, primaries: int = BT2020) -> np.ndarray:
    """Tone-map `signal`, RGB uint16 (H, W, 3), to BT.709 RGB uint8 (H, W, 3).

    `transfer` (`HLG` or `PQ`) and `primaries` are its H.273 code points.
    """
    light = cv2.LUT(signal, _build_linearisation_table(transfer))
    if transfer == HLG:  # the system gamma of a 1000-nit display
        gain = cv2.pow(cv2.transform(light, _BT2020_LUMA), 0.2)
        light = cv2.multiply(light, cv2.merge([gain] * 3), scale=1000)
    light = cv2.transform(light, _TO_BT709.get(primaries, _TO_BT709[BT2020]) / _WHITE_NITS)
    peak = max(1.0, float(np.percentile(light[::8, ::8], 99)))
    levels = cv2.addWeighted(light, 65535 / peak, light, 0, 0, dtype=cv2.CV_16U)
    return cv2.LUT(levels, _build_tone_curve(peak))


@cache
def _build_linearisation_table(transfer: int) -> np.ndarray:
    """Map each 16-bit level to scene light in [0, 1] for HLG, or to nits for PQ."""
    if transfer == HLG:
        log_segment = (np.exp((_LEVELS - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(_LEVELS <= 0.5, _LEVELS**2 / 3, log_segment)
    root = _LEVELS ** (32 / 2523)
    return 10_000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)


def _build_tone_curve(peak: float) -> np.ndarray:
    """Map luminance in [0, `peak`], relative to white, to uint8 by Reinhard's curve.

    Nothing is compressed when `peak` is 1.
    """
    light = _LEVELS * peak
    excess, max_excess = np.maximum(light - _KNEE, 0) / (1 - _KNEE), (peak - _KNEE) / (1 - _KNEE)
    highlights = (1 - _KNEE) * excess * (1 + excess / max_excess**2) / (1 + excess)
    display_light = np.minimum(light, _KNEE) + highlights
    return np.rint(255 * display_light ** (1 / 2.4)).astype(np.uint8)
