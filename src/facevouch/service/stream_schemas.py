"""The text messages of the WebSocket `/v1/capture/stream`."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, RootModel, StrictBool

from facevouch.base_config import BaseConfig
from facevouch.capture.step import Prompt
from facevouch.service.schemas import Advice, CaptureState

StreamVersion = Literal[1, 2]
ErrorCode = Literal["token", "locked", "in_use", "busy", "unavailable", "frame", "timeout"]


class StreamStart(BaseModel):
    """The client's first message. Each later one is a binary JPEG."""

    token: str
    version: StreamVersion = Field(1, description="Send 2. In 1, a step's `guidance` holds only codes.")
    # With a default in the schema, generated clients would require the field.
    mirrored: StrictBool | None = Field(default_factory=lambda: None, description="Overrides the session's.")


class StreamReady(BaseConfig):
    type: Literal["ready"] = "ready"
    version: StreamVersion


class StreamStep(BaseConfig):
    """The response to one frame, in version 2."""

    type: Literal["step"] = "step"
    prompt: Prompt | None
    guidance: list[Advice]
    progress: float = Field(description="From 0 to 1. At 1, the attempt is being scored.")
    completed_moves: int
    total_moves: int = Field(description="0 without a challenge.")


class StreamEnd(CaptureState):
    type: Literal["end"] = "end"


class StreamFailure(BaseConfig):
    type: Literal["error"] = "error"
    code: ErrorCode
    error: str
    retry_after: int | None = Field(None, description="With `locked`: seconds until an attempt may start.")


class StreamMessage(RootModel):
    """Any message from the service, in version 2."""

    root: Annotated[StreamReady | StreamStep | StreamEnd | StreamFailure, Field(discriminator="type")]
