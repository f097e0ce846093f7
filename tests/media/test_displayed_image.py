"""A file can hold images that no viewer displays. Only the displayed one may be decoded."""

import struct
from io import BytesIO

import av
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from facevouch.errors import MediaError
from facevouch.media.source import open_media
from tests.media.support import (
    HEIGHT,
    WIDTH,
    compute_mean_error,
    read_all_frames,
    render_scene,
    write_encoded_video,
)

DISPLAYED = Image.fromarray(render_scene())
HIDDEN = ImageOps.invert(DISPLAYED)


def encode_heif(image, **options):
    pillow_heif.from_pillow(image).save(file := BytesIO(), **options)
    return file.getvalue()


def build_crop_box(width):
    """A `clap` box of 40 bytes that keeps the leftmost `width` columns."""
    return struct.pack(">I4s8i", 40, b"clap", width, 1, HEIGHT, 1, width - WIDTH, 2, 0, 1)


def encode_cropped_avif(width):
    DISPLAYED.save(file := BytesIO(), "AVIF", icc_profile=bytes(28), quality=95)
    content = bytearray(file.getvalue())
    box_offset = content.index(b"colrprof") - 4  # this box has 40 bytes too
    content[box_offset : box_offset + 40] = build_crop_box(width)
    content[content.index(b"\x04", content.index(b"ipma"))] |= 0x80  # marks property 4 as essential
    return bytes(content)


def test_heif_thumbnail_is_not_decoded():
    content = encode_heif(DISPLAYED.resize((960, 640)), thumbnails=[480], quality=90)
    thumbnail = pillow_heif.open_heif(content)[0].get_thumbnail(0).to_pillow()
    # The thumbnail's data is the last in the file. Zeroing its end makes it another image.
    altered = content[:-300] + bytes(300)
    assert compute_mean_error(pillow_heif.open_heif(altered)[0].get_thumbnail(0).to_pillow(), thumbnail) > 0

    assert np.array_equal(read_all_frames(altered, WIDTH), read_all_frames(content, WIDTH))


def test_heif_primary_image_is_decoded():
    heif = pillow_heif.from_pillow(HIDDEN)
    heif.add_from_pillow(DISPLAYED)
    heif.save(file := BytesIO(), primary_index=1, quality=95)

    assert compute_mean_error(read_all_frames(file.getvalue()), [DISPLAYED]) < 2


def test_tile_of_heif_with_sequence_brand_is_not_decoded():
    content = encode_heif(DISPLAYED.resize((384, 256)), thumbnails=[96], tile_size=128)

    with pytest.raises(MediaError, match="tiles"):
        read_all_frames(content[:8] + b"msf1" + content[12:])


@pytest.mark.parametrize("image_format", ["PNG", "WEBP", "AVIF"])
def test_animation_is_a_video_as_a_file_and_rejected_as_a_pil_image(image_format):
    HIDDEN.save(
        file := BytesIO(),
        image_format,
        save_all=True,
        append_images=[DISPLAYED, HIDDEN],
        duration=[1, 300, 50],
    )

    with open_media(file.getvalue()) as source:
        assert source.seconds == pytest.approx([0, 0.1, 0.4])
        assert compute_mean_error(list(source.read([1, 2])), [DISPLAYED, HIDDEN]) < 5
    with pytest.raises(MediaError, match="animation"):
        read_all_frames(Image.open(file))


def test_png_fallback_image_is_not_decoded():
    HIDDEN.save(file := BytesIO(), "PNG", save_all=True, append_images=[DISPLAYED], default_image=True)

    with pytest.raises(MediaError, match="animation"):
        read_all_frames(file.getvalue())


@pytest.mark.parametrize(
    ("tag", "value"), [(ExifTags.Base.NewSubfileType, 1), (ExifTags.Base.SubfileType, 2)]
)
def test_tiff_preview_is_not_decoded(tag, value):
    HIDDEN.save(file := BytesIO(), "TIFF", tiffinfo={tag: value})

    with pytest.raises(MediaError, match="preview"):
        read_all_frames(file.getvalue())


def test_multipage_tiff_decodes_first_page():
    page_flag = {ExifTags.Base.NewSubfileType: 2}
    DISPLAYED.save(file := BytesIO(), "TIFF", save_all=True, append_images=[HIDDEN], tiffinfo=page_flag)

    assert np.array_equal(read_all_frames(file.getvalue()), [DISPLAYED])


def test_cropped_avif_is_rejected_unless_only_padding_is_cropped():
    assert compute_mean_error(read_all_frames(encode_cropped_avif(WIDTH - 2)), [DISPLAYED]) < 2
    with pytest.raises(MediaError, match="crop"):
        read_all_frames(encode_cropped_avif(WIDTH // 2))


def test_video_crop_is_applied_before_rotation(tmp_path):
    path = write_encoded_video(
        tmp_path / "a.mp4",
        [render_scene()] * 3,
        configure_stream=lambda stream: stream.set_display_rotation(90),
    )
    content = bytearray(path.read_bytes())
    for box_type in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        box_offset = content.index(box_type, content.index(b"moov")) - 4
        box_size = int.from_bytes(content[box_offset : box_offset + 4])
        content[box_offset : box_offset + 4] = (box_size + 40).to_bytes(4)
    content[box_offset + box_size : box_offset + box_size] = build_crop_box(WIDTH // 2)

    assert compute_mean_error(read_all_frames(content)[0], np.rot90(render_scene()[:, : WIDTH // 2])) < 2.5
    shapes = []
    with open_media(content) as source:
        list(source.with_observer([0], lambda _, frame: shapes.append(frame.to_grey(WIDTH).shape)).read([1]))
    assert shapes == [(WIDTH // 2, HEIGHT)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_default_video_track_is_decoded(tmp_path, name):
    with av.open(tmp_path / name, "w") as container:
        streams = [container.add_stream("mpeg4", rate=25) for _ in range(2)]
        streams[1].disposition = av.stream.Disposition.default.value
        for stream in streams:
            stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for stream, image in zip(streams, (HIDDEN, DISPLAYED), strict=True):
            container.mux(stream.encode(av.VideoFrame.from_image(image)) + stream.encode())

    assert compute_mean_error(read_all_frames(tmp_path / name), [DISPLAYED]) < 3
