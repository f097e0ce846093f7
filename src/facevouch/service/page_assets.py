"""The operator's brand and languages, which the capture component imports as one JavaScript module."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from facevouch.base_config import format_validation_error
from facevouch.errors import SetupError
from facevouch.service.settings import ServiceSettings

PAGES_DIRECTORY = Path(__file__).with_name("pages")
_LOGO_MEDIA_TYPES = {
    ".svg": "image/svg+xml",
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".webp": "image/webp",
}
_LANGUAGE_TAG = re.compile(r"[a-z]{2,3}(-[a-z0-9]{2,8})*")
_EQUAL_CONTRAST_LUMINANCE = 0.179  # black and white text both have a WCAG contrast of 4.58 on it

Messages = dict[str, dict[str, str | list[str]]]  # by section and key
_MESSAGES_ADAPTER = TypeAdapter(Messages)


@dataclass(frozen=True, slots=True)
class PageAssets:
    config_script: str  # an ES module that exports `brand` and `catalogue`
    logo: bytes | None = None
    logo_media_type: str | None = None


def load_page_assets(settings: ServiceSettings) -> PageAssets:
    """Read the logo and the languages that `settings` names.

    Raises:
        SetupError: If a file is unreadable or invalid.
    """
    logo_path, colour = settings.brand_logo, settings.brand_colour
    brand = {
        "name": settings.brand_name,
        "colour": colour,
        "textColour": colour and _select_text_colour(colour),
        "hasLogo": logo_path is not None,
    }
    exports = {"brand": brand, "catalogue": load_catalogue(settings.languages)}
    script = "".join(f"export const {name} = {json.dumps(value)};\n" for name, value in exports.items())
    if logo_path is None:
        return PageAssets(script)
    if not (media_type := _LOGO_MEDIA_TYPES.get(logo_path.suffix.lower())):
        raise SetupError(
            f"The logo {logo_path} must have one of the suffixes {', '.join(_LOGO_MEDIA_TYPES)}."
        )
    return PageAssets(script, _read_file(logo_path), media_type)


def load_catalogue(languages_directory: Path | None = None) -> dict[str, Messages]:
    """Return the messages by lower-case language tag: the shipped ones, and those in `languages_directory`.

    A message that a file omits comes from the language without its region, or else from English.
    """
    catalogue = {path.stem: _read_messages(path) for path in (PAGES_DIRECTORY / "languages").glob("*.json")}
    if languages_directory is None:
        return catalogue
    paths = sorted(
        languages_directory.glob("[!.]*.json", case_sensitive=False), key=lambda path: len(path.stem)
    )
    if not paths:
        raise SetupError(f"{languages_directory} has no language file.", "Add one, named like it.json.")
    for path in paths:
        tag = path.stem.lower().replace("_", "-")
        if not _LANGUAGE_TAG.fullmatch(tag):
            raise SetupError(f"{path} must be named by a language tag, like it.json or pt-BR.json.")
        fallback = catalogue.get(tag) or catalogue.get(tag.partition("-")[0]) or catalogue["en"]
        catalogue[tag] = _merge_messages(fallback, _read_messages(path), path)
    return catalogue


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as cause:
        raise SetupError(f"Cannot read {path}: {cause.strerror}.") from cause


def _read_messages(path: Path) -> Messages:
    try:
        return _MESSAGES_ADAPTER.validate_python(json.loads(_read_file(path)))
    except ValidationError as cause:
        raise SetupError(f"{path} is not a language file: {format_validation_error(cause)}.") from cause
    except ValueError as cause:
        raise SetupError(f"{path} is not JSON in UTF-8: {cause}.") from cause


def _merge_messages(fallback: Messages, overrides: Messages, path: Path) -> Messages:
    remedy = f"Use the keys, list lengths and placeholders of {PAGES_DIRECTORY / 'languages' / 'en.json'}."
    for section, entries in overrides.items():
        for key, message in entries.items():
            if key not in fallback.get(section, {}):
                raise SetupError(f"{path} has the unknown key {section}.{key}.", remedy)
            if _get_shape(message) != _get_shape(fallback[section][key]):
                raise SetupError(f"{path} has an invalid value for {section}.{key}.", remedy)
    return {section: entries | overrides.get(section, {}) for section, entries in fallback.items()}


def _get_shape(message: str | list[str]) -> tuple[int | None, set[str]]:
    """Return the list length of `message`, and its placeholders but the optional `{name}`."""
    placeholders = set(re.findall(r"\{\w+\}", "".join(message))) - {"{name}"}
    return len(message) if isinstance(message, list) else None, placeholders


def _select_text_colour(background: str) -> str:
    """Return black or white, whichever has the higher contrast on `background`, given as #rrggbb."""
    channels = (value / 255 for value in bytes.fromhex(background[1:]))
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return "#000" if 0.2126 * red + 0.7152 * green + 0.0722 * blue > _EQUAL_CONTRAST_LUMINANCE else "#fff"
