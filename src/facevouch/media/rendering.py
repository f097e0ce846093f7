"""Rendering of a decoded image as a viewer displays it: upright, 8-bit sRGB and opaque."""

import struct
from contextlib import suppress
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageCms

from facevouch.media.colour import ColourCodes, convert_to_srgb

_ORIENTATION_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_STRIP_PIXELS = 1_000_000
_STANDARD_WHITE_LEVELS = np.array([1, 2**8 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1], float)


def render_image(image: Image.Image, max_side: int | None, codes: ColourCodes | None = None) -> np.ndarray:
    """Return `image` as RGB uint8 (H, W, 3), with H and W at most `max_side` pixels.

    `codes` gives the colour space if it is HDR or there is no ICC profile. `image` is not modified.
    """
    image.load()
    scaled = _downscale(image, compute_scaled_size(image.size, max_side))
    if orientation := _read_orientation(image):
        scaled = scaled.transpose(_ORIENTATION_TRANSPOSES[orientation])
    if (profile := image.info.get("icc_profile")) and not (codes and codes.is_hdr):
        return np.array(_to_srgb(scaled, profile))
    pixels = np.array(scaled.convert("RGB"))
    return convert_to_srgb(pixels * np.uint16(257) if codes.is_hdr else pixels, codes) if codes else pixels


def compute_scaled_size(size: tuple[float, float], max_side: float | None) -> tuple[int, int]:
    """Scale `size` (width, height) down so that its longer side is at most `max_side` pixels."""
    longer_side = min(max(size), max_side or max(size))
    width, height = (max(1, round(side * longer_side / max(size))) for side in size)
    return width, height


def _read_orientation(image: Image.Image) -> int | None:
    """Read the EXIF orientation. `ImageOps.exif_transpose` fails on invalid tags that viewers ignore."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):
        return None
    return orientation if orientation in _ORIENTATION_TRANSPOSES else None


def _downscale(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Resize `image` to `size`, as RGB, grey or CMYK. Other modes are converted by strips to save memory."""
    if image.mode not in ("RGB", "L", "CMYK") or image.has_transparency_data:
        white_level, strip_height = _estimate_white_level(image), max(1, _STRIP_PIXELS // image.width)
        narrowed = Image.new("L" if white_level else "RGB", (size[0], image.height))
        for top in range(0, image.height, strip_height):
            strip = image.crop((0, top, image.width, min(top + strip_height, image.height)))
            strip = _to_eight_bits(strip, white_level) if white_level else _composite_on_white(strip)
            narrowed.paste(_resize(strip, (size[0], strip.height)), (0, top))
        image = narrowed
    return _resize(image, size)


def _resize(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return image.resize(size, Image.Resampling.HAMMING, reducing_gap=2)


def _estimate_white_level(image: Image.Image) -> float | None:
    """Return the white level of a grey image deeper than 8 bits, otherwise None.

    Float and 32-bit files do not declare it, so the nearest standard level is used.
    """
    if image.mode.startswith("I;16"):
        return 2**16 - 1
    if image.mode not in ("I", "F"):
        return None
    levels = _to_float_array(image.resize((64, 64), Image.Resampling.NEAREST))
    brightest = max(float(np.percentile(levels, 99)), 1)
    return float(_STANDARD_WHITE_LEVELS[np.abs(np.log(_STANDARD_WHITE_LEVELS / brightest)).argmin()])


def _to_float_array(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image)
    # Pillow reads unsigned 32-bit samples as signed ones.
    return np.nan_to_num(pixels.view(np.uint32) if image.mode == "I" else pixels).astype(float)


def _to_eight_bits(image: Image.Image, white_level: float) -> Image.Image:
    levels = _to_float_array(image).clip(0, white_level)
    return Image.fromarray(np.rint(levels * 255 / white_level).astype(np.uint8))


def _composite_on_white(image: Image.Image) -> Image.Image:
    """Remove transparency, so that pixels that no viewer displays are not scored."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    with suppress(ImageCms.PyCMSError):  # viewers also ignore an invalid profile
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, BytesIO(profile), srgb, outputMode="RGB") or image
    return image.convert("RGB")
