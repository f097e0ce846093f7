"""A synthetic scene, and encoders that save it as devices do."""

from fractions import Fraction
from io import BytesIO

import av
import numpy as np
import pillow_heif
from PIL import Image

from facevouch.media.source import open_media

WIDTH, HEIGHT = 96, 64


def render_scene(frame_index=0):
    """Return a smooth RGB frame with no symmetry, in which a bar's length encodes `frame_index`."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    frame = np.dstack([40 + 2 * x, 50 + 2.5 * y, 200 - x - y])
    frame[:8, : frame_index + 1] -= 40
    return frame.astype(np.uint8)


FRAMES = [render_scene(frame_index) for frame_index in range(40)]
X265_OPTIONS = {"x265-params": "log-level=none:keyint=12:pools=none"}
VIDEO_VARIANTS = {
    "b_frames.mp4": {"options": {"x264-params": "keyint=12:bframes=3:b-adapt=0"}},
    "open_gop.mp4": {"options": {"x264-params": "keyint=12:bframes=3:b-adapt=0:open-gop=1"}},
    "safari.mp4": {"gop_size": 10, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mov": {"codec": "libx265", "options": X265_OPTIONS},
    "no_duration.webm": {"codec": "libvpx", "gop_size": 15, "muxer": {"live": "1"}},
    "webm_named.mp4": {"codec": "libvpx-vp9", "format": "webm"},
    "full_range.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p", "color_range": 2},
    "full_range.mkv": {"color_range": 2},
    "bt709.mp4": {"colorspace": 1},
    "xvid.avi": {"codec": "mpeg4", "max_b_frames": 2},
    "late_start.ts": {"gop_size": 10},
    "program.mpg": {"codec": "mpeg2video", "max_b_frames": 2},
    "自拍 José: 100%d.mp4": {},
}
IMAGE = Image.fromarray(render_scene())


def encode_image(image, image_format, **options):
    file = BytesIO()
    if image_format == "HEIF":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, image_format, **options)
    return file.getvalue()


def write_encoded_video(
    path,
    frames,
    codec="libx264",
    *,
    milliseconds=None,
    configure_stream=None,
    input_format="rgb24",
    **settings,
):
    """Encode `frames` to `path`.

    `settings` configure the container (`format`, `muxer`), the encoder (`options`) or its attributes.
    """
    with av.open(path, "w", settings.pop("format", None), options=settings.pop("muxer", {})) as container:
        stream = container.add_stream(codec, rate=25, options=settings.pop("options", {}))
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        settings = {"pix_fmt": "yuv420p", "bit_rate": 2_000_000, "thread_count": 1} | settings
        if milliseconds is not None:
            settings["time_base"] = Fraction(1, 1000)
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        if configure_stream:
            configure_stream(stream)
        for frame_index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), input_format)
            frame = frame.reformat(
                format=stream.codec_context.pix_fmt,
                dst_colorspace={1: "ITU709", 9: "BT2020"}.get(settings.get("colorspace"), "ITU601"),
                dst_color_range=settings.get("color_range"),
            )
            frame.pts = frame_index if milliseconds is None else milliseconds[frame_index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_all_frames(media, max_side=None):
    with open_media(media) as source:
        return list(source.read(range(len(source.seconds)), max_side))


def compute_mean_error(actual, expected):
    """Return the mean absolute difference in grey levels."""
    actual, expected = np.array(actual, float), np.array(expected, float)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).mean()
