"""Is this selfie video a live person, and the person in this photo, even masked?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from facevouch.errors import FacevouchError

if TYPE_CHECKING:
    from facevouch.recognition.template import Template
    from facevouch.storage.people import People
    from facevouch.verifier import Verifier

__all__ = ["FacevouchError", "People", "Template", "Verifier"]

# Loaded on first use, so that `facevouch --help` imports no image or model library.
_LAZY_MODULES = {
    "People": "facevouch.storage.people",
    "Template": "facevouch.recognition.template",
    "Verifier": "facevouch.verifier",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)
