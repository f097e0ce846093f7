"""Prometheus metrics. Labels come from fixed sets, never from client input."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from facevouch.decision import Check, Comparison, Verdict
from facevouch.service.workers import CapturePool, WorkerPool

_SCORE_BUCKETS = [index / 20 for index in range(21)]


class ServiceMetrics:
    """The metrics of one service, including the occupancy of `workers` and `captures`."""

    def __init__(self, workers: WorkerPool, captures: CapturePool) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("facevouch_requests", "Responses.", ["route", "status"], registry=registry)
        self._latency = Histogram("facevouch_request_seconds", "Latency.", ["route"], registry=registry)
        self._decisions = Counter(
            "facevouch_decisions", "Verdicts.", ["route", "decision"], registry=registry
        )
        self._reasons = Counter("facevouch_reasons", "Reasons for verdicts.", ["reason"], registry=registry)
        self._scores = Histogram(
            "facevouch_score",
            "Scores of verdicts.",
            ["route", "kind"],
            buckets=_SCORE_BUCKETS,
            registry=registry,
        )
        self._webhooks = Counter("facevouch_webhooks", "Delivery attempts.", ["outcome"], registry=registry)
        self.pending_webhooks = Gauge("facevouch_webhooks_pending", "Events to deliver.", registry=registry)
        self.templates = Gauge("facevouch_templates", "Enrolled people.", ["status"], registry=registry)
        active = Gauge("facevouch_admitted", "Requests uploading, waiting or running.", registry=registry)
        active.set_function(lambda: workers.active_count)
        self.sessions = Gauge("facevouch_sessions", "Sessions in the database.", registry=registry)
        self.false_match_rate = Gauge(
            "facevouch_false_match_rate",
            "Pairs of enrolled people that reach the recogniser's own 1:1 threshold, as a fraction.",
            registry=registry,
        )
        running = Gauge("facevouch_captures", "Streams that hold an attempt.", registry=registry)
        running.set_function(lambda: captures.running_count)
        self._streams = Counter("facevouch_streams", "Streams that ended.", ["ending"], registry=registry)
        self._frame_latency = Histogram("facevouch_frame_seconds", "Latency of a frame.", registry=registry)

    def record_stream(self, ending: str) -> None:
        """Count a stream whose `ending` is "end", "dropped" or an error code."""
        self._streams.labels(ending).inc()

    def record_frame(self, latency_seconds: float) -> None:
        """Record `latency_seconds`, the time from a frame's arrival to its response."""
        self._frame_latency.observe(latency_seconds)

    def record_request(self, route: str, status: int, latency_seconds: float) -> None:
        """Count a response with the HTTP `status` to the path template `route`, after `latency_seconds`."""
        self._requests.labels(route, status).inc()
        self._latency.labels(route).observe(latency_seconds)

    def record_webhook(self, *, is_success: bool) -> None:
        """Count an attempt to deliver a webhook, by `is_success`."""
        self._webhooks.labels("delivered" if is_success else "failed").inc()

    def record_verdict(self, route: str, verdict: Verdict) -> None:
        """Count the decision, reasons and scores of `verdict` on `route`, such as "verify" or "session"."""
        self._decisions.labels(route, verdict.decision).inc()
        for reason in verdict.reasons:
            self._reasons.labels(reason).inc()
        parts = [verdict] if isinstance(verdict, Check | Comparison) else [verdict.liveness, verdict.match]
        for part in parts:
            if part.score is not None:
                self._scores.labels(route, "liveness" if isinstance(part, Check) else "match").observe(
                    part.score
                )
