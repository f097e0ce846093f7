"""Input limits. Each is above what phones produce, and is checked before the expensive work."""

import time

from facevouch.errors import LimitError

MAX_BYTES = 4 * 2**30
MAX_PHOTO_PIXELS = 80_000_000
MAX_PHOTO_SIDE = 65_535
MAX_DECODING_BYTES = 900_000_000
MAX_ANIMATION_PIXELS = 2_000_000_000  # an animated image cannot be decoded selectively
MAX_SECONDS = 600
MAX_FRAMES = 72_000


def check_limit(name: str, value: float, limit: int, unit: str) -> None:
    """Raise `LimitError` for the input `name` if `value` exceeds `limit`, both counted in `unit`."""
    if value > limit:
        raise LimitError(f"Cannot read {name}: it exceeds the limit of {limit:,} {unit}.")


def check_memory(name: str, required_bytes: float) -> None:
    """Raise `LimitError` for the input `name` if `required_bytes` exceeds `MAX_DECODING_BYTES`.

    A small file can take gigabytes to decode, so neither file size nor pixel count bounds the memory.
    """
    if required_bytes > MAX_DECODING_BYTES:
        raise LimitError(
            f"Cannot read {name}: decoding it may take {required_bytes / 1e6:,.0f} MB of memory or more, "
            f"which exceeds the limit of {MAX_DECODING_BYTES / 1e6:,.0f} MB.",
            "Save it with fewer pixels.",
        )


def check_deadline(name: str, deadline: float | None) -> None:
    """Raise `LimitError` for the input `name` if `time.monotonic()` is past `deadline`."""
    if deadline is not None and time.monotonic() > deadline:
        raise LimitError(f"Cannot read {name} within the time limit.", "Send a shorter or smaller one.")
