from itertools import count

from facevouch.capture.backoff import FailureBackoff


def measure_pause_after_failure(backoff, timestamp):
    backoff.start_pause(timestamp)
    backoff.record_failure(timestamp)
    return next(seconds for seconds in count() if not backoff.is_paused(timestamp + seconds))


def test_pause_doubles_after_three_failures_up_to_a_minute():
    backoff = FailureBackoff()
    pauses = [measure_pause_after_failure(backoff, 100 * index) for index in range(9)]
    assert pauses == [2, 2, 2, 4, 8, 16, 32, 60, 60]


def test_success_or_five_idle_minutes_restart_the_count():
    backoff = FailureBackoff()
    assert [measure_pause_after_failure(backoff, 10 * index) for index in range(4)][-1] == 4
    backoff.record_success()
    assert [measure_pause_after_failure(backoff, 100 + 10 * index) for index in range(4)] == [2, 2, 2, 4]
    assert measure_pause_after_failure(backoff, 500) == 2
