"""Delivers events from the outbox to the configured address, in the Standard Webhooks format."""

import asyncio
import json
import logging
import ssl
from contextlib import suppress
from datetime import UTC, datetime

import httpx2
from standardwebhooks import Webhook

from facevouch.errors import StorageError
from facevouch.service.metrics import ServiceMetrics
from facevouch.service.store import Store
from facevouch.storage import outbox

POLL_SECONDS = 0.5
TIMEOUT_SECONDS = 10.0
_BATCH_SIZE = 16

log = logging.getLogger(__name__)


class WebhookSender:
    """Posts the events in `store` to `url`, signed with `secret`, and counts the attempts in `metrics`."""

    def __init__(self, store: Store, url: str, secret: str, metrics: ServiceMetrics) -> None:
        self._store, self._url, self._signer, self._metrics = store, url, Webhook(secret), metrics

    async def send_continuously(self) -> None:
        """Send due webhooks until this task is cancelled. Each replica runs this."""
        # With no proxy from the environment and no redirects, `url` is the only address that is called.
        async with httpx2.AsyncClient(
            trust_env=False, follow_redirects=False, timeout=None, verify=ssl.create_default_context()
        ) as client:
            while True:
                with suppress(StorageError):
                    while await self._send_batch(client) == _BATCH_SIZE:
                        pass
                await asyncio.sleep(POLL_SECONDS)

    async def _send_batch(self, client: httpx2.AsyncClient) -> int:
        store = self._store
        deliveries = await store.run(outbox.claim_deliveries, store.database, _BATCH_SIZE, pool="sessions")
        if deliveries:
            successes = await asyncio.gather(*(self._send(client, delivery) for delivery in deliveries))
            await store.run(outbox.finish_deliveries, store.database, deliveries, successes, pool="sessions")
        return len(deliveries)

    async def _send(self, client: httpx2.AsyncClient, delivery: outbox.Delivery) -> bool:
        event, now = delivery.event, datetime.now(UTC)
        body = json.dumps({"type": event["type"], "timestamp": event["time"], "data": event})
        headers = {
            "Content-Type": "application/json",
            "webhook-id": delivery.webhook_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(delivery.webhook_id, now, body),
        }
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                cause = None if response.is_success else f"status {response.status_code}"
        except (httpx2.HTTPError, TimeoutError) as error:
            cause = type(error).__name__  # its message may hold the address, and so a credential
        self._metrics.record_webhook(is_success=cause is None)
        if cause:
            fields = {"event_id": event["id"], "attempt": delivery.attempt_count, "cause": cause}
            if delivery.attempt_count < outbox.MAX_ATTEMPTS:
                log.warning("A webhook failed, and will be retried.", extra=fields)
            else:
                log.error("A webhook failed for the last time.", extra=fields)
        return cause is None
