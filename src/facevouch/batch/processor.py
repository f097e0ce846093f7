"""The work on one input. Local and Ray workers both run it."""

import hashlib
import json
import logging
import socket
from pathlib import Path, PurePosixPath

from facevouch.batch.inputs import BatchInput
from facevouch.batch.job import Job, Row, Task, find_differences
from facevouch.errors import DataError, FaceError, FacevouchError, ModelError, SetupError
from facevouch.files import is_system_file

log = logging.getLogger(__name__)


class InputProcessor:
    """Loads the models of `job` once, and computes output rows.

    Raises:
        SetupError: This node cannot reach the job's files, or has other models than the driver.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        _validate_node(job)
        self._verifier = job.options.create_verifier()
        if job.options.task == Task.ENROLL and not job.options.live:
            _ = self._verifier.finder, self._verifier.recognisers  # the liveness models stay unloaded
        else:
            self._verifier.load()

    def compute_row(self, batch_input: BatchInput) -> Row:
        """Return the row of `batch_input`. It has an `error` if the input cannot be processed."""
        try:
            fields = self._run_task(batch_input)
        except (ModelError, SetupError):
            raise  # every other input would fail too
        except FaceError as error:
            fields = {"error": str(error), "reasons": [reason.value for reason in error.reasons]}
        except FacevouchError as error:
            fields = {"error": str(error)}
        except Exception as error:  # otherwise one input would stop every resumed run
            log.exception("facevouch failed unexpectedly on %a. This is a bug.", batch_input.path)
            fields = {"error": f"Unexpected {type(error).__name__}: {error}"}
        return self._job.create_row(batch_input, fields)

    def _run_task(self, batch_input: BatchInput) -> Row:
        options, media = self._job.options, self._load_media(batch_input.path, "path")
        if options.task == Task.CHECK:
            return dict(self._verifier.check(media).to_dict())
        if options.task == Task.VERIFY:
            reference = self._load_media(batch_input.reference, "reference")
            return dict(self._verifier.verify(media, reference).to_dict())
        template = self._verifier.enroll(media, live=options.live)
        location = self._job.output_directory / self._get_template_path(batch_input.path)
        try:
            location.write_bytes(template.to_bytes())
        except OSError as cause:
            raise SetupError(f"Cannot write {location}: {cause.strerror or cause}.") from cause
        return {"template": str(location), "masked": template.masked, "model": template.model}

    def _load_media(self, path: str, column: str) -> Path | bytes:
        if not path:
            raise DataError(f"The `{column}` cell is empty.")
        location = self._job.source.locate_file(path)
        try:
            return location.to_media()
        except OSError as cause:
            raise DataError(f"Cannot read {location}: {cause}.") from cause

    def _get_template_path(self, path: str) -> str:
        """Return templates/NAME/HASH.template, the layout that `people import` reads.

        NAME is the top-level directory of `path` in a directory tree, and otherwise the file's stem.
        """
        directory, separator, _ = path.partition("/")
        name = directory if separator and self._job.source.is_directory else PurePosixPath(path).stem
        name = name.replace("\\", "_").replace(":", "_")  # on Windows, either could leave the directory
        if not name or is_system_file(name):
            name = f"_{name}"
        return f"templates/{name}/{hashlib.sha256(json.dumps(path).encode()).hexdigest()[:32]}.template"


def _validate_node(job: Job) -> None:
    host = socket.gethostname()
    required_locations = [job.source.location]
    if job.options.task == Task.ENROLL:
        required_locations.append(job.output_directory)
    for location in required_locations:
        if not location.exists():
            raise SetupError(
                f"{location} does not exist on the node {host}.",
                "Mount it at the same path on every node, or use a URI such as s3://bucket/directory.",
            )
    if differences := find_differences(job.options.compute_settings(), job.settings):
        raise SetupError(
            f"The node {host} differs from the driver in: {', '.join(differences)}.",
            "Install the same release and model directories on every node.",
        )
