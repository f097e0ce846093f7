import pytest

from tests.service.fakes import FakeVerifier
from tests.service.harness import run_service
from tests.storage.databases import database_url  # noqa: F401


@pytest.fixture(scope="module")
def client():
    with run_service(FakeVerifier(), max_upload_mb=3, allow_origin=("https://app.example",)) as client:
        yield client


@pytest.fixture
def fake_verifier():
    verifier = FakeVerifier()
    yield verifier
    verifier.gate.set()
