"""The service's peak memory on the costliest uploads within its limits, and just past them. Linux only.

python benchmarks/uploads.py
"""

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path

import av
import httpx
import numpy as np
import pillow_heif
from PIL import Image
from service import run_server

from facevouch.demo import load_portrait

Case = tuple[str, str, list[tuple[str, bytes]], int]  # a name, the route, its files, and the concurrency


def make_video(width: int, height: int, pixel_format: str) -> bytes:
    """H.264 in which each frame may refer to 16 others."""
    with av.open(file := BytesIO(), "w", "mp4") as container:
        options = {"preset": "ultrafast", "refs": "16"}
        stream = container.add_stream(
            "libx264", 30, options, width=width, height=height, pix_fmt=pixel_format
        )
        frame = av.VideoFrame.from_ndarray(np.full((height, width, 3), 128, np.uint8), "rgb24")
        frame = frame.reformat(format=pixel_format)
        for frame.pts in range(24):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def make_image(size: tuple[int, int], mode: str, image_format: str, **options: object) -> bytes:
    Image.fromarray(load_portrait()).convert(mode).resize(size).save(
        file := BytesIO(), image_format, **options
    )
    return file.getvalue()


def generate_cases() -> Iterator[Case]:
    size_50_mp, size_80_mp = (6120, 8160), (8000, 9990)
    png = make_image(size_80_mp, "RGBA", "PNG", compress_level=1)
    progressive = make_image(size_80_mp, "CMYK", "JPEG", progressive=True)
    video_10_bit = make_video(4096, 2160, "yuv422p10le")
    single_uploads = {
        "8K 4:4:4 10-bit": make_video(7680, 4320, "yuv444p10le"),
        "4K 4:4:4 10-bit": make_video(3840, 2160, "yuv444p10le"),
        "4K 4:2:2 10-bit": video_10_bit,
        "4K 4:2:0 10-bit": make_video(3840, 2160, "yuv420p10le"),
        "18 MP 4:2:0": make_video(5600, 3200, "yuv420p"),
        "50 MP JPEG": make_image(size_50_mp, "RGB", "JPEG"),
        "50 MP HEIF": make_image(size_50_mp, "RGB", "HEIF", enc_params={"preset": "ultrafast"}),
        "50 MP WebP": make_image(size_50_mp, "RGBA", "WEBP", method=0),
        "80 MP PNG": png,
        "80 MP progressive JPEG": progressive,
    }
    for name, content in single_uploads.items():
        yield name, "check", [("media", content)], 1
    yield "4K 4:2:2 10-bit padded to 99 MB", "check", [("media", video_10_bit.ljust(99_000_000, b"\0"))], 1
    yield (
        "4K 4:2:2 10-bit with a progressive JPEG",
        "verify",
        [("media", video_10_bit), ("reference", progressive)],
        1,
    )
    yield "Six progressive JPEGs", "enroll", [("photos", progressive)] * 6, 1
    yield "80 MP PNG, twice at once", "check", [("media", png)], 2


def main() -> None:
    pillow_heif.register_heif_opener()
    # One service handles every case, so memory retained after an earlier upload is included.
    with run_server([]) as (url, server), ThreadPoolExecutor() as pool:
        for name, route, files, concurrency in generate_cases():
            Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # reset the peak
            posts = [
                pool.submit(httpx.post, f"{url}/v1/{route}", files=files, timeout=99, trust_env=False)
                for _ in range(concurrency)
            ]
            statuses = [post.result().status_code for post in posts]
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
            print(
                json.dumps({"upload": name, "status": statuses, "peak_mb": round(peak * 1.024e-3)}),
                flush=True,
            )


if __name__ == "__main__":
    main()
