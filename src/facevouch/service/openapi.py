"""Adds to the OpenAPI description what FastAPI cannot derive from HTTP routes."""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from facevouch.service.event_schemas import WebhookPayload
from facevouch.service.stream_schemas import StreamMessage, StreamStart


class DescribedApp(FastAPI):
    """An application whose description includes the webhook and the stream's messages."""

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema:
            return self.openapi_schema
        description = super().openapi()
        _fix_error_media_types(description)
        _, definitions = models_json_schema(
            [
                (StreamStart, "validation"),
                (StreamMessage, "serialization"),
                (WebhookPayload, "serialization"),
            ],
            ref_template="#/components/schemas/{model}",
        )
        components = description["components"]
        components["schemas"] = definitions["$defs"] | components["schemas"]
        payload = {"application/json": {"schema": {"$ref": "#/components/schemas/WebhookPayload"}}}
        operation = {
            "description": "Sent to FACEVOUCH_WEBHOOK_URL, and signed as Standard Webhooks specifies.",
            "requestBody": {"required": True, "content": payload},
            "responses": {"2XX": {"description": "Received. Any other response causes a retry."}},
        }
        description["webhooks"] = {"event": {"post": operation}}
        return description


def _fix_error_media_types(description: dict[str, Any]) -> None:
    """FastAPI gives a route's errors the media type of its success, but every error is JSON."""
    for operations in description["paths"].values():
        for operation in operations.values():
            for status, response in operation["responses"].items():
                if status.startswith(("4", "5")):
                    (content,) = response["content"].values()
                    response["content"] = {"application/json": content}
