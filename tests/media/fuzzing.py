"""A fuzzer: truncated and bit-flipped files must yield frames or a `MediaError`, within memory bounds."""

import resource
import sys
import time
from pathlib import Path

import numpy as np

from facevouch.card import ClipSpec
from facevouch.errors import MediaError
from facevouch.media.sampling import pick_frames
from facevouch.media.source import open_media
from tests.media.support import FRAMES, IMAGE, VIDEO_VARIANTS, encode_image, write_encoded_video

MAX_MEMORY_GROWTH_BYTES = 2**30


def corrupt_bytes(content, rng):
    corrupt = np.frombuffer(content, np.uint8).copy()
    if rng.random() < 0.25:
        return corrupt[: rng.integers(len(corrupt))].tobytes()
    max_offset = rng.choice([min(800, len(corrupt)), len(corrupt)])  # headers are at either end
    offsets = rng.integers(max_offset, size=rng.choice([1, 4, 32])) * rng.choice([1, -1])
    corrupt[offsets] ^= (1 << rng.integers(8, size=len(offsets))).astype(np.uint8)
    return corrupt.tobytes()


def fuzz_decoders(directory, round_count):
    """Run this in a separate process, so that a crash fails only one test."""
    originals = [
        write_encoded_video(directory / name, FRAMES[:16], **settings).read_bytes()
        for name, settings in VIDEO_VARIANTS.items()
    ]
    image_formats = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "AVIF", "HEIF", "GIF")
    originals += [encode_image(IMAGE, image_format) for image_format in image_formats]
    baseline, rejected_count = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, 0
    for seed in range(round_count * len(originals)):
        corrupt = corrupt_bytes(originals[seed % len(originals)], np.random.default_rng(seed))
        try:
            with open_media(corrupt, deadline=time.monotonic() + 20) as source:
                (indices,) = pick_frames(source.seconds, ClipSpec())
                shapes = [(f.dtype, f.shape[2], max(f.shape) <= 640) for f in source.read(indices, 640)]
            assert shapes == [(np.uint8, 3, True)] * len(indices), seed
        except MediaError:
            rejected_count += 1
    growth_bytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - baseline) * 1024
    assert growth_bytes < MAX_MEMORY_GROWTH_BYTES
    assert 0 < rejected_count < seed
    print(f"{seed + 1} files, {rejected_count} rejected, peak memory grew by {growth_bytes >> 20} MB")


if __name__ == "__main__":
    fuzz_decoders(Path(sys.argv[1]), round_count=int(sys.argv[2]))
