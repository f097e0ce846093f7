"""The `facevouch` command. Each subcommand imports what it needs when it runs, so `--help` is quick."""

import atexit
import gc
import io
import logging
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from facevouch.cli import (
    adapt,
    batch,
    bench,
    calibrate,
    check,
    compare,
    data,
    demo,
    enroll,
    evaluate,
    explain,
    export,
    identify,
    keys,
    models,
    people,
    protocol,
    report,
    serve,
    train,
    verify,
)
from facevouch.cli.output import ERROR, print_error
from facevouch.errors import FacevouchError, OutOfMemoryError, SetupError

_EXTRA_BY_MODULE = {
    **dict.fromkeys(("jinja2", "matplotlib", "scipy", "sklearn"), "evaluate"),
    **dict.fromkeys(("h5py", "lightning_fabric", "tensorboard", "torch"), "train"),
    **dict.fromkeys(("fastapi", "prometheus_client", "pydantic_settings", "python_multipart"), "serve"),
    **dict.fromkeys(
        ("httpx2", "pythonjsonlogger", "segno", "standardwebhooks", "starlette", "uvicorn"), "serve"
    ),
}


class _ErrorHandlingGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Convert every expected error into one message and exit code 2."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (FacevouchError, OSError) as error:
            print_error(error)
        except MemoryError:
            print_error(OutOfMemoryError())
        except ModuleNotFoundError as error:
            extra = _EXTRA_BY_MODULE.get(str(error.name).partition(".")[0])
            if not extra:
                raise
            print_error(SetupError.from_missing_extra(extra, error))
        raise typer.Exit(ERROR)


app = typer.Typer(cls=_ErrorHandlingGroup, no_args_is_help=True, add_completion=False, rich_markup_mode=None)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(version("facevouch"))
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Is this selfie video a live person, and the person in this photo, even masked?

    Exit codes: 0 live, accept or match; 1 attack, reject or mismatch; 2 error; 3 retry.
    """


for _command in (
    check.check,
    verify.verify,
    identify.identify,
    compare.compare,
    enroll.enroll,
    batch.batch,
    explain.explain,
    demo.demo,
    train.train,
    protocol.protocol,
    adapt.adapt,
    evaluate.evaluate,
    report.report,
    calibrate.calibrate,
    export.export,
    bench.bench,
):
    app.command()(_command)
app.command(cls=serve.ServeCommand)(serve.serve)
app.add_typer(people.app, name="people")
app.add_typer(keys.app, name="keys")
app.add_typer(data.app, name="data")
app.add_typer(models.app, name="models")


def main() -> None:
    log = logging.getLogger("facevouch")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):  # an unencodable file name must not raise
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwinding, as after Ctrl-C, removes unfinished files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    atexit.register(gc.freeze)  # skips a final garbage collection of about 0.25 s
    try:
        app()
    except SystemExit as exit_request:
        # Typer and Rich exit with 1, which is a verdict.
        if isinstance(exit_request.__context__, BrokenPipeError):
            raise SystemExit(ERROR) from None
        raise
    except Exception:  # Python would exit with 1, which scripts read as a verdict
        log.exception("facevouch failed unexpectedly. This is a bug.")
        raise SystemExit(ERROR) from None
