"""The base class of the configuration that is read from a card, a recipe or the command line."""

from pydantic import BaseModel, ConfigDict, ValidationError


class BaseConfig(BaseModel):
    """A frozen pydantic model that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def format_validation_error(error: ValidationError) -> str:
    """Format `error` as one line that names each invalid field."""
    field_errors = ((".".join(map(str, detail["loc"])), detail["msg"]) for detail in error.errors())
    return "; ".join(f"{field}: {message}" if field else message for field, message in field_errors)
