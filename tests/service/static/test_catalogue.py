"""The capture component's string catalogue."""

import re
from importlib.resources import files
from typing import get_args

import pytest

from facevouch.capture.step import Direction
from facevouch.decision import Rule
from facevouch.reasons import Reason
from facevouch.service.page_assets import load_catalogue
from facevouch.service.sessions.frames import ErrorCode

STATIC = files("facevouch.service") / "static"
CATALOGUE = load_catalogue()
NEVER_SHOWN = {
    *(Reason.NOT_LIVE, Reason.NO_MATCH),  # they would reveal the verdict
    *(Reason.SINGLE_PHOTO, Reason.SHORT_CLIP),  # they carry no advice
    Reason.BLINK_OR_SPEAK,  # it is shown as the prompt "blink"
    Reason.TOO_MANY_ATTEMPTS,  # each of a session's attempts has a capture of its own
}


def read_script(name):
    return (STATIC / f"{name}.js").read_text(encoding="utf-8")


def list_strings(language):
    return {
        (section, key, index): text
        for section, entries in CATALOGUE[language].items()
        for key, entry in entries.items()
        for index, text in enumerate([entry] if isinstance(entry, str) else entry)
        if text
    }


@pytest.mark.parametrize("language", sorted(set(CATALOGUE) - {"en"}))
def test_each_language_translates_every_key(language):
    english, translated = list_strings("en"), list_strings(language)
    assert list(translated) == list(english)
    assert [key for key in english if translated[key] == english[key]] == []
    for key, text in english.items():
        assert set(re.findall(r"{\w+}", translated[key])) == set(re.findall(r"{\w+}", text)), key


def test_catalogue_covers_every_code_of_the_service():
    english = CATALOGUE["en"]
    assert set(english["reasons"]) == set(Reason) - NEVER_SHOWN | {"unreadable"}
    assert set(english["prompts"]) == {"position", "centre", "blink", *get_args(Direction)}
    assert set(english["screens"]) >= set(get_args(ErrorCode)) - {"token"} | {
        "decided",
        "exhausted",
        "expired",
    }


def test_catalogue_covers_every_error_of_the_page():
    source = "".join(path.read_text(encoding="utf-8") for path in (STATIC / "component").iterdir())
    raised = set(
        re.findall(
            r'(?:CaptureError\(|abortWith\(|showScreen\(|withTimeout\(\w+, |(?:Error|\d): )"(\w+)"', source
        )
    )
    assert len(raised) > 15
    assert raised <= set(CATALOGUE["en"]["screens"])


@pytest.mark.parametrize("name", ["page/compatibility", "component/messages", "component/support"])
def test_old_browser_message_uses_no_syntax_after_es2015(name):
    code = re.sub(r"//.*", "", read_script(name))
    assert (
        re.findall(r"\?[.?]|[|&]{2}=|#\w|\b(?:async|await|class)\b|catch \{|\{ \.\.\.|import[(.]", code) == []
    )


def test_try_page_has_a_label_for_every_decision_rule():
    assert re.findall(r'^  (\w+): "', read_script("try/card"), re.MULTILINE) == list(Rule)
