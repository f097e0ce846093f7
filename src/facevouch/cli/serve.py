"""`facevouch serve`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from facevouch.cli.output import (
    Db,
    Device,
    Liveness,
    LivenessThreshold,
    MatchThreshold,
    PreviousRecognition,
    Recognition,
)
from facevouch.errors import SetupError


class ServeCommand(TyperCommand):
    """Shows the defaults of `ServiceSettings` in the help. Other commands must not pay for that import."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        with suppress(ModuleNotFoundError):  # the help must also work without the `serve` extra
            from facevouch.service.settings import ServiceSettings

            for option in self.params:
                field = ServiceSettings.model_fields.get(str(option.name))
                if field and field.default and isinstance(option, TyperOption):
                    option.help = f"{option.help}  [default: {field.default}]"
        super().format_help(ctx, formatter)


def serve(
    context: typer.Context,
    host: Annotated[str | None, typer.Option(help="Any address but loopback needs an API key.")] = None,
    port: Annotated[int | None, typer.Option(help="0 selects a free port.")] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(help="An origin, such as https://app.example.com, that may call or embed the service."),
    ] = None,
    db: Db = None,
    captures: Annotated[int | None, typer.Option(help="Maximum number of concurrent streams.")] = None,
    workers: Annotated[int | None, typer.Option(help="Requests evaluated concurrently.")] = None,
    queue: Annotated[int | None, typer.Option(help="Further requests that may upload or wait.")] = None,
    max_upload_mb: Annotated[float | None, typer.Option(help="Maximum size of a request's body.")] = None,
    upload_seconds: Annotated[float | None, typer.Option(help="Timeout for an upload.")] = None,
    decode_seconds: Annotated[float | None, typer.Option(help="Timeout for decoding an upload.")] = None,
    session_seconds: Annotated[float | None, typer.Option(help="Lifetime of a session's token.")] = None,
    session_tries: Annotated[int | None, typer.Option(help="Attempts that a session allows.")] = None,
    lockout_attempts: Annotated[
        int | None, typer.Option(help="Consecutive failed attempts that lock a person or a subject.")
    ] = None,
    lockout_seconds: Annotated[
        float | None, typer.Option(help="Duration of the first lock. Each further failure doubles it.")
    ] = None,
    event_days: Annotated[float | None, typer.Option(help="How long events are kept.")] = None,
    brand_name: Annotated[str | None, typer.Option(help="A name to show on the capture page.")] = None,
    brand_colour: Annotated[str | None, typer.Option(help="The page's accent colour, as #rrggbb.")] = None,
    brand_logo: Annotated[Path | None, typer.Option(metavar="FILE", help="A logo for the page.")] = None,
    languages: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Further translations of the page, as CODE.json.")
    ] = None,
    liveness: Liveness = None,
    recognition: Recognition = None,
    previous_recognition: PreviousRecognition = None,
    device: Device = "cpu",
    liveness_threshold: LivenessThreshold = None,
    match_threshold: MatchThreshold = None,
) -> None:
    """Run the HTTP service, with a capture page for browsers."""
    from pydantic import ValidationError

    from facevouch.base_config import format_validation_error
    from facevouch.service.server.runner import serve_until_stopped
    from facevouch.service.settings import ServiceSettings
    from facevouch.verifier import Verifier

    options = context.params | {"database": db, "allow_origin": allow_origin or None}
    overrides: dict[str, Any] = {
        name: options[name] for name in ServiceSettings.model_fields if options.get(name) is not None
    }
    try:
        settings = ServiceSettings(**overrides)
    except ValidationError as cause:
        raise SetupError(f"An option is not valid: {format_validation_error(cause)}.") from cause
    verifier = Verifier(liveness, recognition, device, previous_recognition=previous_recognition or None)
    serve_until_stopped(verifier.stricter(liveness_threshold, match_threshold), settings)
