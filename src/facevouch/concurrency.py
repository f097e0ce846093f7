"""Thread pools. Decoders, OpenCV and ONNX Runtime all release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache


@cache
def get_cpu_count() -> int:
    """Return the number of CPUs that the affinity mask and the container's quota allow."""
    from joblib import cpu_count  # slow to import

    return cpu_count()


@contextmanager
def open_thread_pool(thread_count: int = 1) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of `thread_count` threads. On exit, cancel pending tasks and join running ones."""
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def submit_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Future[Result]]:
    """Yield the future of `function(item)` for each of `items`, in order.

    One thread runs per CPU, and at most four tasks per CPU are submitted ahead of the consumer.
    """
    with open_thread_pool(get_cpu_count()) as pool:
        pending_futures: deque[Future[Result]] = deque()
        for item in items:
            pending_futures.append(pool.submit(function, item))
            if len(pending_futures) > 4 * get_cpu_count():
                yield pending_futures.popleft()
        while pending_futures:
            yield pending_futures.popleft()


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, computed with one thread per CPU."""
    return (future.result() for future in submit_parallel(function, items))
