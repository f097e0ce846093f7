"""The service's settings. The defaults are safe to run unchanged."""

import ipaddress
import re
from typing import Annotated, Self

from pydantic import (
    DirectoryPath,
    Field,
    FilePath,
    HttpUrl,
    SecretStr,
    StringConstraints,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from facevouch.errors import SetupError
from facevouch.storage.api_keys import API_KEY_VARIABLE
from facevouch.storage.lockout import DEFAULT_LOCKOUT, MAX_LOCK_SECONDS, LockoutPolicy

_WEBHOOK_SECRET_PATTERN = re.compile(r"(whsec_)?([A-Za-z0-9+/]{4}){6,}([A-Za-z0-9+/]{2,3}={0,2})?")

Origin = Annotated[str, StringConstraints(to_lower=True, pattern=r"^https?://[\w.\-\[\]:]+$")]


class ServiceSettings(BaseSettings):
    """Each value comes from its argument, or else from the environment, or else from its default.

    A field's variable is its alias, or else its name in capitals after `FACEVOUCH_SERVE_`.
    """

    model_config = SettingsConfigDict(
        # Not FACEVOUCH_ alone: Kubernetes sets FACEVOUCH_PORT to a URL if a service is named facevouch.
        env_prefix="FACEVOUCH_SERVE_",
        env_ignore_empty=True,
        validate_by_name=True,
        frozen=True,
        allow_inf_nan=False,
    )

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    api_key: SecretStr | None = Field(None, validation_alias=API_KEY_VARIABLE)
    allow_origin: Annotated[tuple[Origin, ...], NoDecode] = ()  # comma-separated in the environment
    database: SecretStr | None = Field(None, validation_alias="FACEVOUCH_DATABASE")  # may hold a password
    captures: int = Field(12, ge=1)  # concurrent streams
    workers: int = Field(2, ge=1)  # requests evaluated concurrently
    queue: int = Field(14, ge=0)  # further requests that may be uploading or waiting
    max_upload_mb: float = Field(100, gt=0)
    upload_seconds: float = Field(60, gt=0)
    decode_seconds: float = Field(20, gt=0)
    session_seconds: float = Field(300, gt=0)
    session_tries: int = Field(3, ge=1)
    lockout_attempts: int = Field(DEFAULT_LOCKOUT.max_failures, ge=1)
    lockout_seconds: float = Field(DEFAULT_LOCKOUT.first_lock_seconds, gt=0, le=MAX_LOCK_SECONDS)
    event_days: float = Field(90, gt=0)
    webhook_url: SecretStr | None = Field(None, validation_alias="FACEVOUCH_WEBHOOK_URL")  # may hold a token
    webhook_secret: SecretStr | None = Field(None, validation_alias="FACEVOUCH_WEBHOOK_SECRET")
    brand_name: str | None = Field(None, min_length=1, max_length=60)
    brand_colour: str | None = Field(None, pattern=r"^#[0-9a-fA-F]{6}$")
    brand_logo: FilePath | None = None
    languages: DirectoryPath | None = None

    @property
    def lockout(self) -> LockoutPolicy:
        return LockoutPolicy(self.lockout_attempts, self.lockout_seconds)

    @field_validator("api_key", "webhook_url", "webhook_secret")
    @classmethod
    def _strip_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        stripped = secret.get_secret_value().strip() if secret else ""
        return SecretStr(stripped) if stripped else None

    @field_validator("allow_origin", mode="before")
    @classmethod
    def _normalise_origins(cls, origins: str | tuple[str, ...]) -> tuple[str, ...]:
        if isinstance(origins, str):
            origins = tuple(origins.split(","))
        return tuple(origin.strip().rstrip("/") for origin in origins)

    @model_validator(mode="after")
    def _validate_webhook(self) -> Self:
        if self.webhook_url is None:
            return self
        try:
            HttpUrl(self.webhook_url.get_secret_value())
        except ValueError:
            raise SetupError("FACEVOUCH_WEBHOOK_URL must be an absolute http or https URL.") from None
        secret = self.webhook_secret.get_secret_value() if self.webhook_secret else ""
        if not _WEBHOOK_SECRET_PATTERN.fullmatch(secret):
            raise SetupError(
                "FACEVOUCH_WEBHOOK_URL needs FACEVOUCH_WEBHOOK_SECRET: whsec_ and 18+ bytes in base64.",
                "Create one with: echo whsec_$(openssl rand -base64 32)",
            )
        return self


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
