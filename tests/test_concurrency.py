import time

import pytest

from facevouch.concurrency import get_cpu_count, map_parallel, submit_parallel


def test_results_are_ordered_with_bounded_lookahead():
    started_items = []

    def double_number(number):
        started_items.append(number)
        time.sleep(0.002 * (number % 3))
        return 2 * number

    for number, result in enumerate(map_parallel(double_number, range(20 * get_cpu_count()))):
        assert result == 2 * number
        assert max(started_items) <= number + 4 * get_cpu_count()


def test_failed_task_does_not_affect_other_results():
    futures = submit_parallel(lambda number: 6 // number, [2, 0, 3])
    assert next(futures).result() == 3
    with pytest.raises(ZeroDivisionError):
        next(futures).result()
    assert next(futures).result() == 2
