"""The operator's brand and language files, and the component's routes."""

import json

import pytest

from facevouch.errors import SetupError
from facevouch.service.page_assets import load_catalogue, load_page_assets
from facevouch.service.settings import ServiceSettings
from tests.service.fakes import FakeVerifier
from tests.service.harness import run_service


def write_language(directory, name, messages, encoding="utf-8"):
    (directory / name).write_text(json.dumps(messages, ensure_ascii=False), encoding=encoding)


def test_omitted_messages_come_from_the_base_language_or_english(tmp_path):
    write_language(tmp_path, "it.json", {"labels": {"start": "Inizia"}}, encoding="utf-8-sig")
    write_language(tmp_path, "it_CH.json", {"labels": {"stop": "Fermati"}})
    write_language(tmp_path, "de.json", {"notes": {"privacy": "Wir speichern nichts."}})
    catalogue = load_catalogue(tmp_path)
    labels = catalogue["it-ch"]["labels"]
    assert (labels["stop"], labels["start"], labels["again"]) == ("Fermati", "Inizia", "Try again")
    assert catalogue["de"]["notes"]["privacy"] == "Wir speichern nichts."
    assert catalogue["de"]["labels"]["start"] == "Starten"


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("it.json", b"{", "not JSON"),
        ("it.json", '{"labels": {"start": "è"}}'.encode("cp1252"), "not JSON in UTF-8"),
        ("it.json", b"[]", "not a language file"),
        ("it.json", b'{"labels": {"strat": "Inizia"}}', "unknown key labels.strat"),
        ("it.json", b'{"screens": {"start": "Inizia"}}', "invalid value for screens.start"),
        ("it.json", b'{"labels": {"tries_left": "Tentativi: {n}"}}', "invalid value for labels.tries_left"),
        ("italian.json", b"{}", "language tag"),
        ("it.txt", b"{}", "no language file"),
    ],
)
def test_invalid_language_file_is_named(tmp_path, name, content, expected_message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SetupError, match=expected_message):
        load_catalogue(tmp_path)


def test_logo_of_an_unknown_type_is_rejected(tmp_path):
    (logo_path := tmp_path / "logo.html").touch()
    with pytest.raises(SetupError, match="suffixes"):
        load_page_assets(ServiceSettings(brand_logo=logo_path))


@pytest.mark.parametrize(
    ("colour", "expected"), [("#ffd400", "#000"), ("#808080", "#000"), ("#0047AB", "#fff")]
)
def test_text_colour_contrasts_with_the_brand_colour(colour, expected):
    assert (
        f'"textColour": "{expected}"' in load_page_assets(ServiceSettings(brand_colour=colour)).config_script
    )


def test_qr_code_needs_a_pending_session_and_an_http_url():
    with run_service(FakeVerifier()) as client:
        session_path, token_headers = client.create_session()

        def get_status(service_url="https://face.example.com/", headers=token_headers):
            return client.get(
                "/component/qr", params={"service_url": service_url}, headers=headers
            ).status_code

        assert get_status() == 200
        assert (
            get_status("javascript:alert(1)") == get_status("https://face.example.com/" + "a" * 4000) == 422
        )
        assert get_status(headers=None) == 401  # the API key is no token
        client.delete(session_path)
        assert get_status() == 401
        assert client.get("/component/logo").status_code == 404
