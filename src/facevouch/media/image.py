"""Still images: format detection, memory estimation and decoding."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from threading import Lock
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile

from facevouch.errors import MediaError
from facevouch.media.ambiguity import check_unambiguous, is_animation
from facevouch.media.colour import ColourCodes
from facevouch.media.encoded import EncodedMedia
from facevouch.media.limits import (
    MAX_DECODING_BYTES,
    MAX_PHOTO_PIXELS,
    MAX_PHOTO_SIDE,
    check_limit,
    check_memory,
)
from facevouch.media.rendering import compute_scaled_size, render_image

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"}
    | {".bmp", ".tif", ".tiff", ".ppm", ".pgm"}
)


class _ImageFormat(NamedTuple):
    signature: bytes  # a regular expression that matches the file's header
    # The reader class is instantiated directly, not through `Image.open`, so that no other format's parser
    # can run and Pillow's process-wide plugin list and pixel limit stay unchanged.
    reader_name: str
    bytes_per_pixel: int  # peak memory during decoding


_JPEG = _ImageFormat(rb"\xff\xd8\xff", "PIL.JpegImagePlugin.JpegImageFile", 10)
_FORMATS = (
    _JPEG,
    _ImageFormat(rb"\x89PNG", "PIL.PngImagePlugin.PngImageFile", 6),
    _ImageFormat(rb"RIFF....WEBP", "PIL.WebPImagePlugin.WebPImageFile", 17),
    _ImageFormat(rb"BM", "PIL.BmpImagePlugin.BmpImageFile", 6),
    _ImageFormat(rb"II\*\0|MM\0\*", "PIL.TiffImagePlugin.TiffImageFile", 8),
    _ImageFormat(rb"P[56]\s", "PIL.PpmImagePlugin.PpmImageFile", 10),
    # Pillow's own limit for AVIF is 44 megapixels.
    _ImageFormat(rb"....ftyp(....)*avif", "PIL.AvifImagePlugin.AvifImageFile", 21),
    _ImageFormat(rb"....ftyp(hei[cxms]|mif1)", "pillow_heif.HeifImageFile", 17),
)
_CORRUPT_REASON = "the image is corrupt, truncated, or uses an unsupported encoding"
_MAX_STREAM_FRAME_BYTES = 8 * 2**20
_COLOUR_CODES_SEARCH_BYTES = 2**16
_LARGE_IMAGE_LOCK = Lock()  # serialises the decoding of large images


def is_image(encoded: EncodedMedia) -> bool:
    """Return whether the header of `encoded` matches a supported image format."""
    return _detect_format(encoded) is not None


def is_animated_image(encoded: EncodedMedia) -> bool:
    """Return whether the image file `encoded` is an animated PNG, WebP or AVIF."""
    with open_image(encoded) as image:
        return is_animation(image)


def is_jpeg_stream(encoded: EncodedMedia) -> bool:
    """Return whether `encoded` is a raw MJPEG stream, as a webcam produces.

    A photo with embedded images declares them in MPF or XMP metadata.
    """
    if _detect_format(encoded) is not _JPEG:
        return False
    with open_image(encoded) as image:
        if image.fp is None or image.info.keys() & {"mp", "xmp"}:
            return False
        trailing_bytes = image.fp.read(_MAX_STREAM_FRAME_BYTES).partition(b"\xff\xd9")[2]
    return bool(re.match(rb"[\0\xff]*\xff\xd8\xff", trailing_bytes))


def decode_image(encoded: EncodedMedia, max_side: int | None) -> np.ndarray:
    """Decode `encoded` to RGB uint8 (H, W, 3), with H and W at most `max_side` pixels."""
    with open_image(encoded) as image:
        check_unambiguous(image, encoded)
        # For JPEG, `draft` scales while decoding. For HEIF, it would select an embedded thumbnail.
        if image.format == "JPEG":
            image.draft(None, compute_scaled_size(image.size, max_side))
        return render_image(image, max_side, read_colour_codes(image, encoded))


def convert_pil_image(image: Image.Image, max_side: int | None) -> np.ndarray:
    """Convert `image` as `decode_image` would decode its file, with the same `max_side`."""
    _check_size("the PIL image", image.size)
    if image.tell() == 0:  # otherwise the caller has selected a frame
        check_unambiguous(image)
    try:
        return render_image(image, max_side, read_colour_codes(image))
    except MemoryError:
        raise
    except Exception as cause:  # Pillow decodes lazily, and its parsers raise many unrelated types
        raise MediaError("Cannot read the PIL image: it is corrupt, or its file is closed.") from cause


def convert_array(pixels: np.ndarray, max_side: int | None) -> np.ndarray:
    """Validate `pixels` and return RGB uint8 (H, W, 3), with H and W at most `max_side` pixels.

    `pixels` is uint8: RGB (H, W, 3), RGBA (H, W, 4) or grey (H, W).
    """
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise MediaError(f"A frame must be uint8 RGB of shape (H, W, 3), not {pixels.dtype} {pixels.shape}.")
    if pixels.size == 0:
        raise MediaError(f"A frame of shape {pixels.shape} is empty.")
    size = pixels.shape[1], pixels.shape[0]
    _check_size("the array", size)
    if pixels.shape[2:] != (3,):
        pixels = render_image(Image.fromarray(pixels), None)
    if max_side and max(size) > max_side:
        return cv2.resize(pixels, compute_scaled_size(size, max_side), interpolation=cv2.INTER_AREA)
    return np.ascontiguousarray(pixels)


def _detect_format(encoded: EncodedMedia) -> _ImageFormat | None:
    matches = (entry for entry in _FORMATS if re.match(entry.signature, encoded.header, re.DOTALL))
    return next(matches, None)


@contextmanager
def open_image(encoded: EncodedMedia) -> Iterator[ImageFile.ImageFile]:
    """Yield the image in `encoded` with only its header parsed, after checking the size and memory limits."""
    image_format = _detect_format(encoded)
    if image_format is None:
        raise encoded.create_error("it is not an image in a supported format")
    module_name, _, class_name = image_format.reader_name.rpartition(".")
    reader_class = getattr(import_module(module_name), class_name)
    required_bytes = 0
    try:
        with encoded.open() as file, reader_class(file) as image:
            _check_size(encoded.name, image.size)
            required_bytes = _estimate_decoding_bytes(image, image_format)
            check_memory(encoded.name, required_bytes)
            with _LARGE_IMAGE_LOCK if required_bytes > MAX_DECODING_BYTES / 2 else nullcontext():
                yield image
    except MediaError:
        raise
    except MemoryError as cause:
        raise encoded.create_memory_error() from cause
    except Exception as cause:  # Pillow's parsers raise many unrelated types
        raise encoded.create_decoder_error(_CORRUPT_REASON, required_bytes) from cause


def _check_size(name: str, size: tuple[int, int]) -> None:
    check_limit(name, size[0] * size[1], MAX_PHOTO_PIXELS, "pixels")
    check_limit(name, max(size), MAX_PHOTO_SIDE, "pixels a side")


def _estimate_decoding_bytes(image: Image.Image, image_format: _ImageFormat) -> int:
    required_bytes = image.width * image.height * image_format.bytes_per_pixel
    if tags := getattr(image, "tag_v2", None):  # a TIFF strip or tile may be larger than the image
        row_count = min(tags.get(ExifTags.Base.RowsPerStrip, image.height), image.height)
        tile_width = tags.get(ExifTags.Base.TileWidth, image.width)
        block_pixels = tile_width * tags.get(ExifTags.Base.TileLength, row_count)
        bits_per_sample = max(tags.get(ExifTags.Base.BitsPerSample, (8,)))
        bits_per_pixel = bits_per_sample * tags.get(ExifTags.Base.SamplesPerPixel, 1)
        required_bytes += block_pixels * max(bits_per_pixel // 8, 4)
    return required_bytes


def read_colour_codes(image: Image.Image, encoded: EncodedMedia | None = None) -> ColourCodes | None:
    """Return the colour space that `image`, or its file `encoded`, declares by code points, if any."""
    if profile := image.info.get("nclx_profile"):
        return ColourCodes(profile["color_primaries"], profile["transfer_characteristics"])
    if encoded and image.format in ("AVIF", "PNG"):  # Pillow does not expose their code points
        with encoded.open() as file:
            header = re.split(rb"mdat|IDAT", file.read(_COLOUR_CODES_SEARCH_BYTES))[0]
        if match := re.search(rb"colrnclx\0(.)\0(.)|\0\0\0\x04cICP(.)(.)", header, re.DOTALL):
            return ColourCodes(*b"".join(match.groups(b"")))
    return None
