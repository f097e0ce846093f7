"""Requests that Schemathesis generates from the OpenAPI description, valid and invalid."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.harness import API_KEY, run_service
from tests.service.people_requests import put_person

pytestmark = pytest.mark.contract

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
CONFIG = """
[[operations]]
include-path = "/v1/capture"
headers = {{ Authorization = "{token_header}" }}

[[operations]]
exclude-path = "/v1/capture"
headers = {{ Authorization = "Bearer {api_key}" }}
"""


def test_no_request_gets_a_server_error_or_an_undescribed_response(fake_verifier, database_url, tmp_path):
    fake_verifier.stricter = lambda *_, **__: fake_verifier
    with run_service(fake_verifier, database=database_url, session_seconds=3600) as client:
        put_person(client, "0", 0)
        _, token_headers = client.create_session(challenge=False)
        config = CONFIG.format(api_key=API_KEY, token_header=token_headers["Authorization"])
        (tmp_path / "schemathesis.toml").write_text(config)
        process = subprocess.run(
            [
                Path(sys.executable).with_name("schemathesis"),
                "run",
                f"{client.server.url}/openapi.json",
                f"--checks={CHECKS}",
                "--mode=all",
                "--seed=0",
                "--max-examples=40",
                "--generation-database=none",
                "--suppress-health-check=all",
            ],
            cwd=tmp_path,
            env=os.environ | {"NO_PROXY": "127.0.0.1"},
            capture_output=True,
            text=True,
            timeout=900,
        )

    print(process.stdout)
    assert process.returncode == 0, process.stderr
