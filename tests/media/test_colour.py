import re
from io import BytesIO

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from facevouch.media.colour import HLG, PQ, ColourCodes, convert_to_srgb, tone_map_hdr
from tests.media.support import compute_mean_error, read_all_frames, render_scene, write_encoded_video

BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def encode_hdr(rgb, transfer, white_nits=203):
    """Convert SDR `rgb` to a 16-bit HDR signal, by the forward equations of BT.2100."""
    nits = white_nits * (rgb / 255) ** 2.4 @ BT709_TO_BT2020.T
    if transfer == PQ:
        y = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * y) / (1 + 18.6875 * y)) ** 78.84375
    else:
        luma = (nits / 1000 @ [0.2627, 0.6780, 0.0593])[..., None]
        light = nits / 1000 * luma ** (-0.2 / 1.2)
        upper = 0.17883277 * np.log(np.maximum(12 * light, 1) - 0.28466892) + 0.55991073
        signal = np.where(light <= 1 / 12, np.sqrt(3 * light), upper)
    return np.rint(signal * 65535).astype(np.uint16)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_sdr_range_colours_round_trip(transfer):
    colours = np.random.default_rng(0).integers(16, 256, (64, 64, 3))
    assert np.abs(tone_map_hdr(encode_hdr(colours, transfer), transfer) - colours).max() <= 1


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_highlights_are_compressed_not_clipped(transfer):
    ramp = np.broadcast_to(np.arange(1, 256)[None, :, None], (8, 255, 3))
    mapped = tone_map_hdr(encode_hdr(ramp, transfer, white_nits=800), transfer)[0, :, 1].astype(int)
    assert np.all(np.diff(mapped[:240:8]) > 0)
    assert mapped[-1] == 255


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_video_is_tone_mapped(tmp_path, transfer):
    path = write_encoded_video(
        tmp_path / "phone.mov",
        [encode_hdr(render_scene(), transfer)]
        * 6,  # with two frames, x265 sometimes writes invalid timestamps
        "libx265",
        input_format="rgb48le",
        options={"x265-params": "log-level=none:pools=none"},
        pix_fmt="yuv420p10le",
        colorspace=9,
        color_primaries=9,
        color_trc=transfer,
    )
    assert compute_mean_error(read_all_frames(path)[0], render_scene()) < 3


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_heif_is_tone_mapped(transfer):
    signal = encode_hdr(render_scene(), transfer)
    heif = pillow_heif.from_bytes("RGB;16", signal.shape[1::-1], signal.tobytes())
    codes = {"color_primaries": 9, "transfer_characteristics": transfer, "matrix_coefficients": 9}
    heif.save(file := BytesIO(), quality=95, chroma=444, **codes)
    assert compute_mean_error(read_all_frames(file.getvalue()), [render_scene()]) < 3


@pytest.mark.parametrize("image_format", ["AVIF", "PNG"])
def test_avif_and_png_colour_codes_are_applied(image_format):
    (chunks := PngInfo()).add(b"cICP", bytes([9, PQ, 0, 1]))
    signal = Image.fromarray(np.rint(encode_hdr(render_scene(), PQ) / 257).astype(np.uint8))
    signal.save(file := BytesIO(), image_format, pnginfo=chunks, quality=100, subsampling="4:4:4")
    content = re.sub(rb"colrnclx....", b"colrnclx\0\x09\0\x10", file.getvalue(), flags=re.DOTALL)
    assert compute_mean_error(read_all_frames(content), [render_scene()]) < 4  # PQ in 8 bits is coarse


def test_wide_gamut_is_converted_to_srgb():
    wide_gamut = 255 * ((render_scene() / 255) ** 2.2 @ BT709_TO_BT2020.T) ** (1 / 2.2)
    assert (
        compute_mean_error(
            convert_to_srgb(np.rint(wide_gamut).astype(np.uint8), ColourCodes(9, 13)), render_scene()
        )
        < 1
    )
