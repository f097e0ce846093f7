import struct
import zlib
from io import BytesIO
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from facevouch.errors import LimitError, MediaError, OutOfMemoryError
from tests.media.support import IMAGE, compute_mean_error, encode_image, read_all_frames, render_scene


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "AVIF", "HEIF"])
def test_every_format_decodes_at_any_size(image_format):
    content = encode_image(IMAGE, image_format, **({} if image_format == "TIFF" else {"quality": 95}))
    assert compute_mean_error(read_all_frames(content, max_side=500), [render_scene()]) < 2
    assert compute_mean_error(read_all_frames(content, max_side=24), [IMAGE.reduce(4)]) < 3


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(image_format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(Image.open(BytesIO(encode_image(IMAGE, "PNG", exif=exif))))
    assert (
        compute_mean_error(read_all_frames(encode_image(IMAGE, image_format, exif=exif.tobytes())), [upright])
        < 3
    )


@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Truncated File")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0MM\0*\0\0\0\x08\0\x09\x01"])
def test_invalid_metadata_is_ignored(image_format, exif):
    assert (
        compute_mean_error(
            read_all_frames(encode_image(IMAGE, image_format, exif=exif, icc_profile=b"nonsense")),
            [render_scene()],
        )
        < 3
    )


@pytest.mark.parametrize(
    ("mode", "image_format"), [("RGBA", "PNG"), ("P", "PNG"), ("L", "JPEG"), ("LA", "PNG"), ("CMYK", "JPEG")]
)
def test_colour_modes_convert_to_rgb(mode, image_format):
    image = IMAGE.convert(mode)
    assert compute_mean_error(read_all_frames(encode_image(image, image_format)), [image.convert("RGB")]) < 2


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey_is_scaled_not_clipped(image_format):
    grey = IMAGE.convert("L")
    sixteen_bit = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert (
        compute_mean_error(read_all_frames(encode_image(sixteen_bit, image_format)), [grey.convert("RGB")])
        == 0
    )


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [("f4", 1), ("f4", 255), ("i4", 255), ("i4", 2**16 - 1), ("i4", 2**31 - 1), ("u4", 2**32 - 1)],
)
def test_float_and_32_bit_tiffs_are_scaled_by_white_level(dtype, white_level):
    grey = IMAGE.convert("L").point(lambda level: level + 60)
    levels = (
        np.rint(np.asarray(grey) / 255 * white_level)
        if dtype != "f4"
        else np.asarray(grey) / 255 * white_level
    )
    content = encode_image(
        Image.fromarray(levels.astype(dtype).view("f4" if dtype == "f4" else "i4")), "TIFF"
    )
    if dtype == "u4":
        signed = struct.pack("<HHIH", ExifTags.Base.SampleFormat, 3, 1, 2)
        content = content.replace(signed, signed[:-2] + b"\1\0")
    assert compute_mean_error(read_all_frames(content), [grey.convert("RGB")]) == 0


def test_stripwise_downscaling_matches_whole_image_downscaling():
    large = IMAGE.resize((1500, 1000))
    assert (
        compute_mean_error(
            read_all_frames(encode_image(large.convert("RGBA"), "TIFF"), 300),
            read_all_frames(encode_image(large, "TIFF"), 300),
        )
        < 0.5
    )


def test_tiff_with_oversized_tile_is_rejected():
    content = encode_image(IMAGE, "TIFF", tiffinfo={65_000: 20_000, 65_001: 20_000})
    for placeholder_tag, tag in ((65_000, ExifTags.Base.TileWidth), (65_001, ExifTags.Base.TileLength)):
        content = content.replace(struct.pack("<H", placeholder_tag), struct.pack("<H", tag), 1)
    with pytest.raises(LimitError, match="memory"):
        read_all_frames(content)


def test_allocation_failure_is_not_reported_as_corruption(monkeypatch):
    content = encode_image(IMAGE, "JPEG")
    monkeypatch.setattr(JpegImageFile, "load", Mock(side_effect=OSError("broken data stream")))
    monkeypatch.setattr(np, "empty", Mock(side_effect=MemoryError))
    with pytest.raises(OutOfMemoryError, match="not enough memory"):
        read_all_frames(content)


def test_transparent_pixels_are_white():
    transparent = IMAGE.copy()
    transparent.putalpha(0)
    assert read_all_frames(encode_image(transparent, "PNG"))[0].min() == 255


def test_icc_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_as_blue = srgb.replace(b"rXYZ", b"#XYZ").replace(b"bXYZ", b"rXYZ").replace(b"#XYZ", b"bXYZ")
    assert (
        compute_mean_error(
            read_all_frames(encode_image(IMAGE, "PNG", icc_profile=red_as_blue)), [render_scene()[..., ::-1]]
        )
        < 1
    )


def test_mpo_decodes_as_one_photo():
    content = encode_image(IMAGE, "MPO", save_all=True, append_images=[ImageOps.invert(IMAGE)])
    assert compute_mean_error(read_all_frames(content), [render_scene()]) < 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [10_000, 30_000])
def test_pixel_limit_is_checked_from_header(side):
    content = encode_image(IMAGE, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(LimitError, match="80,000,000 pixels"):
        read_all_frames(content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:])


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "HEIF"])
def test_truncated_image_is_rejected(image_format):
    content = encode_image(IMAGE, image_format)
    with pytest.raises(MediaError, match="truncated"):
        read_all_frames(content[: len(content) * 3 // 4])
