"""Progress reporting on standard error."""

import time
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import track

_LOG_INTERVAL_SECONDS = 10


def track_progress[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield `items`, reporting progress towards `total` under the label `description`.

    A terminal gets a progress bar, and a log gets a line every 10 seconds.
    """
    console = Console(stderr=True, markup=False, highlight=False)
    if console.is_terminal:
        yield from track(items, description, total=total, console=console, transient=True)
        return
    last_log_time = time.monotonic()
    for completed_count, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            console.print(f"{description}: {completed_count} of {total}")
            last_log_time = time.monotonic()
