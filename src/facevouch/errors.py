"""The errors that facevouch raises deliberately. An attack or a retry is a result, not an error."""

import re
from collections.abc import Sequence

from facevouch.reasons import Reason


def truncate_long_words(text: str) -> str:
    """Truncate each word of 500 characters or more in `text`: an encoded image must not reach a log."""
    return re.sub(r"(?<!\S)(\S{40})\S{460,}", r"\1...", text)


class FacevouchError(Exception):
    """The base class. `message` states the problem, and the optional `remedy` states how to fix it."""

    def __init__(self, message: str, remedy: str | None = None) -> None:
        self.message = truncate_long_words(message)
        super().__init__(self.message, remedy)
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}" if self.remedy else self.message


class MediaError(FacevouchError):
    """A video or image cannot be read."""


class LimitError(MediaError):
    """A video or image exceeds a documented limit."""


class OutOfMemoryError(FacevouchError, MemoryError):
    """Memory is exhausted. The same input may succeed later."""

    def __init__(self, message: str = "There is not enough memory.", remedy: str | None = None) -> None:
        super().__init__(message, remedy or "Free some, or work on fewer files at once, and try again.")


class FaceError(FacevouchError):
    """An image does not show exactly one usable face; `reasons` holds the failure reasons."""

    def __init__(self, message: str, remedy: str | None = None, reasons: tuple[Reason, ...] = ()) -> None:
        super().__init__(message, remedy)
        self.reasons = reasons


class ModelError(FacevouchError):
    """A model is missing, corrupt, or for another task."""


class TemplateError(FacevouchError):
    """A template is corrupt, or was made by another model."""


class RecogniserError(TemplateError):
    """The people in a database were enrolled with another recogniser than the one in use."""


class ThresholdError(FacevouchError, ValueError):
    """A requested threshold is not a number, or is lower than the current one."""


class PersonError(FacevouchError):
    """A name cannot be used, or is not enrolled."""


class DuplicateError(PersonError):
    """An enrolment would put one face under two names, or two faces under one."""

    def __init__(
        self, message: str, remedy: str | None = None, matches: tuple[tuple[str, float], ...] = ()
    ) -> None:
        super().__init__(message, remedy)
        self.matches = matches  # the face's other names, with scores; empty if the name is another face's

    @classmethod
    def from_matches(cls, name: str, matches: Sequence[tuple[str, float]]) -> "DuplicateError":
        """Return the error for enrolling as `name` a face that has `matches`, as (name, score) pairs."""
        return cls(
            f"Cannot enroll {name!r}: the face is already enrolled as {matches[0][0]!r}.",
            "If they are different people, force the enrolment (--force).",
            tuple(matches),
        )


class StorageError(FacevouchError):
    """The database cannot be reached or used. The same request may succeed later."""


class DataError(FacevouchError):
    """A manifest, score file, pair list or data set cannot be used."""


class RecipeError(FacevouchError):
    """A training recipe, or an override of it, is not valid."""


class TrainingError(FacevouchError):
    """A training run cannot start or continue."""


class ExportError(FacevouchError):
    """An exported model's outputs differ from the source model's."""


class SetupError(FacevouchError):
    """The installation or its settings do not support the request, as when an extra is missing."""

    @classmethod
    def from_missing_extra(cls, extra: str, cause: ModuleNotFoundError) -> "SetupError":
        """Return the error for the failed import `cause` of a module that `extra` installs."""
        return cls(
            f"This needs {cause.name}, which comes with facevouch's `{extra}` extra.",
            f'In your clone of facevouch, run: pip install ".[{extra}]"',
        )
