"""Video encoding in memory."""

from collections.abc import Iterable
from io import BytesIO
from itertools import chain
from typing import cast

import av
import numpy as np
from av.video.reformatter import ColorRange


def encode_video(
    frames: Iterable[np.ndarray],
    *,
    rate: int = 30,
    codec: str = "mpeg4",
    container: str = "mp4",
    bit_rate: int = 4_000_000,
    options: dict[str, str] | None = None,
) -> bytes:
    """Encode `frames`, each RGB uint8 (H, W, 3) with even H and W, and return the file's content.

    Args:
        rate: Frames per second.
        codec: FFmpeg's name of the encoder. Every build has the default.
        container: FFmpeg's name of the file format.
        bit_rate: Bits per second.
        options: The encoder's private options.
    """
    frame_iterator = iter(frames)
    first_frame = next(frame_iterator)
    with av.open(file := BytesIO(), "w", container) as output:
        stream = cast(av.VideoStream, output.add_stream(codec, rate, options))
        stream.codec_context.height, stream.codec_context.width = first_frame.shape[:2]
        stream.codec_context.color_range = ColorRange.JPEG if codec == "mjpeg" else ColorRange.MPEG
        stream.codec_context.bit_rate = bit_rate
        for frame in chain([first_frame], frame_iterator):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        output.mux(stream.encode())
    return file.getvalue()
