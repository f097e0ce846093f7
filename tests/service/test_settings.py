import pytest
from typer.testing import CliRunner

from facevouch.cli.app import app
from facevouch.errors import SetupError
from facevouch.service.http.authenticator import Authenticator
from facevouch.service.settings import ServiceSettings
from tests.service.harness import API_KEY
from tests.service.webhook_receiver import WEBHOOK_SECRET


@pytest.fixture(autouse=True)
def _unset_variables(monkeypatch):
    for name in ("FACEVOUCH_API_KEY", "FACEVOUCH_DATABASE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def parse_settings(monkeypatch):
    """A function that returns the settings with which `facevouch serve` would start."""

    def parse(options="", **environment):
        started = []
        monkeypatch.setattr(
            "facevouch.service.server.runner.serve_until_stopped",
            lambda _, settings: started.append(settings),
        )
        result = CliRunner().invoke(app, ["serve", *options.split()], env=environment)
        assert result.exit_code == 0, result.output
        return started[0]

    return parse


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_non_loopback_host_requires_api_key(host):
    with pytest.raises(SetupError, match="FACEVOUCH_API_KEY"):
        Authenticator(ServiceSettings(host=host), store=None)
    assert API_KEY not in repr(ServiceSettings(host=host, api_key=API_KEY))


@pytest.mark.parametrize(
    ("url", "secret", "variable"),
    [
        ("app.example/hook", WEBHOOK_SECRET, "FACEVOUCH_WEBHOOK_URL must"),
        ("file:///hook", WEBHOOK_SECRET, "FACEVOUCH_WEBHOOK_URL must"),
        ("https://app.example/hook", None, "FACEVOUCH_WEBHOOK_SECRET"),
        ("https://app.example/hook", "whsec_c2hvcnQ=", "FACEVOUCH_WEBHOOK_SECRET"),
        ("https://app.example/hook", "a passphrase that is not in base64", "FACEVOUCH_WEBHOOK_SECRET"),
    ],
)
def test_invalid_webhook_settings_are_rejected(url, secret, variable):
    with pytest.raises(SetupError, match=variable):
        ServiceSettings(webhook_url=url, webhook_secret=secret)


def test_command_uses_the_defaults_of_the_settings_class(parse_settings):
    assert parse_settings() == ServiceSettings()


def test_options_take_precedence_over_variables(parse_settings):
    variables = {
        "FACEVOUCH_API_KEY": " secret\n",
        "FACEVOUCH_DATABASE": "variable.db",
        "FACEVOUCH_SERVE_QUEUE": "5",
        "FACEVOUCH_SERVE_ALLOW_ORIGIN": "https://a.example/, https://B.example",
    }

    settings = parse_settings(**variables)
    overridden = parse_settings("--db option.db --queue 0 --allow-origin https://c.example/", **variables)

    assert settings.api_key.get_secret_value() == "secret"
    assert (settings.database.get_secret_value(), settings.queue) == ("variable.db", 5)
    assert settings.allow_origin == ("https://a.example", "https://b.example")
    assert (overridden.database.get_secret_value(), overridden.queue) == ("option.db", 0)
    assert overridden.allow_origin == ("https://c.example",)


def test_unrelated_variables_are_ignored(parse_settings):
    variables = {"HOST": "0.0.0.0", "PORT": "1", "DATABASE": "other", "FACEVOUCH_PORT": "tcp://10.0.0.1:8000"}
    assert parse_settings(**variables) == ServiceSettings()


def test_help_shows_the_defaults():
    output = " ".join(CliRunner().invoke(app, ["serve", "--help"]).output.split())
    assert "free port. [default: 8000]" in output
